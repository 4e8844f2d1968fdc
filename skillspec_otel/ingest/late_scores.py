"""Gives a run the late scores that are its own: each once, and in the order in which they were made."""

from skillspec_otel.model.records import RSI, fields_of
from skillspec_otel.model.scores import PUBLISHED, is_verdict
from skillspec_otel.model.text import counted
from skillspec_otel.model.times import parse_time
from skillspec_otel.wire.decoder import DecodedSpan


def spans_for(run_id: str, run_keys: list[str], spans: list[DecodedSpan], *, is_only_run: bool) -> list[DecodedSpan]:
    """A score with no key is for the only run with its id, and for none of several."""
    intact = (span for span in spans if not span.damage and span.run_id == run_id and 1 in span.records)
    return [span for span in intact if span.key in run_keys or (is_only_run and not span.key)]


def notes_on_left_out(spans: list[DecodedSpan], *, is_only_run: bool) -> list[str]:
    intact = {span.checksum for span in spans if not span.damage}
    notes = []
    if altered := {span.checksum for span in spans if span.damage} - intact:
        notes.append(f"Left out {counted(len(altered), 'late score')}, altered on the way.")
    if not is_only_run and (unclear := {span.checksum for span in spans if not span.damage and not span.key}):
        notes.append(
            f"Left out {counted(len(unclear), 'late score')}: several runs have this id. "
            "Send them again with `evaluate --key`."
        )
    return notes


def merged(earlier: list[bytes], arrived: list[bytes]) -> list[bytes]:
    """Oldest first. A verdict that was published several times stands once, where it last became the latest."""
    items = {score: fields_of(RSI, score) for score in [*earlier, *arrived]}
    known_ids = {str(items[score].get("item_id")) for score in earlier}
    new = [score for score in arrived if is_verdict(items[score]) or str(items[score].get("item_id")) not in known_ids]

    def when_made(score: bytes) -> tuple[int, bytes]:
        return parse_time(items[score].get(PUBLISHED) or items[score].get("time")) or 0, score

    in_order = sorted({*earlier, *new}, key=when_made)
    verdicts: dict[str, bytes] = {}
    latest_id = None
    for score in in_order:
        item = items[score]
        if is_verdict(item) and (item_id := str(item.get("item_id"))) != latest_id:
            verdicts[item_id] = score
            latest_id = item_id if PUBLISHED in item else None  # the first release did not say when
    return [score for score in in_order if not is_verdict(items[score]) or score in verdicts.values()]
