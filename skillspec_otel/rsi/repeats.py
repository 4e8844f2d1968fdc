"""Finds the calls that repeat an earlier one. Arguments that are unknown are never the same."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, pairwise

import msgspec

from skillspec_otel.rsi.trace import CALLS, WORK, Item
from skillspec_otel.wire.keys import MASK

_NO_ARGUMENTS = frozenset(["result", "results", "output", "response", "status", "ok", "success", "error", "exit_code"])
# Words in a tool's name.
_EDITING = frozenset(["edit", "editor", "write", "patch", "replace"])
_CHANGING = frozenset(["append", "apply", "create", "delete", "insert", "modify", "move", "remove", "save", "update"])
_FILES = frozenset(["code", "diff", "file", "files", "text"])
_NOT_THE_WORK = frozenset(["log", "todo", "todos"])
_MASK = MASK.encode()
_members_of = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def repeats_among(items: list[Item]) -> list[Item] | None:
    """None if that cannot be told. Trying a call again after it failed, or after an edit, is no repeat."""
    calls = [item for item in items if item.kind in WORK]
    stretches = list(_between_edits(calls))
    repeats: list[Item] = []
    ids_before_edit: set[str] = set()
    for before, stretch in pairwise([[], *stretches]):
        ids_before_edit.update(str(call.item_id) for call in before)
        repeats += _known_repeats(stretch, ids_before_edit)
    return repeats or (None if any(map(_may_hide_repeats, stretches)) else [])


def _between_edits(calls: list[Item]) -> Iterator[list[Item]]:
    """The edits themselves are left out. Their data is often only a path, so two that look alike need not be."""
    return (list(stretch) for is_edit, stretch in groupby(calls, _is_an_edit) if not is_edit)


def _is_an_edit(call: Item) -> bool:
    return call.kind in CALLS and not call.error_type and _is_an_editing_tool(call.subject_id)


@lru_cache(maxsize=1024)
def _is_an_editing_tool(name: str | None) -> bool:
    """Such as `MultiEdit`, `apply_patch` or `create_file`. Writing a log or a to-do list changes none of the work."""
    words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name or "")}
    return bool(words & _EDITING or (words & _CHANGING and words & _FILES)) and not words & _NOT_THE_WORK


def _known_repeats(calls: list[Item], ids_before_edit: set[str]) -> list[Item]:
    repeats = []
    latest: dict[object, Item] = {}  # the latest call with some arguments: by its data, and by the first one's id
    for call in calls:
        first_id = str(call.same_arguments_as or call.item_id)
        earlier = latest.get(first_id) if call.same_arguments_as else None
        latest[first_id] = call
        if call.data:
            same_data = (call.subject_id, bytes(call.data))
            if same_data in latest and _holds_arguments(same_data[1]):
                earlier = latest[same_data]
            latest[same_data] = call
        names_one_not_yet_seen = call.same_arguments_as and not earlier and first_id not in ids_before_edit
        if (earlier and not earlier.error_type) or names_one_not_yet_seen:
            repeats.append(call)
    return repeats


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
