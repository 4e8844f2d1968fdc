"""Verdicts as one self-contained page. Its runs are data, which its script draws as they are asked for."""

import json
import zlib
from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha256
from importlib.resources import files
from itertools import batched
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, StrictUndefined

from skillspec_otel.gate.stats import UNKNOWN, groups_of
from skillspec_otel.gate.verdict import Gate, Judgement
from skillspec_otel.model.text import printable
from skillspec_otel.report import summary
from skillspec_otel.report.lines import Line, Tone
from skillspec_otel.report.run_tree import RunTree

type Sections = dict[str, list[Line]]

_RUNS_A_PACK = 250
_TONES_OF_FORBIDS: dict[str, Tone] = {"kept": "good", "broken": "bad"}


class _Shared:
    """Runs have most of their words in common, so each value stands once, and is named by its number."""

    def __init__(self) -> None:
        self.numbers: dict[object, int] = {}

    def __call__(self, value: object) -> int:
        return self.numbers.setdefault(value, len(self.numbers))


def _packed(runs: list[Any], shared: _Shared, *, is_plain: bool) -> object:
    pack = {"runs": runs, "shared": list(shared.numbers)}
    return pack if is_plain else b64encode(zlib.compress(_as_json(pack).encode())).decode()


def _as_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _packed_sections(of_runs: Iterable[Sections], *, is_plain: bool) -> object:
    shared = _Shared()

    def section(title: str, lines: list[Line]) -> int:
        pairs = tuple((shared((line.depth, printable(line.text), line.tone)), line.time) for line in lines)
        return shared((title, pairs))

    runs = [[section(title, lines) for title, lines in sections.items() if lines] for sections in of_runs]
    return _packed(runs, shared, is_plain=is_plain)


class Page:
    """Give it each run's tree as the run is judged, so that the trees need not all be kept.

    What a run shows when it is opened is compressed in packs, and the browser unpacks only the one that it needs.
    A page of less than one pack stays plain text, which can be searched as a file.
    """

    def __init__(self) -> None:
        self._packs_of_trees: list[object] = []
        self._waiting: list[Sections] = []

    def add(self, tree: RunTree) -> None:
        self._waiting.append(tree.sections)
        if len(self._waiting) == _RUNS_A_PACK:
            self._packs_of_trees.append(_packed_sections(self._waiting, is_plain=False))
            self._waiting = []

    def html(self, gate: Gate) -> str:
        """The gate's runs are those of the trees, in the same order."""
        template, style, script = (
            files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
        )
        shared, numbers = _Shared(), {id(run): number for number, run in enumerate(gate.runs)}
        listed = [_listed(run, numbers[id(run)], shared) for run in summary.worst_first(gate.runs)]
        is_plain = not self._packs_of_trees
        outcomes = (map(_sections_of, runs) for runs in batched(gate.runs, _RUNS_A_PACK))
        data = {
            "list": _packed(listed, shared, is_plain=is_plain),
            "runsAPack": _RUNS_A_PACK,
            "outcomes": [_packed_sections(some, is_plain=is_plain) for some in outcomes],
            "trees": [*self._packs_of_trees, _packed_sections(self._waiting, is_plain=is_plain)],
        }
        environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
        environment.filters |= {"text": printable, "number": "{:,}".format}
        return environment.from_string(template).render(
            style=style,
            script=script,
            # The page's policy runs this one script and loads nothing, whatever a run's text may hold.
            script_hash=b64encode(sha256(script.encode()).digest()).decode(),
            data=_as_json(data).replace("<", "\\u003c"),
            gate=gate,
            summary=summary,
            link=_link,
            outcomes=summary.outcome_counts(gate.runs),
            breakdowns={by: groups_of(gate.runs, by) for by in ("skill", "route", "day")},
            proofs=groups_of(gate.runs, "proof"),
        )


def _listed(run: Judgement, number: int, shared: _Shared) -> list[object]:
    """In the order in which page.js takes it apart."""
    names = {
        "outcome": (run.outcome,),
        "skill": (run.skill_id or UNKNOWN,),
        "route": (run.route or UNKNOWN,),
        "day": (run.day or UNKNOWN,),
        "proof": tuple(proof.id for proof in run.missing_proof),
        "forgiven": tuple(" ".join(key) for key in summary.ways_forgiven(run)),
        "requirements": ("some without a row",) if run.requirements_without_rows else (),
        "blocking": ("yes",) if run.blocking else (),
    }
    return [run.run_id, run.time, shared(run.task), shared(tuple(names.items())), number]


def _sections_of(run: Judgement) -> Sections:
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
