"""A small review harness. Its model is simulated, so that the story needs no key and always ends the same way."""

import random
from dataclasses import dataclass

from skillspec_otel import Recorder

ALWAYS_SEARCH = "Before you answer, search the specs three times."
SEARCH_IF_NEEDED = "Search the specs only for what you do not already know."
NEVER_SEARCH = "Never search."


@dataclass(frozen=True)
class Skill:
    version: str
    text: str


def review(recorder: Recorder, run_id: str, task: int, model: str, skill: Skill) -> None:
    @recorder.step("tool.call", "spec-search")
    def search() -> None:
        """Would look through the repository's specs."""

    chance = random.Random(task)
    touches_specs = chance.random() < 0.6
    # The old model had to look everything up. The new one mostly knows.
    needed = touches_specs * (3 if model == "2026-03" else chance.choice([0, 0, 1]))

    with recorder.run(run_id, task=f"review-{task}") as run, run.turn("turn-1"):
        run.observe("requirement", "review-contract", "2")
        searches = 0
        if touches_specs:
            run.observe("skill.load", "repository-spec-skill", skill.version)
            searches = {ALWAYS_SEARCH: 3, SEARCH_IF_NEEDED: needed, NEVER_SEARCH: 0}[skill.text]
        with run.step("model.invoke", "model-x", model):
            for _ in range(searches):
                search()
        run.evaluate("search_efficiency/v2", min((needed + 1) / (searches + 1), 1), target=1, weight=2)
        run.evaluate("task_correctness/v1", searches >= needed, target=1)
