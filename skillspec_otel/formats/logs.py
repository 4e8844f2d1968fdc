"""OTLP JSON in a program's log, where each line has something before it: a container's name, a time or a level."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import partial

from skillspec_otel.formats.large_json import MAX_VALUE_BYTES
from skillspec_otel.formats.otlp_json import USUAL_START
from skillspec_otel.formats.recognising import LOOKS_FOR_A_SIGN_BYTES, mentions_runs
from skillspec_otel.system.files import read_start
from skillspec_otel.system.scratch import Scratch

# A request, or one resource's part of it, which Java's exporter logs. In a log of JSON records, its quotes are escaped.
_OTLP_START = re.compile(
    rb'\{ ?(\\{0,3})"resource(?:_?(?:[Ss]pans|[Ll]ogs|[Mm]etrics)\1" ?:|\1" ?: ?\{ ?\1"attributes)'
)
_TEXT_AND_NOT_JSON = re.compile(rb"\s*(?:\[\s*[^\s{\[]|[^\s\0{}\[\]\",])")
_LONGEST_SUFFIX = 256
# Container runtimes cut a long line into several records. Kubernetes marks all but the last with P.
_KUBERNETES_RECORD = re.compile(rb"\d\S+ std(?:out|err) (?:(?P<is_partial>P)|F) ")
_MESSAGE_MEMBERS = ("log", "message", "msg", "body", "textPayload")


def without_log_text(path: str, scratch: Scratch) -> tuple[str, int]:
    """The path itself or, if the file is a log, that of a copy with only its OTLP, on the same lines as before.

    Also how many lines of other text were left out.
    """
    if not _is_log(path):
        return path, 0
    left_out = 0
    with open(path, "rb") as log, scratch.new_file() as copy:
        for message in _messages(iter(partial(log.readline, MAX_VALUE_BYTES), b"")):
            otlp = _otlp_in(_message_in(message))  # a container's record can hold a logger's own
            left_out += bool(message.strip() and not otlp)
            copy.write(otlp + b"\n")
        return copy.name, left_out


def _is_log(path: str) -> bool:
    if read_start(path, len(USUAL_START)) == USUAL_START:
        return False
    for size in LOOKS_FOR_A_SIGN_BYTES:
        text = read_start(path, size)
        if found := _OTLP_START.search(text):
            line_start, is_escaped = text.rfind(b"\n", 0, found.start()) + 1, bool(found[1])
            if not is_escaped:  # the line's start tells, and the line may be one huge document
                return bool(_TEXT_AND_NOT_JSON.match(text, line_start))
            with open(path, "rb") as file:
                file.seek(line_start)
                line = file.readline(MAX_VALUE_BYTES)
            return _message_in(line) != line
    return False


def _messages(lines: Iterable[bytes]) -> Iterator[bytes]:
    """One for each line. A message that was cut into several comes whole, at the last of them."""
    pieces = []
    for line in lines:
        if record := _KUBERNETES_RECORD.match(line):
            piece, is_partial = line[record.end() :].rstrip(b"\r\n"), bool(record["is_partial"])
        else:
            piece = _message_in(line)
            is_partial = line.startswith(b'{"log":') and piece != line and not piece.endswith(b"\n")  # Docker's
        pieces.append(piece)
        yield b"" if is_partial else b"".join(pieces)
        pieces = pieces if is_partial else []
    if pieces:
        yield b"".join(pieces)


def _message_in(line: bytes) -> bytes:
    """The message of a log record in JSON, which may stand behind a prefix; or else the line itself."""
    start = line.find(b"{")
    is_request = line.startswith(USUAL_START, start)
    try:
        record = json.loads(line[start:]) if start >= 0 and not is_request else {}
    except ValueError, RecursionError:
        return line
    message = next((record[name] for name in _MESSAGE_MEMBERS if isinstance(record.get(name), str)), None)
    return line if message is None else message.encode(errors="replace")


def _otlp_in(message: bytes) -> bytes:
    found = _OTLP_START.search(message)
    before = message[: found.start()] if found else message
    if b"\0" in before or (b'":' in before and mentions_runs(before)):  # damaged spans, which must be reported
        return message.strip()
    if not found:
        end = message[message.rfind(b"{") :].rstrip()
        return end if len(end) > 1 and USUAL_START.startswith(end) else b""  # a request that is cut short
    otlp, brace, suffix = message[found.start() :].rstrip().rpartition(b"}")
    is_loggers = bool(brace) and len(suffix) <= _LONGEST_SUFFIX and b'"' not in suffix
    return otlp + brace + (b"" if is_loggers else suffix)
