"""`align --publish`: a verdict as a late score."""

import os
import time
from collections import deque
from hashlib import sha256
from itertools import islice

import msgspec

from skillspec_otel.backends.settings import resource_settings
from skillspec_otel.export.scores import score_span, send_scores
from skillspec_otel.export.sinks import Destination
from skillspec_otel.gate.verdict import Gate, Judgement
from skillspec_otel.model.errors import BackendError, SkillSpecOtelError
from skillspec_otel.model.records import RSI, STREAMS, fields_of
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.scores import PUBLISHED, VERDICT_METRIC, is_verdict, late_item
from skillspec_otel.model.spans import Attributes, Span
from skillspec_otel.model.text import counted
from skillspec_otel.model.times import EARLIEST_NS, format_time, time_of
from skillspec_otel.wire import keys
from skillspec_otel.wire.escaping import escaped
from skillspec_otel.wire.identity import first_key, span_id_of
from skillspec_otel.wire.masking import Masker
from skillspec_otel.wire.policy import Policy
from skillspec_otel.wire.values import clip

_VALUES = {"pass": 1, "fail": 0, "unproven": None}  # unproven is unmeasured, not zero
_LAST_RECORDS_WITH_A_TIME = 8
_FIRST_RECORDS_MASKED = 1000  # a decision is masked as a whole, and none has more events


class Publisher:
    def __init__(self, destination: Destination, policy: Policy) -> None:
        self._destination, self._policy = destination, policy
        self._resource = resource_settings(os.environ)
        self._spans: list[Span] = []

    def add(self, run: RecordedRun, judgement: Judgement) -> None:
        if judgement.verdict and run.records:
            self._spans.append(_verdict_span(run, judgement, self._resource, self._policy))

    def send(self, gate: Gate) -> None:
        """An outage of telemetry says nothing about the runs, so it is a note, and leaves the gate as it is."""
        verdicts = counted(len(self._spans), "verdict")
        try:
            if self._spans:
                send_scores(self._spans, self._destination)
        except BackendError as error:
            gate.published = False
            gate.notes.append(f"Could not publish {verdicts}, which leaves the gate as it is. {error}")
        except SkillSpecOtelError as error:
            gate.published = False
            gate.errors.append(error)
        else:
            gate.published = True
            gate.notes.append(f"Published {verdicts}.")


def _verdict_span(run: RecordedRun, judgement: Judgement, resource: Attributes, policy: Policy) -> Span:
    """Its ids and its time follow from the run and the verdict, so a backend keeps one copy of a repeated verdict."""
    policy |= Policy(patterns=run.mask)
    key, end_ns = run.key or _key_as_sent(run, policy), _end_ns(run)
    facts = {
        "verdict": judgement.verdict,
        "reason": judgement.reason,
        "findings": len(judgement.findings),
        "records": sum(run.counts().values()),
    }
    item_id = f"verdict-{sha256(msgspec.json.encode([key, facts])).hexdigest()[:12]}"
    scored = {"name": VERDICT_METRIC, "value": _VALUES[judgement.label], "target": 1}
    item = late_item(run.run_id, item_id, scored, end_ns) | facts | {PUBLISHED: format_time(time.time_ns())}
    span = score_span(item, end_ns, key, resource, policy)
    # Tempo keeps the first span with an id. So a verdict that comes back after another must not have its old id.
    span.span_id = span_id_of(item_id, span.resource, _when_last_overruled(run, item_id))

    # These are for searching the backend, and are not imported.
    searchable = {
        keys.VERDICT: judgement.verdict,
        keys.GEN_AI_EVALUATION_LABEL: judgement.verdict,
        keys.VERDICT_REASON: judgement.reason,
        keys.FINDINGS: len(judgement.findings),
        keys.SKILL_ID: judgement.skill_id and clip(Masker(policy).text(judgement.skill_id)),
    }
    span.attributes |= escaped({name: value for name, value in searchable.items() if value is not None})
    if judgement.is_bad:
        span.error = "fail" if judgement.verdict == "fail" else "findings"
    return span


def _key_as_sent(run: RecordedRun, policy: Policy) -> str:
    """The key that `export` gives an original."""
    masker = Masker(policy)
    sent_id = masker.text(run.run_id)
    first = {stream: list(islice(run.records.get(stream, ()), _FIRST_RECORDS_MASKED)) for stream in STREAMS}
    return first_key(run.run_id, sent_id, {stream: masker.records(stream, own) for stream, own in first.items()})


def _end_ns(run: RecordedRun) -> int:
    times = (
        time_of(fields_of(stream, record))
        for stream, records in run.records.items()
        for record in deque(records, _LAST_RECORDS_WITH_A_TIME)
    )
    return max(filter(None, times), default=EARLIEST_NS)


def _when_last_overruled(run: RecordedRun, item_id: str) -> str:
    """When the latest of the run's other verdicts was published, as far as the run in hand shows."""
    items = (fields_of(RSI, score) for score in reversed(run.late))
    return next((str(item.get(PUBLISHED)) for item in items if is_verdict(item) and item.get("item_id") != item_id), "")
