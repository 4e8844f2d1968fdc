"""`doctor`'s probes: small runs that each test one thing, and what comes back of them."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress

import msgspec

from skillspec_otel.backends.send import open_sender
from skillspec_otel.backends.settings import QuerySettings, SendSettings, resource_settings
from skillspec_otel.doctor.local import Check
from skillspec_otel.export.seals import UnsentSeal
from skillspec_otel.ingest.read import read_source
from skillspec_otel.ingest.selection import PROBE_PREFIX, Selection
from skillspec_otel.ingest.source import Source
from skillspec_otel.model.errors import RejectedError
from skillspec_otel.model.records import LEDGER, Fields
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.seal import FileEnds, Marks
from skillspec_otel.model.spans import Span
from skillspec_otel.runs import trust
from skillspec_otel.system.workers import Workers
from skillspec_otel.wire import keys
from skillspec_otel.wire.encoder import Encoder
from skillspec_otel.wire.masking import resource_to_send
from skillspec_otel.wire.policy import Policy
from skillspec_otel.wire.tree import SpanTree

_SMALL_PROBES = 20
_DAY_NS = 86_400 * 10**9


def probe(settings: SendSettings, backend: QuerySettings | None, wait_s: float, workers: Workers) -> list[Check]:
    """Send runs that each test one thing, and see what comes back. They take the same route as real ones."""
    prefix, now_ns = f"{PROBE_PREFIX}{os.urandom(4).hex()}", time.time_ns()
    row = {"event": "probe"}
    probes = {f"small{n}": _spans(f"{prefix}-small{n}", [row], now_ns, span_events=False) for n in range(_SMALL_PROBES)}
    probes["event"] = _spans(f"{prefix}-event", [row], now_ns)
    probes["events"] = _spans(f"{prefix}-events", [row] * keys.MAX_EVENTS, now_ns)
    probes["string"] = _spans(
        f"{prefix}-string", [row | {"message": "x" * keys.MAX_VALUE_BYTES}], now_ns, span_events=False
    )
    probes["event-string"] = _spans(f"{prefix}-event-string", [row | {"message": "x" * keys.MAX_VALUE_BYTES}], now_ns)
    probes["large"] = _spans(f"{prefix}-large", [row | {"text": "x" * 200_000}], now_ns, span_events=False)
    old = _spans(f"{prefix}-old", [row], now_ns - 8 * _DAY_NS, span_events=False)
    with closing(open_sender(settings)) as sender:
        sender.send([sender.writer.span(span) for spans in probes.values() for span in spans])
        with suppress(RejectedError):  # it then does not come back, which says the same
            sender.send(list(map(sender.writer.span, old)))
    checks = [Check("sending", "ok", f"{settings.target.shown} accepted the probe runs {prefix}-*")]
    if not backend:
        return [*checks, Check("reading", "warning", "nothing was read back", "Add --from URL to see what arrives")]

    names = {f"{prefix}-{name}": name for name in [*probes, "old"]}
    source = Source(backend=backend, selection=Selection(run_ids=tuple(names)), wait_s=wait_s)
    counts: list[int] = []

    def has_all_arrived(runs: Iterator[RecordedRun]) -> bool:
        counts.append(len(list(runs)))
        return counts[-3:] == [len(names)] * 3  # thrice, since a run may arrive in parts

    with read_source(source, workers, is_ready=has_all_arrived) as reading:
        back = {names[run.run_id]: run for run in reading.runs()}
    if not reading.spans_seen:
        mend = (
            "Check that both addresses are of one backend and tenant, and that no sampler or filter drops these spans"
        )
        return [*checks, Check("reading", "failed", f"nothing arrived within {wait_s:g} s", mend)]
    return checks + _diagnose(back)


def _spans(run_id: str, rows: list[Fields], time_ns: int, *, span_events: bool = True) -> list[Span]:
    encoder = Encoder(run_id, Policy(), time_ns=time_ns, span_events=span_events)
    resource = resource_to_send(resource_settings(os.environ), Policy())
    tree, ends = SpanTree(encoder, resource), FileEnds({LEDGER: "\n"})
    first, *others = map(msgspec.json.encode, rows)
    spans = tree.arrange(encoder.encode({LEDGER: [first, *(b"\n" + row for row in others)]}, ends))
    seal = UnsentSeal(run_id, encoder.key, encoder.seal(ends, Marks(), closed=True), time_ns, tree.root_id, resource)
    return [*spans, seal.span(neighbours=[])]


def _diagnose(back: dict[str, RecordedRun]) -> list[Check]:
    def is_whole(name: str) -> bool:
        return name in back and trust.is_whole(back[name])

    def check(name: str, probes: list[str], fine: str, fault: str, mend: str) -> Check:
        if not any(probe in back for probe in probes):
            return Check(name, "warning", "its probe did not arrive", "Mend the sampling, and run doctor again")
        holds = all(is_whole(probe) for probe in probes if probe in back)
        return Check(name, "ok", fine) if holds else Check(name, "failed", fault, mend)

    small = [f"small{n}" for n in range(_SMALL_PROBES)]
    count = sum(name in back for name in small)
    sampling = Check("sampling", "ok", f"all {count} small runs arrived")
    if count < len(small):
        mend = "Exempt spans that have skillspec.format from sampling, as collector-config/tail-sampling.yaml does"
        sampling = Check("sampling", "failed", f"only {count} of {len(small)} small runs arrived", mend)
    has_events = is_whole("event")
    strings = ["string", "event-string"] if has_events else ["string"]
    cut_at = min((len(_row(back[name]).get("message", "")) for name in strings if name in back), default=0)
    kept = len(back["events"].records.get(LEDGER, ())) if "events" in back else 0
    checks = [
        sampling,
        check(
            "spans",
            small,
            "spans and their attributes arrive as sent",
            "small runs lose spans or attributes",
            "Look for a filter, a redaction or a limit on the way that touches skillspec.*",
        ),
        check(
            "strings",
            strings,
            "strings of 2,048 bytes arrive whole",
            f"strings are cut{f' at {cut_at:,} bytes' if cut_at else ' short'}",
            "Allow 2,048 bytes: Tempo's max_attribute_bytes, or the Collector's truncate_all",
        ),
        check(
            "span events",
            ["event", "events"],
            "128 events on a span arrive whole",
            f"only {kept} of a span's 128 events arrive" if kept else "span events are dropped",
            "Export with --profile attributes",
        ),
    ]
    if is_whole("string"):
        checks.append(
            check(
                "large spans",
                ["large"],
                "a record of 200 KB arrives whole",
                "large spans are cut or dropped",
                "Allow 128 attributes and 256 KiB a span",
            )
        )
    if is_whole("old"):
        checks.append(Check("old spans", "ok", "a run dated 8 days ago arrives"))
    elif count == len(small):  # otherwise it may only have been sampled out
        mend = "Export old runs with --restamp"
        checks.append(Check("old spans", "warning", "a run dated 8 days ago does not come back", mend))
    return checks


def _row(run: RecordedRun) -> Fields:
    return next(run.fields(LEDGER), {})
