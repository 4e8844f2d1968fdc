"""The one span type: what the encoder makes, and what every dialect is read into."""

from typing import Any

from msgspec import Struct

from skillspec_otel.model.errors import SkillSpecOtelError

# We send str, bool, int, float and tuples of str, and one type under each key, which the writers of OTLP rely on.
# A backend may hand back any JSON value, or bytes.
type Attributes = dict[str, Any]

MAX_REQUEST_BYTES = 3 * 2**20
DEFAULT_SERVICE = "skillspec"
SCOPE_NAME = "skillspec-otel"


class SpanEvent(Struct, gc=False):
    name: str
    time_ns: int
    attributes: Attributes


class Span(Struct, gc=False):
    """Ids are lower-case hex, 32 and 16 digits long, or empty."""

    name: str
    start_ns: int
    end_ns: int
    attributes: Attributes
    events: list[SpanEvent] = []
    trace_id: str = ""
    span_id: str = ""
    parent_id: str = ""
    resource: Attributes = {}
    error: str | None = None
    """The status message, if the status is an error."""
    links: tuple[tuple[str, str], ...] = ()
    """Trace id and span id of each link."""
    dropped: int = 0
    """How many events and attributes the sender admits that it dropped."""
    is_log_record: bool = False
    """A score that was sent as one. Its parent is the span that it is about."""


class Batch(Struct):
    """What one piece of a file, or one reply of a backend, held."""

    spans: list[Span] = []
    seen: int = 0
    """All its spans, those that were passed over included."""
    errors: list[SkillSpecOtelError] = []
    """Parts that could not be read. The other parts still count."""
    notes: list[str] = []
    unreadable: list[bytes] = []
    """What those parts hold."""
    is_backends_reply: bool = False
    """It is in a form that only a backend's query API or web page gives."""
    is_not_spans: bool = False
    """The file is in no format of spans that we know."""
    of_unknown_shape: list[bytes] = []
    """The JSON documents in such a file."""

    def add(self, other: Batch) -> None:
        self.spans += other.spans
        self.seen += other.seen
        self.is_backends_reply |= other.is_backends_reply
