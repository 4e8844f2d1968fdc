"""What one span of other instrumentation says, whichever convention it follows."""

import json
from collections.abc import Mapping
from contextlib import suppress
from math import isfinite
from typing import Any, NamedTuple

from msgspec import Struct

from skillspec_otel.model.spans import Span

# A span has one of the kinds of item, or one of these.
AGENT = "agent"
"""An agent, a workflow or a chain. It gets no item, and the outermost is a run."""
PART = "part"
"""A part of the call above it, which may tell how that call went."""
PLUMBING = "plumbing"
"""A span that we know to be no call."""

_OF_AGENTS = (
    *("gen_ai.operation.name", "gen_ai.request.model", "gen_ai.tool.name", "gen_ai.usage.input_tokens"),
    *(
        "gen_ai.evaluation.name",
        "openinference.span.kind",
        "llm.model_name",
        "traceloop.span.kind",
        "ai.operationId",
        "mlflow.spanType",
    ),
)
AMOUNTS = ("input_tokens", "output_tokens", "cached_tokens", "cost_usd")

type Attributes = Mapping[str, Any]


class Score(NamedTuple):
    name: str
    value: float | None
    label: str | None


class Facts(Struct, kw_only=True, gc=False):
    """None is for what the span does not say."""

    kind: str | None = None
    convention: str | None = None
    """The one that gave its kind."""
    subject: str | None = None
    """Of a model call, the model that was asked for."""
    version: str | None = None
    """Of a model call, the model that answered."""
    call_id: str | None = None
    agent: str | None = None
    model: str | None = None
    """Of an agent: the model of those of its calls that name none."""
    conversation: str | None = None
    prompt_name: str | None = None
    prompt_version: str | None = None
    instructions: str | None = None
    arguments: str | None = None
    """This and `instructions` are text as a convention gives them, and hashes from `reading.facts_of` on."""
    input_tokens: float | None = None
    output_tokens: float | None = None
    cached_tokens: float | None = None
    cost_usd: float | None = None
    error_type: str | None = None
    speaks_for_its_run: bool | None = None
    """Of an agent whose failure its library does not repeat on the spans above it."""
    was_denied: bool | None = None
    scores: tuple[Score, ...] = ()

    @property
    def is_call(self) -> bool:
        return self.kind not in (None, AGENT, PART, PLUMBING)

    @property
    def needs_a_run(self) -> bool:
        """An agent that did nothing is no run, unless it failed."""
        return self.is_call or bool(self.scores) or (self.kind == AGENT and self.error_type is not None)

    def fill_from(self, other: Facts) -> None:
        for name in self.__struct_fields__:
            if getattr(self, name) in (None, ()):
                setattr(self, name, getattr(other, name))


def looks_like_an_agents(span: Span) -> bool:
    if span.attributes.get("gen_ai.operation.name") == "create_agent":  # that comes before any run
        return False
    return any(name in span.attributes for name in _OF_AGENTS) or span.name.startswith("claude_code.")


def text_at(attributes: Attributes, *names: str) -> str | None:
    """The first that is there."""
    return next((str(attributes[name]) for name in names if attributes.get(name) not in (None, "")), None)


def number_at(attributes: Attributes, *names: str) -> float | None:
    """Also from a store that keeps only strings."""
    with suppress(TypeError, ValueError):
        if isfinite(number := float(text_at(attributes, *names) or "")):
            return int(number) if number.is_integer() else number
    return None


def is_false(value: object) -> bool:
    return str(value).lower() == "false"


def parsed(value: Any) -> Any:
    """The same whether a backend kept the structure or made JSON of it."""
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(value)
    return value


def object_in(value: Any) -> Attributes:
    return found if isinstance(found := parsed(value), Mapping) else {}


def arguments_in(value: Any) -> str | None:
    """The same text for the same arguments, however they are spaced or ordered."""
    return None if value in (None, "") else json.dumps(parsed(value), sort_keys=True, default=str)


def plain_text(content: Any) -> str:
    """The words of a message, without the parts and wrappers in which each library sends them."""
    structure = parsed(content)
    if isinstance(structure, list | tuple):
        return "\n".join(filter(None, map(plain_text, structure)))
    if isinstance(structure, Mapping) and (
        key := next((k for k in ("parts", "content", "text") if k in structure), "")
    ):
        return plain_text(structure[key])
    return "" if content is None else str(content).strip()


def instructions_among(messages: Any) -> str | None:
    found = parsed(messages)
    messages = [each for each in found if isinstance(each, Mapping)] if isinstance(found, list | tuple) else []
    return plain_text([each for each in messages if each.get("role") in ("system", "developer")]) or None


def instructions_in_flat(attributes: Attributes, role_key: str) -> str | None:
    """For messages that are numbered attributes. `role_key` has {} in the place of the number."""
    texts, number = [], 0
    while role := attributes.get(key := role_key.format(number)):
        if role in ("system", "developer"):
            content = key.removesuffix("role") + "content"
            texts += [attributes[k] for k in attributes if k.startswith(content) and not k.endswith(".type")]
        number += 1
    return plain_text(texts) or None
