"""The improvement spec: its shape, its text forms, what makes one sound, and the adapter that builds from one."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Protocol, runtime_checkable

import msgspec
import yaml
from msgspec import Meta, Struct

from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.kinds import REQUIREMENT
from skillspec_otel.model.scores import Bound
from skillspec_otel.model.text import markdown_text
from skillspec_otel.rsi.measures import COUNTED
from skillspec_otel.rsi.rules import Finding
from skillspec_otel.rsi.trace import Renames, Trace

_Amount = Annotated[float, Meta(ge=0, le=1e300)]
_MOST_ALIASES = 16
_MAX_BYTES = 2**20
_FENCED = re.compile(r"^(`{3,})(?:ya?ml|json)?[ \t\r]*\n(.*?)^\1", re.DOTALL | re.MULTILINE)


class _Part(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Issue(_Part, kw_only=True):
    summary: str
    sources: list[str] = []
    evidence: dict[str, Any] = {}


class Proposal(_Part, kw_only=True):
    component: str
    kind: str | None = None
    version: str | None = None
    change: str
    sources: list[str] = []
    alternatives: list[str] = []
    """Other `in` components that the evidence fits as well, the likeliest first."""


class Improve(_Part, kw_only=True):
    metric: str
    by: _Amount = 0
    """It must come nearer to its target by more than this."""
    bound: Bound | None = None


class Hold(_Part, kw_only=True):
    metric: str
    tolerance: _Amount
    """The comparison must rule out a loss larger than this."""
    bound: Bound | None = None


class Predict(_Part, kw_only=True):
    improve: list[Improve] = []
    hold: list[Hold] = []
    requirements: list[str] = []
    sources: list[str] = []


class ImprovementSpec(_Part, kw_only=True):
    boundary: str | None = None
    hypothesis: bool = False
    """No runs without the component, or with another version of it, bear it out."""
    issue: Issue
    proposal: Proposal
    predict: Predict

    def to_yaml(self) -> str:
        return yaml.safe_dump(msgspec.to_builtins(self), sort_keys=False, width=110)

    def to_markdown(self) -> str:
        """For people, with the YAML at the end, which is what `rsi check` and `rsi compare` read."""
        predict = self.predict
        claims = [f"{goal.metric} comes nearer to its target" for goal in predict.improve]
        claims += [f"{hold.metric} holds, to within {hold.tolerance:g}" for hold in predict.hold]
        claims += [f"the requirement {name} is unchanged" for name in predict.requirements]
        parts = {
            "Issue": ([markdown_text(self.issue.summary)], self.issue.sources),
            "Proposal": ([markdown_text(self.proposal.change)], self.proposal.sources),
            "Predict": ([f"- {markdown_text(claim)}" for claim in claims], predict.sources),
        }
        lines = [
            f"# {'Hypothesis: improve' if self.hypothesis else 'Improve'} {markdown_text(self.proposal.component)}",
            "",
        ]
        for title, (body, sources) in parts.items():
            lines += [f"## {title}", "", *body, "", f"Sources: {', '.join(map(markdown_text, sources))}", ""]
        lines += ["## Spec", "", "`rsi check` and `rsi compare` read only this block, so make any edit here.", ""]
        return "\n".join([*lines, "```yaml", self.to_yaml() + "```", ""])


class _Loader(yaml.BaseLoader):
    """Every scalar stays text, so version `1.10` does too. Aliases are few, or a small file could be huge."""

    _aliases = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self._aliases += self.check_event(yaml.AliasEvent)
        if self._aliases > _MOST_ALIASES:
            raise yaml.YAMLError(f"it has more than {_MOST_ALIASES} aliases")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return _without_repeats([(str(key), value) for key, value in self.construct_pairs(node, deep)])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A second `hold` would take the place of the first, in silence."""
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"{repeated[0]} is given twice")
    return dict(pairs)


def parse_spec(text: str, place: str) -> ImprovementSpec:
    """From YAML, JSON, or the last fenced block of Markdown."""
    advice = "Write it as `rsi propose` does, with issue, proposal and predict"
    if len(text) > _MAX_BYTES:
        raise InputError(place, "the spec is larger than 1 MiB", advice)
    text = next((block for _, block in reversed(_FENCED.findall(text))), text)
    try:
        is_json = text.lstrip().startswith("{")
        fields = json.loads(text, object_pairs_hook=_without_repeats) if is_json else yaml.load(text, _Loader)
        return msgspec.convert(fields, ImprovementSpec, strict=False)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(place, f"it is not an improvement spec: {' '.join(str(error).split())}", advice) from None


def read_spec(path: str | os.PathLike[str]) -> ImprovementSpec:
    with file_errors(path, "read"), open(path, "rb") as file:
        content = file.read(4 * _MAX_BYTES + 8)
    try:
        return parse_spec(content.decode(json.detect_encoding(content)), os.fspath(path))
    except UnicodeDecodeError:
        raise InputError(path, "it is not Unicode text", "Save it as UTF-8") from None


class _Evidence:
    """What the traces hold of the things that a spec names."""

    def __init__(self, spec: ImprovementSpec, traces: Iterable[Trace], renames: Renames) -> None:
        proposal = spec.proposal
        prose = re.findall(r"[^\s(\[,;`'\"]+/[\w.-]*\w", f"{spec.issue.summary} {proposal.change}")
        cited = {*spec.issue.sources, *proposal.sources, *spec.predict.sources}
        versions = proposal.version and [proposal.version, *proposal.version.split("+")]
        self.missing = set(cited)
        self.metrics = set(COUNTED)
        self.requirements: set[str | None] = set()
        self.targets: dict[str, Any] = {}
        """The label of each item of the proposal's component, by source id."""
        for trace in traces:
            self.missing.update(word for word in prose if word.rpartition("/")[0] == trace.id)
            boundary = trace.setting("scope_boundary") or ""
            is_relevant = not spec.boundary or renames.get(boundary, boundary) == spec.boundary
            for item in trace.items():
                self.missing.discard(source := trace.source(item.item_id))
                if item.is_evaluation and type(item.score) is dict:
                    self.metrics.add(renames.get(name := str(item.score.get("name")), name))
                elif item.kind == REQUIREMENT:
                    self.requirements.add(item.subject_id)
                is_target = item.subject_id == proposal.component and proposal.kind in (None, item.kind)
                if is_relevant and is_target and (not versions or item.version in versions):
                    self.targets[source] = item.scope


def check_spec(spec: ImprovementSpec, traces: Iterable[Trace], *, renames: Renames | None = None) -> list[Finding]:
    evidence = _Evidence(spec, traces, renames or {})
    parts = {"issue": spec.issue.sources, "proposal": spec.proposal.sources, "predict": spec.predict.sources}
    return [
        *(Finding(part, "no_sources", "it cites no source id") for part, sources in parts.items() if not sources),
        *(
            Finding(source, "unknown_source", "the spec cites it, but it is not there")
            for source in sorted(evidence.missing)
        ),
        *_target_findings(spec.proposal, evidence),
        *_prediction_findings(spec.predict, evidence),
    ]


def _target_findings(proposal: Proposal, evidence: _Evidence) -> Iterator[Finding]:
    if not evidence.targets:
        yield Finding(
            "proposal", "unknown_component", "no item under this boundary has that component, kind and version"
        )
    elif barred := next((source for source, scope in evidence.targets.items() if scope != "in"), None):
        label = "is `out`" if evidence.targets[barred] == "out" else "has no label"
        yield Finding(
            barred, "target_not_in_scope", f"the proposal would change {proposal.component}, which {label} here"
        )
    elif proposal.sources and evidence.targets.keys().isdisjoint(proposal.sources):
        yield Finding("proposal", "target_not_cited", f"none of its sources is an item of {proposal.component}")
    if not proposal.change.strip():
        yield Finding("proposal", "no_change", "it does not say what to try")


def _prediction_findings(predict: Predict, evidence: _Evidence) -> Iterator[Finding]:
    if not predict.improve:
        yield Finding("predict", "untestable", "it names no metric that should improve")
    for metric in [goal.metric for goal in predict.improve] + [hold.metric for hold in predict.hold]:
        if metric not in evidence.metrics:
            yield Finding("predict", "untestable", f"no run is scored on {metric}")
    for name in predict.requirements:
        if name not in evidence.requirements:
            yield Finding("predict", "untestable", f"no run has the requirement {name}")


class Candidate(Struct, frozen=True):
    component: str
    version: str
    artifact: Any = None
    """Whatever the harness needs to run it: a path, a text, a branch."""


class Rejection(Struct, frozen=True):
    reason: str


@runtime_checkable
class Adapter(Protocol):
    """The harness's own code, which alone knows how its components are changed. `in` is no permission to edit."""

    def build(self, spec: ImprovementSpec) -> Candidate | Rejection: ...


def adapt(spec: ImprovementSpec, adapter: Adapter, traces: Iterable[Trace]) -> Candidate | Rejection:
    """Hand the spec to the adapter, unless `check_spec` refuses it."""
    if findings := check_spec(spec, traces):
        return Rejection("; ".join(f"{finding.source}: {finding.message}" for finding in findings))
    return adapter.build(spec)
