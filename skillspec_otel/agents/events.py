"""What hooks and transcripts tell of a session, in one form for every agent."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct, field

from skillspec_otel.model.observed import Outcome
from skillspec_otel.model.records import Fields


class Arguments(Struct, omit_defaults=True):
    """As `notes.arguments_of` keeps them."""

    command: str = ""
    file_path: str = ""
    skill: str = ""
    names: list[str] = []
    digest: str = ""


class Note(Struct):
    """One hook's payload, as `notes.note_of` keeps it."""

    at_ms: int
    hook_event_name: str
    session_id: str
    cwd: str = ""
    source: str = ""
    transcript_path: str = ""
    agent_id: str = ""
    """Set if a sub-agent is at work."""
    agent_transcript_path: str = ""
    tool_name: str = ""
    tool_use_id: str = ""
    arguments: Arguments = field(default_factory=Arguments)
    runs_named: list[str] = []
    is_error: bool = False
    batch: list[str] = []
    """The calls that the agent has now finished with, whether or not they ran."""
    command_name: str = ""
    model: str = ""
    response_id: str = ""
    status: str = ""
    token_usage: dict[str, Any] = {}


class Call(Struct, omit_defaults=True):
    id: str
    start_ms: int
    tool: str
    arguments: Arguments
    cwd: str = ""
    agent_id: str = ""
    end_ms: int | None = None
    outcome: Outcome = "unknown"


class Ending(Struct):
    """A transcript's word on how a call ended. With no id, it is about the last call that began before it."""

    id: str
    at_ms: int
    outcome: Outcome


class ModelCall(Struct):
    id: str
    at_ms: int
    model: str
    tokens: dict[str, int]
    """Those that are known of `input_tokens`, `cached_tokens` (which are among the input) and `output_tokens`."""
    has_failed: bool = False


type Event = Call | Ending | ModelCall


class Agent(Struct, frozen=True, kw_only=True):
    """All that differs between coding agents."""

    name: str
    program: str
    settings_file: Callable[[str], str]
    """Given a project's folder, where the hooks for it are set."""
    has_hooks_per_user: bool = False
    """Then they fire in every folder, also in those that nobody has set up."""
    hook_events: tuple[str, ...]
    how_to_trust: str
    """What the user must do before the hooks run."""
    transcripts_of: Callable[[Note], list[str]]
    transcript_markers: tuple[bytes, ...]
    """A row with none of these need not be parsed."""
    events_in: Callable[[Fields, int], Iterator[Event]]
    """Given a transcript's row and its time. It raises LookupError, TypeError or AttributeError on another shape."""
