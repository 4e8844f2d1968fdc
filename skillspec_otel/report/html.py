"""Verdicts as one self-contained page."""

from __future__ import annotations

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from skillspec_otel.gate.verdict import Gate
from skillspec_otel.model.text import printable
from skillspec_otel.report import summary
from skillspec_otel.report.run_tree import RunTree


def page(gate: Gate, trees: list[RunTree]) -> str:
    """`trees` are those of the gate's runs, in their order."""
    template, style, script = (
        files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    tree_by_run = {id(run): tree for run, tree in zip(gate.judgements, trees, strict=True)}
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"text": printable, "number": "{:,}".format}
    return environment.from_string(template).render(
        style=style,
        script=script,
        # The page's policy runs this one script and loads nothing, whatever a run's text may hold.
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        gate=gate,
        summary=summary,
        counts=summary.counts(gate.judgements),
        breakdowns={
            "skill": summary.counts_by(gate, lambda run: run.skill_id),
            "route": summary.counts_by(gate, lambda run: run.route),
            "day": summary.counts_by(gate, lambda run: run.time and run.time[:10]),
        },
        runs=[(run, tree_by_run[id(run)]) for run in summary.worst_first(gate)],
    )
