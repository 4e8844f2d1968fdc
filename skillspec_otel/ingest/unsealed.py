"""Runs from spans that another producer made. Nothing says whether those are all there, so they are `unsealed`."""

from typing import TYPE_CHECKING

import msgspec

from skillspec_otel.conventions.stored import UnsealedSpan
from skillspec_otel.model.records import RSI, Fields, fields_of
from skillspec_otel.model.run import Origin, RecordedRun
from skillspec_otel.model.seal import Extent, FileEnds, Marks, Seal
from skillspec_otel.wire.fields import RSI_HEADER
from skillspec_otel.wire.identity import key_of

if TYPE_CHECKING:
    from skillspec_otel.conventions.boundary import Boundary

_ENDS = FileEnds({RSI: "\n"})


def assemble_unsealed(spans: list[UnsealedSpan], boundary: Boundary | None) -> list[RecordedRun]:
    """A run that its spans name may lie in several traces."""
    from skillspec_otel.conventions.stored_runs import runs_in_trace  # few imports need the conventions

    by_trace: dict[str, list[UnsealedSpan]] = {}
    for span in sorted(spans, key=lambda span: (span.origin.start_ns, -span.origin.end_ns, repr(span))):
        by_trace.setdefault(span.origin.trace_id, []).append(span)
    runs: dict[str, RecordedRun] = {}
    headers: dict[str, Fields] = {}
    lines: dict[str, dict[bytes, None]] = {}
    for trace_id, own in by_trace.items():
        for run_id, found in runs_in_trace(trace_id, own, boundary).items():
            key, resource = key_of(trace_id.encode()), own[0].origin.resource
            run = runs.setdefault(run_id, RecordedRun(run_id=run_id, key=key, resource=resource, trace_id=trace_id))
            run.origin = run.origin or Origin()
            for span in found.spans:
                run.origin.add_span(span.origin)
            headers[run_id] = found.header | headers.get(run_id, {})
            encoded = (b"\n" + msgspec.json.encode({"trace_id": run_id} | item) for item in found.items)
            lines.setdefault(run_id, {}).update(dict.fromkeys(encoded))
    for run_id, run in runs.items():
        _set_records(run, [_header_line(run_id, headers[run_id]), *lines[run_id]])
    return list(runs.values())


def scores_for(run: RecordedRun, spans: list[UnsealedSpan], boundary: Boundary, *, is_only_run: bool) -> list[bytes]:
    """Of the scores in a trace that a Recorder recorded, those that are about this run and not yet in it."""
    from skillspec_otel.conventions.stored_runs import score_items

    items = list(run.fields(RSI))
    item_ids = {item.get("item_id") for item in items}
    span_ids = item_ids | {item.get("parent_id") for item in items}
    own = [span for span in spans if is_only_run or span.parent_span_id in span_ids]
    new = (item for span in own for item in score_items(span, boundary) if item["item_id"] not in item_ids)
    return [msgspec.json.encode({"trace_id": run.run_id} | item) for item in new]


def keep_earlier_items(run: RecordedRun, earlier: RecordedRun) -> None:
    """What was imported before stays as it is, and the items that are new follow it."""
    kept = list(earlier.records.get(RSI, ()))
    known = {fields_of(RSI, record).get("item_id") for record in kept}
    _, *items = run.records[RSI]
    _set_records(run, kept + [item for item in items if fields_of(RSI, item)["item_id"] not in known])


def _header_line(run_id: str, fields: Fields) -> bytes:
    in_usual_order = {name: fields[name] for name in RSI_HEADER if name in fields}
    return msgspec.json.encode({"trace_id": run_id} | in_usual_order | fields)


def _set_records(run: RecordedRun, records: list[bytes]) -> None:
    """The seal proves nothing of what was sent, but shows any later change to the file."""
    run.records, run.tails = {RSI: records}, dict(_ENDS.tails)
    run.extent, run.marks = Extent(len(records), _ENDS.trailing), Marks(unsealed=True)
    run.seal = Seal(run.stream_seals(), True, run.extent, run.marks)
