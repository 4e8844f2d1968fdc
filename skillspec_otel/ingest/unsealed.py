"""Runs from spans that another producer made. Nothing says whether those are all there, so they are `unsealed`."""

from __future__ import annotations

import msgspec

from skillspec_otel.conventions.stored import APPLIED_AFTERWARDS, UnsealedSpan
from skillspec_otel.model.records import RSI, Fields, fields_of
from skillspec_otel.model.run import Origin, RecordedRun
from skillspec_otel.model.seal import Extent, FileEnds, Marks, Seal
from skillspec_otel.wire.fields import RSI_HEADER
from skillspec_otel.wire.identity import key_of

_ENDS = FileEnds({RSI: "\n"})


def assemble_unsealed(spans: list[UnsealedSpan]) -> list[RecordedRun]:
    by_trace: dict[str, list[UnsealedSpan]] = {}
    for span in sorted(spans, key=lambda span: (span.origin.start_ns, -span.origin.end_ns, repr(span))):
        by_trace.setdefault(span.origin.trace_id, []).append(span)
    return [run for trace_id, own in by_trace.items() for run in _runs_in_trace(trace_id, own)]


def keep_earlier_items(run: RecordedRun, earlier: RecordedRun) -> None:
    """What was imported before stays as it is, and the items that are new follow it."""
    kept = list(earlier.records.get(RSI, ()))
    known = {fields_of(RSI, record).get("item_id") for record in kept}
    _, *items = run.records[RSI]
    _set_records(run, kept + [item for item in items if fields_of(RSI, item)["item_id"] not in known])


def _runs_in_trace(trace_id: str, spans: list[UnsealedSpan]) -> list[RecordedRun]:
    """One for each run id that the spans give, or else one named after the trace."""
    named = {span.run_id for span in spans} - {""}
    default_id = named.pop() if len(named) == 1 else trace_id
    item_ids = {span.span_id: span.item_id for span in spans}
    origin = Origin()
    headers: dict[str, Fields] = {}
    lines: dict[str, list[bytes]] = {}
    for span in spans:
        origin.add_span(span.origin)
        run_id = span.run_id or default_id
        headers[run_id] = span.header | headers.get(run_id, {})
        # These come first in each line, though the item itself gives its id.
        first_fields: Fields = {"trace_id": run_id, "item_id": None}
        if parent_id := item_ids.get(span.parent_span_id, span.parent_span_id):
            first_fields["parent_id"] = parent_id
        for item in span.items:
            lines.setdefault(run_id, []).append(b"\n" + msgspec.json.encode(first_fields | item))
    runs = []
    for run_id, items in lines.items():
        key, resource = key_of(trace_id.encode()), spans[0].origin.resource
        run = RecordedRun(run_id=run_id, key=key, resource=resource, trace_id=trace_id, origin=origin)
        _set_records(run, [_header_line(run_id, headers[run_id]), *dict.fromkeys(items)])
        runs.append(run)
    return runs


def _header_line(run_id: str, fields: Fields) -> bytes:
    if boundary_id := fields.get(APPLIED_AFTERWARDS):
        fields = {"scope_boundary": boundary_id} | fields
    in_usual_order = {name: fields[name] for name in RSI_HEADER if name in fields}
    return msgspec.json.encode({"trace_id": run_id} | in_usual_order | fields)


def _set_records(run: RecordedRun, records: list[bytes]) -> None:
    """The seal proves nothing of what was sent, but shows any later change to the file."""
    run.records, run.tails = {RSI: records}, dict(_ENDS.tails)
    run.extent, run.marks = Extent(len(records), _ENDS.trailing), Marks(unsealed=True)
    run.seal = Seal(run.stream_seals(), True, run.extent, run.marks)
