"""`export --follow`."""

import json
import random
import shutil
import subprocess
import time
from itertools import count

import pytest

from skillspec_otel import SkillSpecOtelError, import_runs
from tests.support.command import COMMAND
from tests.support.peers import ROOT, peer
from tests.support.runs import aligner_status, append_rows, contents, make_run
from tests.support.servers import Jaeger, eventually
from tests.support.stand_ins import StandIn


class Following:
    def __init__(self, folder, *options, backend=None):
        self.folder, self.runs, self.spans, self.log = folder, folder / "runs", folder / "spans.jsonl", folder / "log"
        self._backend, self._outs = backend, (folder / f"out{number}" for number in count())
        destination = ["--endpoint", backend.endpoint] if backend else ["--to", self.spans]
        self._command = [*COMMAND, "export", "--follow", self.runs, *destination, *options]
        self.start()

    def start(self):
        with open(self.log, "ab") as log:
            self.process = subprocess.Popen(self._command, stderr=log)

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def back(self):
        source = {"from_url": self._backend.url, "since": "2026-01-01"} if self._backend else {"files": self.spans}
        try:
            return import_runs(**source, out=next(self._outs), partial=True).runs
        except SkillSpecOtelError:
            return []

    def shows(self, status, rows):
        """Wait until the one run that was sent has this status and this many ledger rows."""
        return eventually(
            lambda: next((r for r in self.back() if (r.status, r.records.get("ledger")) == (status, rows)), None)
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        assert "Traceback" not in self.log.read_text()


def same(result, run):
    return contents(result.path, derived=False) == contents(run, derived=False)


def test_a_real_run_loop_task_followed_into_jaeger(tmp_path, running):
    following = running(Following(tmp_path, backend=running(Jaeger(tmp_path / "jaeger"))))
    spec = shutil.copy(ROOT / "skillspec_otel/demo/skill.spec.yml", tmp_path)

    def skillspec(*arguments):
        subprocess.run([peer("skillspec"), *arguments], check=True, capture_output=True)

    skillspec("run-loop", spec, "--input", "review this", "--trace-dir", following.runs, "--guide", "agent")
    (run,) = following.runs.iterdir()
    skillspec("progress", "record", run, "requirement-satisfied", "gather", "list_changes")
    following.shows("open", 1)
    skillspec("progress", "record", run, "route-fulfilled", "--id", "read_repository")
    skillspec("progress", "final-response", run, "--result")
    back = following.shows("complete", 3)
    assert contents(back.path) == contents(run)
    assert aligner_status(spec, back.path) == aligner_status(spec, run) == "pass"
    assert following.stop() == 0


def test_half_a_line_waits_idle_closes_and_growth_reopens(tmp_path, running):
    following = running(Following(tmp_path, "--idle=2s"))
    run = make_run(following.runs, rows=[{"event": "a"}])
    following.shows("complete", 1)
    with open(run / "execution.jsonl", "a") as ledger:
        ledger.write('{"event":"b"}\n{"event":')
    following.shows("open", 2)
    with open(run / "execution.jsonl", "a") as ledger:
        ledger.write('"c"}\n')
    names = sorted(run.rglob("*"))
    assert same(following.shows("complete", 3), run)
    assert sorted(run.rglob("*")) == names


def test_a_restart_sends_only_what_is_new(tmp_path, running):
    following = running(Following(tmp_path))
    run = make_run(following.runs)
    following.shows("complete", 4)
    following.stop()
    append_rows(run, {"event": "after the restart"})
    following.start()
    assert same(following.shows("complete", 5), run)
    assert following.spans.read_text().count('"name":"phase_started"') == 1
    assert following.spans.read_text().count('"name":"skillspec.run"') == 1


def test_kills_at_random_moments_lose_nothing(tmp_path, running):
    following, rng = running(Following(tmp_path, "--idle=1s")), random.Random(3)
    run = make_run(following.runs, rows=[])
    for number in range(60):
        append_rows(run, *[{"event": "row", "n": number}] * 100)
        time.sleep(rng.uniform(0, 0.1))
        if number % 12 == 11:
            following.process.kill()
            following.process.wait()
            with open(following.spans, "ab") as spans:
                spans.write(b'{"resourceSpans":[{"reso')
            following.start()
    assert same(following.shows("complete", 6000), run)


def test_an_outage_is_waited_out(tmp_path, running):
    jaeger = running(Jaeger(tmp_path / "jaeger"))
    following = running(Following(tmp_path, backend=jaeger))
    run = make_run(following.runs, rows=[{"event": "a"}])
    following.shows("open", 1)
    jaeger.stop()
    append_rows(run, {"event": "b"}, {"event": "final_response_sent"})
    eventually(lambda: "wait on disk" in following.log.read_text())
    jaeger.start()
    assert same(following.shows("complete", 3), run)


@pytest.mark.parametrize(
    "rewritten",
    [
        '{"event":"fine"}\n',
        '{"event":"all is well now"}\n{"event":"grown"}\n',
        '{"event":"a much longer row than before"}\n',
    ],
)
def test_a_rewritten_ledger_marks_the_first_version_and_goes_as_a_second(tmp_path, running, rewritten):
    following = running(Following(tmp_path, "--idle=2s"))
    run = make_run(following.runs, rows=[{"event": "forbid_violated"}])
    following.shows("open", 1)
    with open(run / "execution.jsonl", "r+") as ledger:
        ledger.write(rewritten)
        ledger.truncate()
    assert same(following.shows("complete", rewritten.count("\n")), run)
    assert ["rewritten" in result.problems[-1] for result in following.back() if result.status == "incomplete"] == [
        True
    ]


def test_rsi_files_are_noticed_as_they_appear_and_grow(tmp_path, running):
    following = running(Following(tmp_path, "--idle=1s"))
    (following.runs / "lone").mkdir(parents=True)
    eventually(lambda: "Following" in following.log.read_text())
    for name, run_ids in ("lone/rsi.jsonl", "ab"), ("traces.jsonl.1", "c"), ("lone/rsi.jsonl", "d"):
        with open(following.runs / name, "a") as file:
            file.writelines(f'{{"trace_id":"{n}"}}\n{{"trace_id":"{n}","item_id":"1","kind":"a"}}\n' for n in run_ids)
        eventually(lambda run_ids=run_ids: set(run_ids) <= {run.run_id for run in following.back()})
    eventually(lambda: [(run.status, run.records) for run in following.back()] == [("complete", {"rsi": 2})] * 4)


def test_polling_does_as_well_as_notifications(tmp_path, running, monkeypatch):
    monkeypatch.setenv("WATCHFILES_FORCE_POLLING", "1")
    following = running(Following(tmp_path))
    run = make_run(following.runs, rows=[{"event": "a"}])
    following.shows("open", 1)
    append_rows(run, {"event": "final_response_sent"})
    assert same(following.shows("complete", 2), run)


def test_rejected_spans_are_not_sent_again_and_the_exit_code_says_so(tmp_path, running):
    backend = running(StandIn(lambda _: (200, {"partialSuccess": {"rejectedSpans": 1}})))
    following = running(Following(tmp_path, "--idle=0s", backend=backend))
    make_run(tmp_path).rename(following.runs)
    eventually(lambda: "rejected 1 span" in following.log.read_text())
    assert (following.stop(), len(backend.requests)) == (4, 1)


def test_a_deleted_ledger_or_a_bad_run_stops_nothing(tmp_path, running):
    following = running(Following(tmp_path))
    run = make_run(following.runs)
    following.shows("complete", 4)
    (run / "execution.jsonl").unlink()
    (make_run(following.runs, "bad", rows=None) / "execution.jsonl").write_text("oops\n")
    eventually(lambda: all(words in following.log.read_text() for words in ("was deleted", "line 1, column 1")))
    shutil.rmtree(following.runs)
    make_run(following.runs, "next", rows=[{"event": "final_response_sent"}])
    following.shows("complete", 1)
    following.shows("complete", 4)


def test_a_later_alignment_can_still_withhold(tmp_path, running):
    following = running(Following(tmp_path))
    run = make_run(following.runs)
    following.shows("complete", 4)
    (run / "alignment.json").write_text(json.dumps({"execution_traces": ["elsewhere.jsonl"]}))
    assert following.shows("masked", 4).withheld == ["another_ledger"]
