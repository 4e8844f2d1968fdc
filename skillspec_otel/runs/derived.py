"""`trace.jsonl` and `summary.json`, as SkillSpec's `compact` derives them from the event files."""

import json
import re
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from math import isfinite
from typing import Any

import msgspec
from msgspec import UNSET

from skillspec_otel.model.records import BOM, DECISION_KINDS
from skillspec_otel.runs.names import SUMMARY, TRACE


class _Envelope(msgspec.Struct, omit_defaults=True, gc=False):
    """SkillSpec keeps these fields, in this order, and drops any other."""

    schema: Any = UNSET
    run_id: Any = UNSET
    seq: Any = UNSET
    timestamp_unix_ms: Any = UNSET
    skill_id: Any = UNSET
    spec_schema: Any = UNSET
    spec_fingerprint: Any = None
    input_sha256: Any = None
    event: Any = UNSET
    event_name: Any = UNSET
    data: Any = UNSET


def _serde_float(text: str) -> msgspec.Raw:
    """A number as serde_json respells a double."""
    number = float(text)
    if not isfinite(number):
        return msgspec.Raw(b"null")
    if not number or 1e-5 <= abs(number) < 1e16:
        spelled = format(Decimal(repr(number)), "f")
    else:
        spelled = re.sub(r"e([+-])0", r"e\1", repr(number))
    return msgspec.Raw(spelled.encode())


def _serde_int(text: str) -> int | msgspec.Raw:
    return int(text) if len(text) <= 20 and text != "-0" and -(2**63) <= int(text) < 2**64 else _serde_float(text)


_decode = msgspec.json.Decoder(_Envelope, float_hook=_serde_float).decode
_encode = msgspec.json.Encoder(order="deterministic").encode  # sorts the keys of `data`, and not the envelope's
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)


def _envelope(content: bytes) -> _Envelope:
    # serde_json reads -0, and integers too long for 64 bits, as doubles. Only the slower parser shows us those.
    data = content[max(content.find(b'"data"'), 0) :]
    if b"-0" not in data and b"0" * 19 not in data.translate(_DIGITS_AS_ZERO):
        with suppress(ValueError):
            return _decode(content)
    text = content.removeprefix(BOM).decode()
    fields = json.loads(text, parse_float=_serde_float, parse_int=_serde_int, parse_constant=_serde_float)
    return _Envelope(**{name: fields[name] for name in _Envelope.__struct_fields__ if name in fields})


def derived_files(event_files: list[bytes]) -> dict[str, bytes]:
    """The two files by name; neither if there are no events, or SkillSpec itself could not read them."""
    if not event_files:
        return {}
    try:
        envelopes = [_envelope(content) for content in event_files]
        counts = Counter(envelope.event for envelope in envelopes)
        summary = {
            "schema": "skillspec.trace/v0",
            "run_id": envelopes[0].run_id,
            "skill_id": envelopes[0].skill_id,
            "spec_fingerprint": next((e.spec_fingerprint for e in envelopes if e.spec_fingerprint is not None), UNSET),
            "input_sha256": next((e.input_sha256 for e in envelopes if e.input_sha256 is not None), UNSET),
            "event_count": len(envelopes),
            "events": {kind: counts[kind] for kind in DECISION_KINDS if kind in counts},
        }
        summary_text = msgspec.json.encode({name: value for name, value in summary.items() if value is not UNSET})
        trace_text = b"".join(_encode(envelope) + b"\n" for envelope in envelopes)
        return {TRACE: trace_text, SUMMARY: msgspec.json.format(summary_text)}
    except ValueError, TypeError, RecursionError:
        return {}
