"""A LangChain tool that OpenInference and our decorator both trace, in a run and in one that opens itself."""

import sys

from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.sdk.trace import TracerProvider

from skillspec_otel import Recorder

provider = TracerProvider()
recorder = Recorder(tracer_provider=provider, trace_dir=sys.argv[1], strict=True)
provider.add_span_processor(recorder.span_processor())
LangChainInstrumentor().instrument(tracer_provider=provider)


@tool
@recorder.step("tool.call", "search")
def search(query: str) -> str:
    """Search the docs."""
    return query


twice = RunnableLambda(lambda query: search.invoke(search.invoke(query)))
with recorder.run():
    twice.invoke("retries")
twice.invoke("retries")
