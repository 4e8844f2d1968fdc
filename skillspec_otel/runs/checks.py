"""Whether a record is JSON that we can carry, and if not, where and why."""

import json
import re
from itertools import accumulate

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import BOM, MAX_NESTING, MAX_RECORD_BYTES, parse_json

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+(?:"|\Z)', re.DOTALL)
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")


def check_limits(text: bytes, place: str) -> None:
    if len(text) > MAX_RECORD_BYTES:
        raise InputError(place, "a record is larger than 64 MiB", "Keep bulky content in a file, and record its path")
    if text.count(b"[") + text.count(b"{") > MAX_NESTING:
        brackets = _STRING.sub(b"", text).translate(None, _NOT_BRACKETS)
        if any(depth > MAX_NESTING for depth in accumulate(1 if byte in b"[{" else -1 for byte in brackets)):
            raise InputError(place, f"JSON is nested more than {MAX_NESTING} deep", "Flatten it")


def check_encoding(start: bytes, path: str) -> None:
    if not (encoding := json.detect_encoding(start)).startswith("utf-8") and start.strip(b"\0"):
        raise InputError(path, f"it is {encoding.upper()} text, and SkillSpec's files are UTF-8", "Save it as UTF-8")


def checked_json(text: bytes, path: str, first_line: int = 1) -> object:
    try:
        return parse_json(text.removeprefix(BOM))
    except UnicodeDecodeError as error:
        line = first_line + text.count(b"\n", 0, error.start)
        raise InputError(f"{path}, line {line}", "it is not UTF-8", "Save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        place = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise InputError(place, f"it is not valid JSON ({error.msg})", "Mend it and try again") from None
