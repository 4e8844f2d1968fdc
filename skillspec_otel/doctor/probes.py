"""`doctor`: what is configured, and what a path through a backend does to a run."""

from __future__ import annotations

import os
import subprocess
import time
from contextlib import closing, suppress
from typing import Literal

import msgspec

from skillspec_otel.backends.send import open_sender
from skillspec_otel.backends.settings import SendSettings, Target, resource_settings
from skillspec_otel.export.exporter import resource_to_send
from skillspec_otel.ingest.read import Source, gathered, runs_of
from skillspec_otel.ingest.selection import PROBE_PREFIX, Selection
from skillspec_otel.model.errors import RejectedError
from skillspec_otel.model.records import LEDGER, Fields
from skillspec_otel.model.run import Ending, Marks, Run
from skillspec_otel.model.spans import Span
from skillspec_otel.runs.skillspec import INSTALL, find_skillspec
from skillspec_otel.system.workers import Workers
from skillspec_otel.wire import keys
from skillspec_otel.wire.encoder import Encoder
from skillspec_otel.wire.masking import Policy
from skillspec_otel.wire.tree import Tree

_SMALL_PROBES = 20
_DAY_NS = 86_400 * 10**9


class Check(msgspec.Struct):
    name: str
    status: Literal["ok", "warning", "failed"]
    found: str
    mend: str = ""


def configuration(settings: SendSettings) -> dict[str, str]:
    target = settings.target
    resource = resource_to_send(resource_settings(os.environ), Policy())
    shown = {
        "endpoint": target.shown,
        "protocol": settings.protocol,
        "compression": settings.compression,
        "timeout": f"{target.timeout_s:g} s",
        "headers": ", ".join(f"{name}=[MASKED]" for name, _ in target.headers),
        "CA": target.ca_file,
        "client certificate": target.client_certificate_file,
        "resource": ", ".join(f"{key}={value}" for key, value in resource.items()),
    }
    return {name: value for name, value in shown.items() if value}


def local_checks() -> list[Check]:
    if program := find_skillspec():
        version = subprocess.run([program, "--version"], capture_output=True, text=True, errors="replace", check=False)
        checks = [Check("aligner", "ok", f"{version.stdout.strip()} at {program}")]
    else:
        checks = [
            Check("aligner", "warning", "skillspec was not found; only `align` and `run.decide` need it", INSTALL)
        ]
    for name, value in sorted(os.environ.items()):
        least = keys.MAX_STRING_BYTES if "LENGTH" in name else keys.MAX_EVENTS
        is_limit = name.startswith(("OTEL_ATTRIBUTE", "OTEL_SPAN_ATTRIBUTE", "OTEL_SPAN_EVENT", "OTEL_EVENT"))
        if is_limit and name.endswith("_LIMIT") and value.isdigit() and int(value) < least:
            found = f"{name}={value} cuts what a Recorder sends through the host's tracer"
            checks.append(Check("SDK limits", "warning", found, f"Raise it to {least}"))
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        checks.append(Check("SDK", "warning", "OTEL_SDK_DISABLED is set, so a Recorder sends nothing", "Unset it"))
    return checks


def probe(settings: SendSettings, backend: Target | None, wait_s: float, workers: Workers) -> list[Check]:
    """Send runs that each test one thing, and see what comes back. They take the same route as real ones."""
    prefix, now_ns = f"{PROBE_PREFIX}{os.urandom(4).hex()}", time.time_ns()
    row = {"event": "probe"}
    probes = {f"small{n}": _spans(f"{prefix}-small{n}", [row], now_ns, span_events=False) for n in range(_SMALL_PROBES)}
    probes["event"] = _spans(f"{prefix}-event", [row], now_ns)
    probes["events"] = _spans(f"{prefix}-events", [row] * keys.MAX_EVENTS, now_ns)
    probes["string"] = _spans(
        f"{prefix}-string", [row | {"message": "x" * keys.MAX_STRING_BYTES}], now_ns, span_events=False
    )
    probes["event-string"] = _spans(f"{prefix}-event-string", [row | {"message": "x" * keys.MAX_STRING_BYTES}], now_ns)
    probes["large"] = _spans(f"{prefix}-large", [row | {"text": "x" * 200_000}], now_ns, span_events=False)
    old = _spans(f"{prefix}-old", [row], now_ns - 8 * _DAY_NS, span_events=False)
    with closing(open_sender(settings)) as sender:
        sender.send([span for spans in probes.values() for span in spans])
        with suppress(RejectedError):  # it then does not come back, which says the same
            sender.send(old)
    checks = [Check("sending", "ok", f"{settings.target.shown} accepted the probe runs {prefix}-*")]
    if not backend:
        return [*checks, Check("reading", "warning", "nothing was read back", "Add --from URL to see what arrives")]

    names = {f"{prefix}-{name}": name for name in [*probes, "old"]}
    source = Source(backend=backend, selection=Selection(run_ids=tuple(names)), wait_s=wait_s)
    counts: list[int] = []

    def has_all_arrived(runs: list[Run]) -> bool:
        counts.append(len(runs))
        return counts[-3:] == [len(names)] * 3  # thrice, since a run may arrive in parts

    with gathered(source, workers, has_all_arrived) as spool:
        arrived = [run for bundle in spool.bundles() for run in runs_of(bundle, source.selection)]
        seen = spool.seen
    back = {names[run.run_id]: run for run in arrived if run.run_id in names}
    if not seen:
        mend = (
            "Check that both addresses are of one backend and tenant, and that no sampler or filter drops these spans"
        )
        return [*checks, Check("reading", "failed", f"nothing arrived within {wait_s:g} s", mend)]
    return checks + _diagnose(back)


def _spans(run_id: str, rows: list[Fields], time_ns: int, *, span_events: bool = True) -> list[Span]:
    encoder = Encoder(run_id, Policy(), time_ns=time_ns, span_events=span_events)
    resource = resource_to_send(resource_settings(os.environ), Policy())
    tree, ending = Tree(encoder, resource), Ending({LEDGER: "\n"})
    records = [b"\n" * (index > 0) + msgspec.json.encode(row) for index, row in enumerate(rows)]
    return [*tree.arrange(encoder.encode({LEDGER: records}, ending)), tree.seal(encoder.seal(ending, Marks()))]


def _diagnose(back: dict[str, Run]) -> list[Check]:
    def is_whole(name: str) -> bool:
        return name in back and back[name].status == "complete"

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
    if is_whole("old") or count < len(small):
        return checks + [Check("old spans", "ok", "a run dated 8 days ago arrives")] * is_whole("old")
    return [
        *checks,
        Check("old spans", "warning", "a run dated 8 days ago does not come back", "Export old runs with --restamp"),
    ]


def _row(run: Run) -> Fields:
    return next(iter(run.fields(LEDGER)), {})
