"""A run's ledger for people, a row to a line."""

from collections.abc import Iterator
from itertools import groupby

from skillspec_otel.model.faults import FORBIDS_BY_EVENT, PROOFS, faults_in, has_failed
from skillspec_otel.model.records import LEDGER, Fields
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.times import format_time, time_of
from skillspec_otel.report.layout import shortened
from skillspec_otel.report.lines import Line, Tone, as_object, whole

_LONGEST_HARMLESS_ROW = 300
_TOKENS = {
    "total_tokens": "tokens",
    "input_tokens": "tokens in",
    "output_tokens": "tokens out",
    "agent_visible_tokens": "tokens, estimated",
}


def timeline(run: RecordedRun) -> Iterator[Line]:
    """Only rows that read the same share a line, and bad ones only if they are of the same second too."""
    for _, alike in groupby(_lines(run), key=lambda line: (line.text, line.tone, line.tone == "bad" and line.time)):
        line, repeats = _first_and_rest(alike)
        line.text += f" ({repeats + 1:,} times)" if repeats else ""
        yield line


def _first_and_rest(lines: Iterator[Line]) -> tuple[Line, int]:
    return next(lines), sum(1 for _ in lines)


def _lines(run: RecordedRun) -> Iterator[Line]:
    faulty = {fault.position for fault in faults_in(run, has_ended=True)}
    first_ns = time_of(run.first_event())
    first_day, phase = format_time(first_ns)[:10] if first_ns else None, None
    for position, row in enumerate(run.fields(LEDGER), 1):
        if row.get("phase") != phase and (phase := row.get("phase")):
            yield Line(0, whole(f"phase {phase}"))
        day, _, clock = format_time(time_ns)[:19].partition("T") if (time_ns := time_of(row)) else ("", "", "")
        first_day = first_day or day
        tone = "bad" if position in faulty else _tone_of(row)
        text = _text_of(row) + (" (a later row has the last word)" if tone == "warning" and has_failed(row) else "")
        text = text if tone in ("bad", "warning") else shortened(text, _LONGEST_HARMLESS_ROW)
        yield Line(1 if phase else 0, whole(text), tone, clock if day == first_day else f"{day} {clock}".strip())


def _tone_of(row: Fields) -> Tone:
    """Of one that is no fault. A search may still break a forbid that the decision did not record."""
    event = str(row.get("event"))
    if has_failed(row) or event in FORBIDS_BY_EVENT:
        return "warning"
    return "good" if event in PROOFS or event == "requirement_satisfied" else "dim"


def _text_of(row: Fields) -> str:
    name = row.get("requirement") or row.get("id") or row.get("obligation_id")
    status = row.get("status") not in (None, "pass") and f"[{row['status']}]"
    head = " ".join(str(word) for word in (row.get("event") or "a row with no event", name, status) if word)
    evidence = as_object(row.get("evidence"))
    details = [
        *(row.get(field) for field in ("command", "tool", "message")),
        row.get("exit_code") and f"exit code {row['exit_code']}",
        " ".join(str(evidence[field]) for field in ("kind", "ref") if field in evidence),
        *(f"{row[field]:,} {words}" for field, words in _TOKENS.items() if type(row.get(field)) is int),
    ]
    said = "; ".join(str(detail) for detail in details if detail)
    return f"{head}: {said}" if said else head
