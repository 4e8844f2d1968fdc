"""Finds the calls that repeat an earlier one. Arguments that are unknown are never the same."""

import re
from functools import lru_cache

import msgspec

from skillspec_otel.rsi.trace import CALLS, WORK, Item
from skillspec_otel.wire.keys import MASK

_NO_ARGUMENTS = frozenset(["result", "results", "output", "response", "status", "ok", "success", "error", "exit_code"])
_EDITING_WORDS = frozenset(["edit", "editor", "write", "patch", "replace"])
_MASK = MASK.encode()
_members_of = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def repeats_among(items: list[Item]) -> list[Item] | None:
    """None if that cannot be told. Trying a call again after it failed, or after an edit, is no repeat."""
    calls = [item for item in items if item.kind in WORK]
    return _known_repeats(calls) or (None if _may_hide_repeats(calls) else [])


def _known_repeats(calls: list[Item]) -> list[Item]:
    repeats = []
    latest: dict[object, int] = {}  # the latest call with some arguments: by its data, and by the first one's id
    last_edit = -1
    for index, call in enumerate(calls):
        first_id = str(call.same_arguments_as or call.item_id)
        earlier = latest.get(first_id) if call.same_arguments_as else None
        latest[first_id] = index
        if call.data:
            same_data = (call.subject_id, bytes(call.data))
            if same_data in latest and _holds_arguments(same_data[1]):
                earlier = latest[same_data]
            latest[same_data] = index
        if earlier is None:
            is_repeat = bool(call.same_arguments_as) and last_edit < 0  # the call that it names is not here
        else:
            is_repeat = not calls[earlier].error_type and earlier >= last_edit
        if is_repeat:
            repeats.append(call)
        elif call.kind in CALLS and not call.error_type and _is_an_editing_tool(call.subject_id):
            last_edit = index
    return repeats


@lru_cache(maxsize=1024)
def _is_an_editing_tool(name: str | None) -> bool:
    """Such as `MultiEdit`, `apply_patch` or `write_file`. An agent's list of things to do is no part of the work."""
    words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name or "")}
    return not words.isdisjoint(_EDITING_WORDS) and words.isdisjoint(("todo", "todos"))


def _may_hide_repeats(calls: list[Item]) -> bool:
    called = set()
    for call in calls:
        if (tool := call.subject_id) in called and call.kind in CALLS and not _has_known_arguments(call):
            return True
        called.add(tool)
    return False


def _has_known_arguments(call: Item) -> bool:
    return bool(call.arguments_seen or call.tool_class) or _holds_arguments(bytes(call.data))


def _holds_arguments(data: bytes) -> bool:
    """Two calls can be masked alike, or have the same result, and yet differ."""
    if not data or _MASK in data:
        return False
    try:
        return not _NO_ARGUMENTS.issuperset(_members_of(data))
    except msgspec.ValidationError:
        return data not in (b"null", b"true", b"false", b'""', b"[]")
