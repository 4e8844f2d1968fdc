"""Stands in for a language model, so that the story needs no key and always ends the same way."""

import random

from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

OLD_MODEL, NEW_MODEL = "model-x-2026-03-01", "model-x-2026-09-01"

ALWAYS_SEARCH = "Before you answer, search the specs three times."
SEARCH_IF_NEEDED = "Search the specs only for what you do not already know."
NEVER_SEARCH = "Never search."


def unknown_topics(model: str, task: int) -> list[str]:
    """The old model has to look everything up. The new one has one question at most."""
    topics = ["error handling", "naming", "test coverage"]
    return topics if model == OLD_MODEL else topics[: random.Random(task).choice([0, 1])]


def scripted_model(model: str, task: int) -> FunctionModel:
    """It does as its instructions say. Told to search when it has no more questions, it asks the same one again."""

    async def reply(messages, info):
        queries = [] if NEVER_SEARCH in info.instructions else unknown_topics(model, task)
        if ALWAYS_SEARCH in info.instructions:
            queries = (queries or ["review rules"]) * 3
        calls = [ToolCallPart("read_diff"), *(ToolCallPart("search_specs", {"query": query}) for query in queries[:3])]
        made = sum(isinstance(message, ModelResponse) for message in messages)
        return ModelResponse([calls[made] if made < len(calls) else TextPart("Looks good.")])

    return FunctionModel(reply, model_name=model)
