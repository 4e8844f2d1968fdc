"""Whether two records could be one record, masked under two policies."""

from skillspec_otel.model.records import body_of
from skillspec_otel.wire.json_values import Token, containers_in, with_new_texts
from skillspec_otel.wire.keys import MASK


def differ_only_by_masking(stream: str, one: bytes, other: bytes) -> bool:
    if one == other:
        return True
    try:
        (lead, tokens, frame), (other_lead, other_tokens, other_frame) = _parts(stream, one), _parts(stream, other)
    except ValueError:  # not even JSON
        return False
    if frame != other_frame or len(tokens) != len(other_tokens):  # a number leaves no trace in the frame
        return False
    return _could_be_one(lead, other_lead) and all(map(_are_alike, tokens, other_tokens, strict=True))


def _parts(stream: str, record: bytes) -> tuple[str, list[Token], bytes]:
    """Its lead; its keys, strings and numbers; and the rest, which masking never touches."""
    body = body_of(stream, record)
    tokens = [token for container in containers_in(stream, body) for token in container.tokens]
    return record[: len(record) - len(body)].decode(), tokens, with_new_texts(body, [(token, "") for token in tokens])


def _are_alike(one: Token, other: Token) -> bool:
    if one.kind == "number":
        is_maskable = one.place.known is None
        return one.text == other.text or (is_maskable and not {one.text, other.text}.isdisjoint(["0", "0.0"]))
    return _could_be_one(one.text, other.text)


def _could_be_one(one: str, other: str) -> bool:
    """A mask can stand for anything, so only what comes before the first and after the last must agree."""
    if MASK not in one and MASK not in other:
        return one == other
    shorter_start, longer_start = sorted((text.partition(MASK)[0] for text in (one, other)), key=len)
    shorter_end, longer_end = sorted((text.rpartition(MASK)[2] for text in (one, other)), key=len)
    return longer_start.startswith(shorter_start) and longer_end.endswith(shorter_end)
