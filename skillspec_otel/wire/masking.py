"""Masks records before they are sealed. It edits a record's text in place, so every other byte stays as it was."""

from collections.abc import Iterator
from hashlib import sha256
from itertools import batched

from skillspec_otel.model.records import DECISION, RECORDS_A_BATCH, RSI, Records, body_of, fields_of
from skillspec_otel.model.seal import Marks
from skillspec_otel.model.spans import DEFAULT_SERVICE, Attributes
from skillspec_otel.wire.credentials import fields as structure
from skillspec_otel.wire.credentials.fields import FIELD_RULE
from skillspec_otel.wire.credentials.finding import Found
from skillspec_otel.wire.fields import COMMAND, TASK_HASH, Field
from skillspec_otel.wire.json_values import Container, Place, Token, containers_in, with_new_texts
from skillspec_otel.wire.keys import MASK, MAX_STRING_BYTES
from skillspec_otel.wire.policy import Policy
from skillspec_otel.wire.replayable import masking_spares_the_verdict, tasks_in
from skillspec_otel.wire.text_masking import TASK_HASH_RULE, TextMasker, as_bytes, with_masks
from skillspec_otel.wire.values import clip

CONTENT_RULE = "--content"

_RECORDS_A_HANDFUL = 16  # few records need a closer look, and a quick one is cheaper for several at once
_MOST_RESOURCE_ATTRIBUTES = 128


class Masker:
    """Masks one run, and remembers what it changed."""

    def __init__(self, policy: Policy, *, spares_decisive: bool = False) -> None:
        """With `spares_decisive`, whatever a verdict turns on stays, for a copy that only the aligner reads."""
        self.marks = Marks()
        self.is_task_replayable = False
        """Whether it has masked the task, and in a way that cannot change the verdict."""
        self._text_masker = TextMasker(policy)
        self._withholds_content = policy.content == "none"
        self._spares_decisive = spares_decisive

    def text(self, text: str) -> str:
        return self._text_masker.masked(text)

    def run_id(self, run_id: str) -> str:
        stretches = self._text_masker.to_mask(as_bytes(run_id))
        return self._marked(run_id, stretches, Place(None, "run_id"))

    def setting(self, name: str, value: str) -> str:
        """The value of a named setting, such as a resource attribute, masked."""
        return MASK if self._is_secret_field(value, name) else self.text(value)

    def records(self, stream: str, records: list[bytes]) -> list[bytes]:
        """The decision must come before the other streams."""
        if stream == DECISION:
            self._look_at_task(records)
        if len(records) == 1:  # a live harness waits for each
            return [self._record(stream, records[0])] if self._may_change(records[0]) else records
        masked: list[bytes] = []
        for start in range(0, len(records), _RECORDS_A_HANDFUL):
            handful = records[start : start + _RECORDS_A_HANDFUL]
            if self._may_change(b"".join(handful)):
                handful = [self._record(stream, record) if self._may_change(record) else record for record in handful]
            masked += handful
        return masked

    def stream(self, stream: str, records: Records) -> Records:
        return self.records(stream, records) if isinstance(records, list) else _MaskedAsRead(stream, records, self)

    def _may_change(self, text: bytes) -> bool:
        return self._withholds_content or self._text_masker.may_change(text)

    def _look_at_task(self, events: list[bytes]) -> None:
        tasks = tasks_in(events)
        for text in map(as_bytes, tasks):
            stretches, task_hash = self._text_masker.to_mask(text), sha256(text).hexdigest()
            if stretches or self._withholds_content:
                recorded_hashes = {str(fields_of(DECISION, event).get("input_sha256")) for event in events}
                is_as_decided = len(tasks) == 1 and recorded_hashes == {f"sha256:{task_hash}"}
                self.is_task_replayable = (
                    is_as_decided and not self._withholds_content and masking_spares_the_verdict(text, stretches)
                )
                self._text_masker.task_hashes.add(task_hash.encode())

    def _record(self, stream: str, record: bytes) -> bytes:
        body = body_of(stream, record)
        lead = record[: len(record) - len(body)]
        if stream == DECISION and (stretches := self._text_masker.to_mask(lead)):
            name = self._marked(lead.decode(), stretches, Place(TASK_HASH, "decision.file_name")).encode()
            # Whatever was masked, the aligner's own kind of file name must be left.
            lead = name if name.partition(b"\n")[0].endswith(b".json") else b"%b.json\n" % name.strip()
        changes = [change for container in containers_in(stream, body) for change in self._changes(container, stream)]
        return lead + with_new_texts(body, changes)

    def _changes(self, container: Container, stream: str) -> Iterator[tuple[Token, str]]:
        by_neighbours = self._found_by_neighbours(container)
        for token in container.tokens:
            if self._spares_decisive and token.place.is_decisive:
                continue
            if token.kind == "number":
                masked = self._number(token, stream)
            else:
                masked = self._marked(token.text, self._to_mask(token, container, by_neighbours), token.place)
            if masked != token.text:
                yield token, masked

    def _to_mask(self, token: Token, container: Container, by_neighbours: dict[int, Found]) -> list[Found]:
        text, place, field = as_bytes(token.text), token.place, token.place.known
        if token.kind == "key" or not text:
            return self._text_masker.to_mask(text)
        if field is TASK_HASH and (self._text_masker.task_hashes or self._withholds_content):
            return [Found(0, len(text), TASK_HASH_RULE)]
        if self._withholds_content and not (isinstance(field, Field) and not field.content):
            program, *arguments = text.split(maxsplit=1) or [b""]
            if field is not COMMAND or container.is_list or b"=" in program or self._text_masker.to_mask(program):
                return [Found(0, len(text), CONTENT_RULE)]
            return [Found(len(text) - len(arguments[0]), len(text), CONTENT_RULE)] if arguments else []
        if place.name and self._is_secret_field(token.text, place.name, place.outer_name):
            return [Found(0, len(text), FIELD_RULE)]
        stretches = self._text_masker.to_mask(text)
        if (found := by_neighbours.get(token.start)) and not any(each.start == found.start for each in stretches):
            start = min([found.start, *(each.start for each in stretches)])
            return [found._replace(start=start)]
        return stretches

    def _found_by_neighbours(self, container: Container) -> dict[int, Found]:
        """What the other strings in an object or a list show to be a credential, by where its token starts."""
        strings = [token for token in container.tokens if token.kind == "string"]
        if len(strings) < 2 and not container.program:
            return {}
        texts = [token.text for token in strings]
        if container.is_list:
            secrets = structure.secrets_in_list(texts, container.program)
        else:
            secrets = structure.secrets_in_object([token.place.name for token in strings], texts, container.place.name)
        found = {}
        for secret in secrets:
            text = as_bytes(texts[secret.at])
            if not self._text_masker.is_kept(text[secret.offset :], secret.name):
                found[strings[secret.at].start] = Found(secret.offset, len(text), secret.rule)
        return found

    def _is_secret_field(self, text: str, name: str, outer_name: str = "") -> bool:
        return structure.is_secret_field(text, name, outer_name) and not self._text_masker.is_kept(as_bytes(text), name)

    def _number(self, token: Token, stream: str) -> str:
        digits, place = token.text.encode(), token.place
        if self._withholds_content and stream == RSI and place.known is None:
            rule = CONTENT_RULE
        elif structure.is_secret_number(digits, place.name) and not self._text_masker.is_kept(digits, place.name):
            rule = FIELD_RULE
        else:
            return token.text
        zero = "0" if digits.lstrip(b"-").isdigit() else "0.0"
        if zero != token.text:
            self._mark(place, {rule})
        return zero

    def _marked(self, text: str, stretches: list[Found], place: Place) -> str:
        """The text with masks in those stretches, of which the marks then tell."""
        masked = with_masks(as_bytes(text), stretches) if stretches else text
        if masked != text:
            self._mark(place, {stretch.rule for stretch in stretches})
        return masked

    def _mark(self, place: Place, rules: set[str]) -> None:
        rules = rules - {TASK_HASH_RULE}  # that only follows from another
        if place.path not in self.marks.masked or not rules <= self.marks.rules:
            withheld = frozenset([place.path] if place.is_decisive else [])
            self.marks |= Marks(frozenset([place.path]), withheld, rules=frozenset(rules))


class _MaskedAsRead:
    """A stream that is too large for memory."""

    def __init__(self, stream: str, records: Records, masker: Masker) -> None:
        self._stream, self._records, self._masker = stream, records, masker

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[bytes]:
        for batch in batched(self._records, RECORDS_A_BATCH):
            yield from self._masker.records(self._stream, list(batch))


def resource_to_send(resource: Attributes, policy: Policy) -> Attributes:
    """The resource with a service name, masked, and within the limits of the wire format."""
    masker = Masker(policy)
    named = list(({"service.name": DEFAULT_SERVICE} | resource).items())[:_MOST_RESOURCE_ATTRIBUTES]
    return {clip(masker.text(key)): clip(masker.setting(key, str(value)), MAX_STRING_BYTES) for key, value in named}
