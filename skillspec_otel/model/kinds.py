"""The kinds of RSI item that all harnesses share."""

from typing import Final

from skillspec_otel.model.scores import EVALUATION

MODEL: Final = "model.invoke"
TOOL: Final = "tool.call"
SKILL: Final = "skill.load"
PROMPT: Final = "prompt.apply"
SERVICE: Final = "service.response"
REQUIREMENT: Final = "requirement"
CASE: Final = "evaluation.case"
RUN: Final = "run"
"""The item that says that its run crashed."""
TURN: Final = "turn"
"""The parent of a turn's items. A hook writes it last, which says that the harness watched to the turn's end."""

GROUPINGS: Final = (TURN, RUN)
"""These are no part of a harness, so they have no subject."""
NEVER_LABELED: Final = (EVALUATION, *GROUPINGS)


def shown_label(kind: object, label: object) -> str:
    """Empty for an item that has none and needs none."""
    return "" if not label and kind in NEVER_LABELED else f"[{label or 'unlabeled'}]"
