"""The kinds of RSI item that all harnesses share."""

from typing import Final

MODEL: Final = "model.invoke"
TOOL: Final = "tool.call"
SKILL: Final = "skill.load"
PROMPT: Final = "prompt.apply"
SERVICE: Final = "service.response"
REQUIREMENT: Final = "requirement"
CASE: Final = "evaluation.case"
RUN: Final = "run"
"""The item that says that its run crashed."""
