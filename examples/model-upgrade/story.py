"""The model-upgrade story, from end to end: python story.py NEW_FOLDER

It needs `pip install pydantic-ai-slim scipy`.

A skill forces three searches, which the old model needed and the new one does not. The skill has one version and is
always loaded, so the loop can only offer a hypothesis. An adapter builds two candidates from it. On fresh tasks, a
comparison supports the careful one, and rejects a quicker one that is less correct.
"""

import sys
from pathlib import Path

from harness import Harness, Skill
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from scripted_model import ALWAYS_SEARCH, NEVER_SEARCH, NEW_MODEL, OLD_MODEL, SEARCH_IF_NEEDED

from skillspec_otel import Recorder, import_runs, read_traces, rsi

SKILLS = {
    "repository-docs-skill": Skill("3", "Ask for a docstring on each public function."),
    "repository-spec-skill": Skill("7", ALWAYS_SEARCH),
    "repository-style-skill": Skill("2", "Keep each remark to one sentence."),
}


class SearchRuleAdapter:
    """Knows how to replace a skill's rule on searching. The spec says which skill to try it on."""

    def __init__(self, new_rule: str) -> None:
        self._new_rule = new_rule

    def build(self, spec: rsi.ImprovementSpec) -> rsi.Candidate | rsi.Rejection:
        name = spec.proposal.component
        if name not in SKILLS or ALWAYS_SEARCH not in SKILLS[name].text:
            return rsi.Rejection(f"{name} is no skill with a rule on searching")
        edited = Skill(str(int(SKILLS[name].version) + 1), SKILLS[name].text.replace(ALWAYS_SEARCH, self._new_rule))
        return rsi.Candidate(name, edited.version, artifact=SKILLS | {name: edited})


def record(folder: Path, work: list[tuple[Harness, int]]) -> Path:
    """Run each task on its harness, with a file in the place of a backend, and import what was sent."""
    spans = folder.with_suffix(".json")
    with spans.open("w") as out:
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=out)))
        recorder = Recorder(Path(__file__).with_name("boundary.yaml"), tracer_provider=provider, strict=True)
        provider.add_span_processor(recorder.span_processor())
        for harness, task in work:
            harness.review(recorder, provider, f"{folder.name}-{task}", task)
    import_runs(spans, out=folder)
    return folder


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    before, today = Harness(OLD_MODEL, SKILLS), Harness(NEW_MODEL, SKILLS)
    traffic = list(read_traces(record(folder / "traffic", [(before if n < 30 else today, n) for n in range(60)])))
    spec = rsi.propose(traffic)
    (folder / "spec.yaml").write_text(spec.to_yaml())
    print(spec.issue.summary, spec.proposal.change, sep="\n")

    fresh_tasks = range(60, 100)  # not those that suggested the change
    baseline = record(folder / "baseline", [(today, task) for task in fresh_tasks])
    for name, rule in ("careful", SEARCH_IF_NEEDED), ("hasty", NEVER_SEARCH):
        built = rsi.adapt(spec, SearchRuleAdapter(rule), traffic)
        if isinstance(built, rsi.Rejection):
            sys.exit(built.reason)
        candidate = record(folder / name, [(Harness(NEW_MODEL, built.artifact), task) for task in fresh_tasks])
        result = rsi.compare(read_traces(baseline), read_traces(candidate), spec)
        print(f"\n{name}: {result.outcome}")
        for claim in result.claims:
            print(f"  {claim.metric}: {claim.baseline:.2f} to {claim.candidate:.2f}; {claim.reason}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
