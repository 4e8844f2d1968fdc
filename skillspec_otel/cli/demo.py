import json
import shutil
import sys
from importlib.resources import files
from pathlib import Path

import click

from skillspec_otel.agents.rehearsal import play_turn
from skillspec_otel.api import export_runs, import_runs
from skillspec_otel.cli.output import show
from skillspec_otel.gate.align import align
from skillspec_otel.gate.specs import Specs
from skillspec_otel.ingest.source import Source
from skillspec_otel.model.errors import Exit, InputError, file_errors
from skillspec_otel.model.records import DECISION, event_file_name
from skillspec_otel.model.text import printable
from skillspec_otel.report.summary import why
from skillspec_otel.report.transfer import details
from skillspec_otel.runs import names, skillspec
from skillspec_otel.runs.derived import derived_files
from skillspec_otel.system.scratch import Scratch
from skillspec_otel.system.workers import Workers
from skillspec_otel.wire import keys

_TASK = "review the pull request that adds retries"
_SAMPLES = files("skillspec_otel.demo")


@click.command("demo")
@click.option("--out", metavar="DIR", help="Keep the demo's files in this new folder.")
def command(out: str | None) -> None:
    """Show the round trip, and a hidden search being caught.

    It needs no server and no input files.
    """
    with Scratch() as scratch, file_errors(out or scratch.path, "write"):
        folder = Path(out or scratch.path)
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise InputError(folder, "it is not empty", "Give --out a new folder")
        demo = _Demo(folder)
        is_kept = demo.run()
    held = "The promise held: a run came back byte for byte, a loss was named, and no verdict changed on the way."
    in_part = "The run came back byte for byte, and the loss was named. Verdicts need skillspec, and were not tried."
    show(f"\n{held if demo.has_aligner else in_part}" if is_kept else "\nThe promise did NOT hold. Please report this.")
    show(
        printable(f"The files are in {out}.")
        if out
        else "Next, on your own runs: `skillspec-otel show --last`, `align --spec DIR --html report.html`, or `init`."
    )
    sys.exit(Exit.OK if is_kept else Exit.FAILED)


def _step(title: str, *lines: str) -> None:
    show("\n".join([click.style(title, bold=True), *(f"   {printable(line)}" for line in lines)]))


def _contents(run: Path) -> dict[Path, bytes]:
    return {p.relative_to(run): p.read_bytes() for p in run.rglob("*") if p.is_file() and p.name != names.RECEIPT}


class _Demo:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._spec = folder / "skill.spec.yml"
        self._spec.write_bytes((_SAMPLES / self._spec.name).read_bytes())
        self.has_aligner = skillspec.find_skillspec() is not None

    def run(self) -> bool:
        original, spans = self._record(), self._folder / "spans.jsonl"
        (sent,) = export_runs(original, to=spans, final=True).runs
        counts = f"{sent.records['decision']} decision events and {sent.records['ledger']} ledger rows"
        _step("2. Export it as OpenTelemetry spans", f"{counts}, sealed, in {spans.name}")

        (back,) = import_runs(spans, out=self._folder / "imported").runs
        is_same = back.path is not None and _contents(Path(back.path)) == _contents(original)
        _step(
            "3. Import the spans, and compare",
            f"{back.status}: {len(_contents(original))} files, {'byte for byte the same' if is_same else 'DIFFERENT'}",
        )

        verdicts = [self._verdict(path) for path in (original, spans)]
        _step(
            "4. Align both",
            *(
                [f"original: {verdicts[0]}", f"imported: {verdicts[1]}"]
                if self.has_aligner
                else [f"Skipped: skillspec was not found. {skillspec.INSTALL}."]
            ),
        )

        request = json.loads(spans.read_bytes())
        scope = request["resourceSpans"][0]["scopeSpans"][0]
        scope["spans"] = [span for span in scope["spans"] if span["name"] != keys.EXECUTION_SPAN]
        (lossy := self._folder / "lossy.jsonl").write_text(json.dumps(request) + "\n")
        (lost,) = import_runs(lossy, out=self._folder / "imported-lossy").runs
        gated = [f"verdict: {self._verdict(lossy).partition(' ')[0]}"] if self.has_aligner else []
        _step(
            "5. Lose the span that holds the forbidden search, and import again",
            f"{lost.status}, so it gets only a receipt",
            *details(lost)[:1],
            *gated,
        )
        is_caught = self._hide_the_search(original)
        return is_same and verdicts[0] == verdicts[1] and lost.status == "incomplete" and is_caught

    def _hide_the_search(self, original: Path) -> bool:
        run = shutil.copytree(original, self._folder / "hidden" / original.name, copy_function=shutil.copyfile)
        rows = (run / "execution.jsonl").read_bytes().splitlines(keepends=True)
        (run / "execution.jsonl").write_bytes(b"".join(row for row in rows if b"native_search" not in row))
        unwatched = self._verdict(run)
        play_turn(run, _TASK)
        export_runs(run, to=(spans := self._folder / "hidden.jsonl"))
        watched = self._verdict(spans)
        _step(
            "6. The agent leaves the search out of its ledger, but its harness saw it",
            *(
                [f"by its own ledger:      {unwatched}", f"with what the hook saw: {watched}"]
                if self.has_aligner
                else ["Skipped: skillspec was not found."]
            ),
        )
        return "unreported" in watched or not self.has_aligner

    def _record(self) -> Path:
        if self.has_aligner:
            _, events = skillspec.decide(str(self._spec), _TASK)
        else:
            events = [json.loads(line) for line in (_SAMPLES / "decision.jsonl").read_bytes().splitlines()]
        made = {
            f"{names.FILES[DECISION]}/{event_file_name(e['seq'], e['event'])}": json.dumps(e, indent=2).encode()
            for e in events
        }
        made |= derived_files(list(made.values()))
        made["execution.jsonl"] = (_SAMPLES / "execution.jsonl").read_bytes()
        run = self._folder / "original" / str(events[0]["run_id"])
        (run / names.FILES[DECISION]).mkdir(parents=True)
        for name, content in made.items():
            (run / name).write_bytes(content)
        decided = "skillspec chose" if self.has_aligner else "A stored decision chose"
        _step(
            "1. An agent is asked to " + _TASK,
            f"{decided} the route {events[-1]['data']['route']}, and forbade answering from a search.",
            "The agent searched anyway, and its ledger says so.",
        )
        return run

    def _verdict(self, path: Path) -> str:
        if not self.has_aligner:
            return ""
        with Scratch() as scratch:
            gate = align(Source(paths=(str(path),)), Specs([str(self._spec)], scratch), Workers())
        if gate.errors:
            raise gate.errors[0]
        (run,) = gate.runs
        label = f"{run.label}, but the gate fails" if run.is_bad and run.verdict != "fail" else run.label
        return f"{label} ({'; '.join(why(run))})" if why(run) else label
