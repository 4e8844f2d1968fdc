"""Masks records before they are sealed. It edits a record's text in place, so every other byte stays as it was."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from hashlib import sha256
from typing import Any, Literal, NamedTuple

import re2
from msgspec import Struct

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import DECISION, RSI, body_of, fields_of
from skillspec_otel.model.seal import Marks
from skillspec_otel.model.spans import DEFAULT_SERVICE, Attributes
from skillspec_otel.wire.credentials import find_credentials, is_credential_name, is_placeholder, may_hold_credential
from skillspec_otel.wire.fields import COMMAND, TABLES, TASK_HASH, Field, Table
from skillspec_otel.wire.keys import MASK, MAX_STRING_BYTES
from skillspec_otel.wire.replayable import masking_spares_the_verdict
from skillspec_otel.wire.values import clip

Content = Literal["full", "none"]

_TOKEN = re.compile(rb'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[{}\[\]]|(-?\d[\d.eE+-]*+)')
_HEADER_NAME = re.compile(r"(authorization|cookie)\Z", re.IGNORECASE)
_CREDENTIAL_RULES_VERSION = 1  # raise it whenever the same text can come out masked otherwise
_MOST_RESOURCE_ATTRIBUTES = 128
_SHORTEST_NUMERIC_TOKEN = 6  # below this, a number named `token` is a count or an index


class Policy(Struct, frozen=True, omit_defaults=True):
    """What to mask besides credentials."""

    content: Content = "full"
    patterns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.content not in ("full", "none"):
            raise InputError("content", f"{self.content!r} is not a choice", "Use 'full' or 'none'")
        _compiled(self.patterns)

    @property
    def name(self) -> str:
        """It says nothing of what the patterns are, since one can be the very secret."""
        return f"credentials-{_CREDENTIAL_RULES_VERSION} content-{self.content} patterns-{len(self.patterns)}"

    def __or__(self, other: Policy) -> Policy:
        content: Content = "none" if "none" in (self.content, other.content) else "full"
        return Policy(content, tuple(sorted({*self.patterns, *other.patterns})))


@lru_cache(maxsize=16)
def _compiled(patterns: tuple[str, ...]) -> list[Any]:
    options = re2.Options()
    options.log_errors = False
    compiled = []
    for number, pattern in enumerate(patterns, 1):
        try:
            compiled.append(re2.compile(pattern.encode(), options))
        except re2.error as error:
            # RE2 quotes the pattern after a colon, and a pattern can be the very secret.
            reason = error.args[0].decode(errors="replace").partition(":")[0]
            advice = "Use RE2 syntax, which has no lookaround or backreferences"
            raise InputError(f"mask pattern {number}", reason, advice) from None
    return compiled


class _Place(NamedTuple):
    """Where in a record a value stands."""

    known: Field | Table | None
    path: str
    key: str = ""
    secret_name: str = ""
    """The credential's name that it stands under, if any."""

    def child(self, key: str) -> _Place:
        if isinstance(self.known, dict) and key in self.known:
            return _Place(self.known[key], f"{self.path}.{key}", key, self.secret_name)
        secret_name = key if is_credential_name(key) else self.secret_name
        if isinstance(self.known, Field) and self.known.decisive:
            return _Place(self.known, self.path, key, secret_name)
        return _Place(None, self.path.partition(".")[0] + ".other", key, secret_name)


class Masker:
    """Masks one run, and remembers what it changed."""

    def __init__(self, policy: Policy) -> None:
        self.marks = Marks()
        self.policy_name = policy.name
        self.is_task_replayable: bool | None = None
        """None unless this has masked the task."""
        self._withholds_content = policy.content == "none"
        self._patterns = _compiled(policy.patterns)
        self._hides_task = self._withholds_content
        self._task_hashes: set[bytes] = set()

    def text(self, text: str) -> str:
        """The string with its credentials, and whatever the user's patterns match, masked."""
        encoded = text.encode(errors="surrogatepass")
        if not (stretches := self._to_mask(encoded)):
            return text
        kept, done = [], 0
        for start, end in stretches:
            kept.append(encoded[done:start])
            done = end
        return MASK.encode().join([*kept, encoded[done:]]).decode(errors="surrogatepass")

    def _to_mask(self, text: bytes) -> list[tuple[int, int]]:
        """The start and the end of each stretch, in order. None touches the next."""
        ranges = list(find_credentials(text))
        for pattern in self._patterns:
            ranges += (found.span() for found in pattern.finditer(text))
        for task_hash in self._task_hashes:
            ranges += (found.span() for found in re.finditer(re.escape(task_hash), text))
        stretches: list[tuple[int, int]] = []
        for start, end in sorted(found for found in ranges if found[0] < found[1]):
            if stretches and start <= stretches[-1][1]:
                start, end = stretches[-1][0], max(end, stretches.pop()[1])
            stretches.append((start, end))
        return stretches

    def setting(self, name: str, value: str) -> str:
        """The value of a named setting, such as a resource attribute, masked."""
        return self._string(value, _Place(None, "").child(name), "", in_list=False)

    def records(self, stream: str, records: list[bytes]) -> list[bytes]:
        if not self._may_change(b"".join(records)):
            return records
        if stream == DECISION:
            self._find_task_hashes(records)
        return [self._record(stream, record) if self._may_change(record) else record for record in records]

    def _may_change(self, text: bytes) -> bool:
        return self._hides_task or bool(self._patterns) or may_hold_credential(text)

    def _find_task_hashes(self, records: list[bytes]) -> None:
        """The hash of a masked task text would let anyone test guesses at it, so that is masked too, everywhere."""
        for record in records:
            event = fields_of(DECISION, record) if b'"input"' in record else {}
            task = data.get("input") if type(data := event.get("data")) is dict else None
            if type(task) is str and (self._withholds_content or self.text(task) != task):
                text = task.encode(errors="surrogatepass")
                task_hash = sha256(text).hexdigest()
                self.is_task_replayable = (
                    self.is_task_replayable is not False
                    and not self._withholds_content
                    and event.get("input_sha256") == f"sha256:{task_hash}"
                    and masking_spares_the_verdict(text, self._to_mask(text))
                )
                self._hides_task = True
                self._task_hashes.add(task_hash.encode())

    def _record(self, stream: str, record: bytes) -> bytes:
        body = body_of(stream, record)
        lead = record[: len(record) - len(body)]
        if stream == DECISION and (name := self.text(lead.decode()).encode()) != lead:
            # Whatever was masked, the aligner's own kind of file name must be left.
            lead = name if name.partition(b"\n")[0].endswith(b".json") else b"%b.json\n" % name.strip()
            self._mark(_Place(TASK_HASH, "decision.file_name"))
        return lead + self._json(stream, body)

    def _json(self, stream: str, body: bytes) -> bytes:
        place = _Place(TABLES[stream], stream)
        enclosing: list[_Place] = []
        previous = ""
        parts, done = [], 0
        for token in _TOKEN.finditer(body):
            string, colon, number = token.groups()
            if string:
                text = json.loads(string) if b"\\" in string else string[1:-1].decode()
                if colon:
                    place = (enclosing[-1] if enclosing else place).child(text)
                    masked = text if place.known else self.text(text)
                else:
                    in_list = bool(enclosing) and enclosing[-1] is place
                    masked, previous = self._string(text, place, previous, in_list), text
                new = string if masked == text else _json_string(masked)
            elif number:
                new = self._number(number, place, stream)
            elif token[0] in b"{[":
                enclosing.append(place)
                continue
            else:
                place = enclosing.pop() if enclosing else place
                continue
            if new != (string or number):
                self._mark(place)
                parts += [body[done : token.start()], new]
                done = token.start() + len(string or number)
        return b"".join([*parts, body[done:]])

    def _string(self, text: str, place: _Place, previous: str, in_list: bool) -> str:
        field = place.known
        if not text:
            return text
        if field is TASK_HASH and self._hides_task:
            return MASK
        if self._withholds_content and not (isinstance(field, Field) and not field.content):
            program, *arguments = text.split(maxsplit=1) or [""]
            if field is not COMMAND or in_list or "=" in program:
                return MASK
            return self.text(program) + (f" {MASK}" if arguments else "")
        # ["--password", "..."], and {"name": "DB_PASSWORD", "value": "..."}
        named_before = (previous.startswith("-") if in_list else place.key == "value") and is_credential_name(previous)
        if (place.secret_name or named_before) and not is_placeholder(text.encode(errors="replace")):
            return MASK
        if _HEADER_NAME.search(place.key) and self.text(line := f"{place.key}: {text}") != line:
            return MASK
        return self.text(text)

    def _number(self, number: bytes, place: _Place, stream: str) -> bytes:
        is_count = place.secret_name.lower().endswith("token") and len(number) < _SHORTEST_NUMERIC_TOKEN
        is_payload = self._withholds_content and stream == RSI and place.known is None
        if is_payload or (place.secret_name and not is_count):
            return b"0" if number.lstrip(b"-").isdigit() else b"0.0"
        return number

    def _mark(self, place: _Place) -> None:
        if place.path not in self.marks.masked:
            decisive = isinstance(place.known, Field) and place.known.decisive
            self.marks |= Marks(frozenset([place.path]), frozenset([place.path] if decisive else []))


def resource_to_send(resource: Attributes, policy: Policy) -> Attributes:
    """The resource with a service name, masked, and within the limits of the wire format."""
    masker = Masker(Policy(patterns=policy.patterns))
    named = list(({"service.name": DEFAULT_SERVICE} | resource).items())[:_MOST_RESOURCE_ATTRIBUTES]
    return {clip(key): clip(masker.setting(key, str(value)), MAX_STRING_BYTES) for key, value in named}


def _json_string(text: str) -> bytes:
    # A lone surrogate has no UTF-8, and `backslashreplace` spells it just as JSON does.
    return json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace")
