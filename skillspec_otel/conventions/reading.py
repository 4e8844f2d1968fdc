"""Reads one span by all the conventions. A span may follow several, and each fills in what the others leave out."""

import re
from collections.abc import Callable

from skillspec_otel.conventions import claude_code, codex, genai, mlflow, openinference, openllmetry, vercel
from skillspec_otel.conventions.boundary import Boundary, content_version
from skillspec_otel.conventions.facts import PLUMBING, Facts, text_at
from skillspec_otel.model.kinds import SKILL, TOOL
from skillspec_otel.model.spans import Span

# Those before GenAI know their own producers better. Phoenix and MLflow translate any span into the two after it.
_CONVENTIONS = (claude_code, codex, vercel, openllmetry, genai, openinference, mlflow)
_SKILL_TOOLS = ("Skill", "activate_skill", "load_skill")
# What a host writes in the place of text that it hides. Two such texts are not known to be the same.
_HIDDEN = re.compile(r"\[Scrubbed due to|__REDACTED__|<REDACTED>")
_EXCEPTION_NAME = re.compile(r"(?:\w+\.)*([A-Z]\w*(?:Error|Exception))\b")
_NO_FAILURES = ("GeneratorExit", "GraphInterrupt")  # a reader that has had enough; a pause for a person
UNKNOWN_ERROR = "error"


def kind_of(span: Span, boundary: Boundary) -> str | None:
    if span.attributes.get("logfire.span_type") == "pending_span":  # a copy that Logfire sends as a span starts
        return PLUMBING
    kinds = [kind for convention in _CONVENTIONS if (kind := convention.kind_of(span))]
    return boundary.kind_of(span.name) or (SKILL if SKILL in kinds else next(iter(kinds), None))


def facts_of(span: Span, boundary: Boundary, mask: Callable[[str], str]) -> Facts:
    """They hold no content: instructions and arguments become hashes here."""
    facts = Facts(kind=kind_of(span, boundary))
    facts.convention = next((convention.__name__ for convention in _CONVENTIONS if convention.kind_of(span)), None)
    for convention in _CONVENTIONS:
        facts.fill_from(convention.facts_of(span, facts.kind))
    if facts.kind == TOOL and facts.subject in _SKILL_TOOLS:
        facts.kind = SKILL
    if facts.kind == PLUMBING and "logfire.pending_parent_id" in span.attributes:
        facts.scores = ()
    facts.error_type = _error_type(span, facts.error_type)
    facts.instructions = _hashed(facts.instructions and mask(facts.instructions))
    facts.arguments = _hashed(facts.arguments)
    return facts


def _hashed(text: str | None) -> str | None:
    return content_version(text.encode(errors="replace")) if text and not _HIDDEN.search(text) else None


def _error_type(span: Span, by_convention: str | None) -> str | None:
    """Only ever a type's name, since a message can hold anything."""
    stated = text_at(span.attributes, "error.type")
    if span.error is None and not stated and not by_convention:
        return None
    raised = next(
        (text_at(e.attributes, "exception.type") for e in reversed(span.events) if e.name == "exception"), None
    )
    in_message = _EXCEPTION_NAME.match(span.error or "")
    named = text_at(span.attributes, "error_class") or stated or raised or (in_message and in_message[1])
    error_type = (named or by_convention or UNKNOWN_ERROR).rpartition(".")[2]
    return None if error_type in _NO_FAILURES else error_type
