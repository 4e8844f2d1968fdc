"""Filters. They choose runs, never spans: all of a chosen run's spans are read."""

from msgspec import Struct

from skillspec_otel.model.observed import RESOURCE_KEYS, owner_in
from skillspec_otel.model.records import RSI
from skillspec_otel.model.run import NEVER_NS, Origin, RecordedRun
from skillspec_otel.model.seal import Claim
from skillspec_otel.model.spans import Attributes
from skillspec_otel.model.times import time_of
from skillspec_otel.runs import trust
from skillspec_otel.wire.identity import trace_id_of

_SHORTEST_COMMIT = 4  # as in git

PROBE_PREFIX = "skillspec-otel-probe-"
"""The runs that `doctor` sends are chosen only by name, so that they never reach a gate."""


class Selection(Struct, frozen=True, kw_only=True):
    """None means that there is no such filter. An empty list of ids chooses nothing."""

    run_ids: tuple[str, ...] | None = None
    trace_ids: tuple[str, ...] | None = None
    since_ns: int | None = None
    until_ns: int | None = None
    service: str | None = None
    skill: str | None = None
    where: tuple[tuple[str, str], ...] = ()

    @property
    def has_filters(self) -> bool:
        return self != _EVERYTHING

    @property
    def names_runs(self) -> bool:
        return self.run_ids is not None or self.trace_ids is not None

    def chooses(self, run: RecordedRun) -> bool:
        if not self.has_filters:
            return not run.run_id.startswith(PROBE_PREFIX)
        # A gap may hide more runs than are named, of any skill. So a loss in the window counts whatever the filters.
        if not self.names_runs and any(map(self.is_in_window, run.unmet_claims)):
            return not run.run_id.startswith(PROBE_PREFIX)
        return self.matches(run.run_id, run.origin or origin_from_records(run), is_whole=trust.is_whole(run))

    def is_in_window(self, claim: Claim) -> bool:
        return (self.since_ns or 0) // 10**6 <= claim.time_ms <= (self.until_ns or NEVER_NS) // 10**6

    def matches(self, run_id: str, origin: Origin, *, is_whole: bool) -> bool:
        has_named_id = run_id in (self.run_ids or ())
        if run_id.startswith(PROBE_PREFIX) and not has_named_id:
            return False
        # A run that lost the spans that name its skill may well be this skill's.
        may_have_any_skill = not origin.skill_ids and not is_whole
        may_have_any_resource = not any(origin.resources) and not is_whole
        return (
            (not self.names_runs or has_named_id or not origin.trace_ids.isdisjoint(self.trace_ids or ()))
            and (self.skill is None or self.skill in origin.skill_ids or may_have_any_skill)
            and (self.since_ns is None or origin.end_ns >= self.since_ns)
            and (self.until_ns is None or origin.start_ns <= self.until_ns)
            and (may_have_any_resource or any(map(self._matches_resource, origin.resources or [{}])))
        )

    def _matches_resource(self, resource: Attributes) -> bool:
        service = str(resource.get("service.name", "")).lower()  # Zipkin lower-cases it
        if self.service is not None and service != self.service.lower():
            return False
        return all(_has(resource, key, value) for key, value in self.where)


_EVERYTHING = Selection()


def origin_from_records(run: RecordedRun) -> Origin:
    """What a run's own records and receipt say. A run whose records give no time is in every window."""
    start_ns, end_ns = NEVER_NS, 0
    for stream in run.records:
        for time_ns in filter(None, map(time_of, run.fields(stream))):
            start_ns, end_ns = min(start_ns, time_ns), max(end_ns, time_ns)
    for claim in run.unmet_claims:
        start_ns, end_ns = min(start_ns, claim.time_ms * 10**6), max(end_ns, claim.time_ms * 10**6)
    if not end_ns:
        start_ns, end_ns = 0, NEVER_NS
    skill_ids = {str(run.first_event().get("skill_id", ""))} - {""}
    return Origin(
        {trace_id_of(run.run_id)}, skill_ids, start_ns, end_ns, [run.resource | owner_in(run.fields(RSI)).as_resource()]
    )


def _has(resource: Attributes, key: str, value: str) -> bool:
    """`agent`, `session`, `branch` and `commit` also stand for OpenTelemetry's names, and a commit may be cut short."""
    if key == "commit" and len(value) >= _SHORTEST_COMMIT and str(resource.get(RESOURCE_KEYS[key])).startswith(value):
        return True
    return any(name in resource and _as_text(resource[name]) == value for name in (key, RESOURCE_KEYS.get(key, key)))


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
