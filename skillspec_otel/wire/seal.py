"""A seal as attributes, and back."""

from __future__ import annotations

import json

from skillspec_otel.model.records import STREAMS
from skillspec_otel.model.seal import MASKED_LATE_SCORE, Extent, Marks, Seal, StreamSeal
from skillspec_otel.model.spans import Attributes
from skillspec_otel.wire.keys import MASK, SEAL

_FLAGS = ("rewritten", "unsealed")


def seal_attributes(seal: Seal) -> Attributes:
    fields: Attributes = {"state": "closed" if seal.closed else "open"}
    for stream, sealed in seal.streams.items():
        fields[f"{stream}.count"] = sealed.count
        fields[f"{stream}.sha256"] = sealed.sha256
        if sealed.tail:
            fields[f"{stream}.tail"] = json.dumps(sealed.tail)  # quoted, so that it shows and nobody trims it
    flags = [flag for flag in _FLAGS if getattr(seal.marks, flag)]
    for name, words in ("masked", seal.marks.masked), ("withheld", seal.marks.withheld), ("flags", flags):
        if words:
            fields[name] = " ".join(sorted(words))
    return {SEAL + name: value for name, value in fields.items()}


def seal_texts(attributes: Attributes) -> list[bytes]:
    """What a seal span's checksum covers, given its `seal_attributes`."""
    return [f"{name}={value}".encode() for name, value in sorted(attributes.items())]


def read_seal(attributes: Attributes, extent: Extent) -> Seal:
    """Raises LookupError, ValueError, TypeError or OverflowError on damaged attributes."""
    streams = {
        stream: StreamSeal(
            int(attributes[f"{SEAL}{stream}.count"]),
            str(attributes[f"{SEAL}{stream}.sha256"]),
            str(json.loads(attributes.get(f"{SEAL}{stream}.tail", '""'))),
        )
        for stream in STREAMS
        if f"{SEAL}{stream}.count" in attributes
    }
    masked, withheld, flags = (
        frozenset(str(attributes.get(SEAL + name, "")).split()) for name in ("masked", "withheld", "flags")
    )
    marks = Marks(masked, withheld, unsealed="unsealed" in flags, rewritten="rewritten" in flags)
    return Seal(streams, attributes[SEAL + "state"] == "closed", extent, marks)


def marks_of_late_scores(scores: list[bytes]) -> Marks:
    """A score that was sent after its run had no seal to put a mark in. Its own text says that it was masked."""
    return MASKED_LATE_SCORE if any(MASK.encode() in score for score in scores) else Marks()
