"""A seal as attributes, and back. A seal of format 1 is one that has none of the later attributes."""

import json
from itertools import count, takewhile

from skillspec_otel.model.records import STREAMS
from skillspec_otel.model.seal import MASKED_LATE_SCORE, Claim, Extent, LastWrite, Marks, Seal, StreamSeal
from skillspec_otel.model.spans import Attributes
from skillspec_otel.wire.keys import MASK, SEAL

_FLAGS = ("rewritten", "unsealed")
_NEIGHBOUR = f"{SEAL}neighbour."
_NOTHING = "-"


def seal_attributes(seal: Seal) -> Attributes:
    fields: Attributes = {"state": ("unfinished" if seal.unfinished else "closed") if seal.closed else "open"}
    for stream, sealed in seal.streams.items():
        fields[f"{stream}.count"] = sealed.count
        fields[f"{stream}.sha256"] = sealed.sha256
        if sealed.tail:
            fields[f"{stream}.tail"] = json.dumps(sealed.tail)  # quoted, so that it shows and nobody trims it
    left_out_if_empty = {
        "masked": " ".join(sorted(seal.marks.masked)),
        "withheld": " ".join(sorted(seal.marks.withheld)),
        "rules": " ".join(sorted(seal.marks.rules)),
        "flags": " ".join(flag for flag in _FLAGS if getattr(seal.marks, flag)),
        "policy": seal.policy,
        "task": "replayable" if seal.replayable else "",
        "last_write": _last_write_text(seal.last_write) if seal.last_write else "",
        "unreadable": seal.unreadable,
    }
    fields |= {name: text for name, text in left_out_if_empty.items() if text}
    attributes = {SEAL + name: value for name, value in fields.items()}
    for number, claim in enumerate(seal.neighbours):
        attributes[f"{_NEIGHBOUR}{number}"] = _claim_text(claim)
    return attributes


def seal_texts(attributes: Attributes) -> list[bytes]:
    """What a seal span's checksum covers, given its `seal_attributes`."""
    return [f"{name}={value}".encode() for name, value in sorted(attributes.items())]


def read_seal(attributes: Attributes, extent: Extent) -> Seal:
    """Raises LookupError, ValueError, TypeError or OverflowError on damaged attributes."""

    def text(name: str) -> str:
        return str(attributes.get(SEAL + name, ""))

    streams = {
        stream: StreamSeal(
            int(attributes[f"{SEAL}{stream}.count"]),
            text(f"{stream}.sha256"),
            str(json.loads(text(f"{stream}.tail") or '""')),
        )
        for stream in STREAMS
        if f"{SEAL}{stream}.count" in attributes
    }
    masked, withheld, rules, flags = (
        frozenset(text(name).split()) for name in ("masked", "withheld", "rules", "flags")
    )
    neighbours = takewhile(attributes.__contains__, (f"{_NEIGHBOUR}{number}" for number in count()))
    state = attributes[SEAL + "state"]
    return Seal(
        streams,
        closed=state in ("closed", "unfinished"),
        extent=extent,
        marks=Marks(masked, withheld, unsealed="unsealed" in flags, rewritten="rewritten" in flags, rules=rules),
        unfinished=state == "unfinished",
        policy=text("policy"),
        replayable=text("task") == "replayable",
        last_write=_read_last_write(text("last_write") or _NOTHING),
        unreadable=text("unreadable"),
        neighbours=tuple(_read_claim(str(attributes[name])) for name in neighbours),
    )


def marks_of_late_scores(scores: list[bytes]) -> Marks:
    """A score that was sent after its run had no seal to put a mark in. Its own text says that it was masked."""
    return MASKED_LATE_SCORE if any(MASK.encode() in score for score in scores) else Marks()


def _last_write_text(last_write: LastWrite) -> str:
    return f"{last_write.time_ms}/{last_write.size}"


def _read_last_write(text: str) -> LastWrite | None:
    return None if text == _NOTHING else LastWrite(*map(int, text.split("/")))


def _claim_text(claim: Claim) -> str:
    """The id comes last, since it may hold spaces."""
    unreadable = _last_write_text(claim.unreadable_at) if claim.unreadable_at else _NOTHING
    key = claim.key.replace(" ", "_") or _NOTHING
    return f"{key} {claim.extent.records} {claim.extent.trailing} {claim.time_ms} {unreadable} {claim.run_id}"


def _read_claim(text: str) -> Claim:
    key, records, trailing, time_ms, unreadable, run_id = text.split(" ", 5)
    extent = Extent(int(records), int(trailing))
    return Claim(run_id, "" if key == _NOTHING else key, extent, int(time_ms), _read_last_write(unreadable))
