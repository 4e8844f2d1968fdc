"""A small review harness on Pydantic AI. Every run loads the same skills."""

from dataclasses import dataclass

from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai import Agent, InstrumentationSettings
from scripted_model import scripted_model, unknown_topics

from skillspec_otel import Recorder


@dataclass(frozen=True)
class Skill:
    version: str
    text: str


@dataclass(frozen=True)
class Harness:
    model: str
    skills: dict[str, Skill]

    def review(self, recorder: Recorder, provider: TracerProvider, run_id: str, task: int) -> None:
        searched: list[str] = []

        def read_diff() -> str:
            return "+ one new line"

        def search_specs(query: str) -> str:
            searched.append(query)
            return f"What the specs say of {query}."

        instructions = "\n".join(["Review the change.", *(skill.text for skill in self.skills.values())])
        model = scripted_model(self.model, task)
        agent = Agent(model, name="reviewer", instructions=instructions, tools=[read_diff, search_specs])
        agent.instrument = InstrumentationSettings(tracer_provider=provider)

        with recorder.run(run_id, task=f"review-{task}") as run:
            run.observe("requirement", "review-contract", "2")
            for name, skill in self.skills.items():
                run.observe("skill.load", name, skill.version)
            agent.run_sync(f"Review change {task}.")  # its spans become the run's model, prompt and tool items

            needed = unknown_topics(self.model, task)
            run.evaluate("search_efficiency/v2", min((len(needed) + 1) / (len(searched) + 1), 1), target=1, weight=2)
            run.evaluate("task_correctness/v1", set(searched) >= set(needed), target=1)
