"""The model-upgrade story, from end to end: python story.py NEW_FOLDER

A skill forces three searches, which the old model needed and the new one does not. The loop finds the skill, an
adapter builds a better one, and a comparison accepts that and rejects a quicker one that is less correct.
"""

import sys
from pathlib import Path

from harness import ALWAYS_SEARCH, NEVER_SEARCH, SEARCH_IF_NEEDED, Skill, review
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from skillspec_otel import Recorder, import_runs, read_traces, rsi

OLD_MODEL, NEW_MODEL = "2026-03", "2026-09"
TODAY = Skill("7", ALWAYS_SEARCH)


class SkillAdapter:
    """Knows how to rewrite the one skill that this harness has."""

    def __init__(self, skill: Skill) -> None:
        self._skill = skill

    def build(self, spec: rsi.ImprovementSpec) -> rsi.Candidate | rsi.Rejection:
        if spec.proposal.component != "repository-spec-skill":
            return rsi.Rejection(f"{spec.proposal.component} is not a skill that can be edited here")
        return rsi.Candidate(spec.proposal.component, self._skill.version, self._skill)


def record(folder: Path, skill: Skill, models: list[str], tasks: range) -> Path:
    """Run the harness, with a file in the place of a backend, and import what it sent."""
    spans = folder.with_suffix(".json")
    with spans.open("w") as out:
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=out)))
        recorder = Recorder(Path(__file__).with_name("boundary.yaml"), tracer_provider=provider, strict=True)
        for task in tasks:
            review(recorder, f"{folder.name}-{task}", task, models[task * len(models) // tasks.stop], skill)
    import_runs(spans, out=folder)
    return folder


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    traffic = list(read_traces(record(folder / "traffic", TODAY, [OLD_MODEL, NEW_MODEL], range(120))))
    spec = rsi.propose(traffic)
    (folder / "spec.yaml").write_text(spec.to_yaml())
    print(spec.issue.summary, spec.proposal.change, sep="\n")

    fresh_tasks = range(120, 180)  # not those that suggested the change
    baseline = record(folder / "baseline", TODAY, [NEW_MODEL], fresh_tasks)
    for name, skill in ("careful", Skill("8", SEARCH_IF_NEEDED)), ("hasty", Skill("9", NEVER_SEARCH)):
        built = rsi.adapt(spec, SkillAdapter(skill), traffic)
        if isinstance(built, rsi.Rejection):
            sys.exit(built.reason)
        candidate = record(folder / name, built.artifact, [NEW_MODEL], fresh_tasks)
        result = rsi.compare(read_traces(baseline), read_traces(candidate), spec)
        print(f"\n{name}: {result.outcome}")
        for claim in result.claims:
            print(f"  {claim.metric}: {claim.baseline:.2f} to {claim.candidate:.2f}; {claim.reason}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
