"""Verdicts as one self-contained page. Its runs are data, which its script draws as they are asked for."""

from __future__ import annotations

import json
from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from urllib.parse import urlencode

from jinja2 import Environment, StrictUndefined

from skillspec_otel.gate.stats import UNKNOWN, groups_of
from skillspec_otel.gate.verdict import Gate, Judgement
from skillspec_otel.model.text import printable
from skillspec_otel.report import summary
from skillspec_otel.report.lines import Line, Tone
from skillspec_otel.report.run_tree import RunTree

_TONES_OF_FORBIDS: dict[str, Tone] = {"kept": "good", "broken": "bad"}


class _Shared:
    """Runs have most of their words in common, so each value stands in the page once, and is named by its number."""

    def __init__(self) -> None:
        self.numbers: dict[object, int] = {}

    def __call__(self, value: object) -> int:
        return self.numbers.setdefault(value, len(self.numbers))


class Page:
    """Give it each run's tree as the run is judged, so that the trees need not all be kept."""

    def __init__(self) -> None:
        self._shared = _Shared()
        self._sections: list[list[int]] = []

    def add(self, tree: RunTree) -> None:
        self._sections.append([self._section(title, lines) for title, lines in tree.sections.items()])

    def html(self, gate: Gate) -> str:
        """The gate's runs are those of the trees, in the same order."""
        template, style, script = (
            files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
        )
        sections = {id(run): own for run, own in zip(gate.runs, self._sections, strict=False)}
        runs = [self._run(run, sections[id(run)]) for run in summary.worst_first(gate.runs)]
        data = json.dumps({"runs": runs, "shared": list(self._shared.numbers)}, separators=(",", ":"))
        environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
        environment.filters |= {"text": printable, "number": "{:,}".format}
        return environment.from_string(template).render(
            style=style,
            script=script,
            # The page's policy runs this one script and loads nothing, whatever a run's text may hold.
            script_hash=b64encode(sha256(script.encode()).digest()).decode(),
            data=data.replace("<", "\\u003c"),
            gate=gate,
            summary=summary,
            link=_link,
            outcomes=summary.outcome_counts(gate.runs),
            breakdowns={by: groups_of(gate.runs, by) for by in ("skill", "route", "day")},
            proofs=groups_of(gate.runs, "proof"),
        )

    def _run(self, run: Judgement, sections: list[int]) -> list[object]:
        """In the order in which page.js takes it apart."""
        forgiven = [" ".join(key) for key in summary.ways_forgiven(run)]
        names = {
            "outcome": (run.outcome,),
            "skill": (run.skill_id or UNKNOWN,),
            "route": (run.route or UNKNOWN,),
            "day": (run.day or UNKNOWN,),
            "proof": tuple(proof.id for proof in run.missing_proof),
            "forgiven": tuple(forgiven),
            "requirements": ("some without a row",) if run.requirements_without_rows else (),
            "blocking": ("yes",) if run.blocking else (),
        }
        own = [self._section(title, lines) for title, lines in _sections_of(run).items() if lines]
        return [run.run_id, run.time, self._shared(run.task), self._shared(tuple(names.items())), own + sections]

    def _section(self, title: str, lines: list[Line]) -> int:
        shared = self._shared
        pairs = tuple((shared((line.depth, printable(line.text), line.tone)), line.time) for line in lines)
        return shared((title, pairs))


def _sections_of(run: Judgement) -> dict[str, list[Line]]:
    tone: Tone = "bad" if run.is_bad else "warning"
    facts = [
        f"verdict: {run.label}" + ("" if run.reason else ", from the aligner"),
        f"status: {run.status}",
        run.spec and f"spec: {run.spec}",
        run.tokens is not None and f"tokens: {run.tokens:,}",
        *summary.how_forgiven(run),
        *summary.what_was_seen(run),
    ]
    forbids = run.observation.forbids if run.observation.status != "not_observed" else {}
    return {
        "Outcome": [
            *(Line(0, text, tone) for text in (*summary.why(run), *run.how_to_mend)),
            *(Line(0, fact, "dim") for fact in facts if fact),
        ],
        "Forbids, as the harness saw them": [
            Line(0, f"{forbid}: {state.replace('_', ' ')}", _TONES_OF_FORBIDS.get(state, "dim"))
            for forbid, state in forbids.items()
        ],
        "Missing proof": [
            line
            for proof in run.missing_proof
            for line in (
                Line(0, f"{proof.id}: {proof.advice}."),
                Line(1, f"the aligner expects: {proof.expected_evidence}", "dim"),
            )
        ],
    }


def _link(**filters: str | None) -> str:
    return "#" + urlencode({name: value for name, value in filters.items() if value}, errors="replace")
