"""For the tests of a harness: a Recorder whose runs can be read back at once, with no backend.

With pytest, put `pytest_plugins = ["skillspec_otel.testing"]` in `conftest.py`, and ask for the fixture `recorded`.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from opentelemetry.sdk.trace import TracerProvider

from skillspec_otel.ingest.load import RunLoader
from skillspec_otel.ingest.source import Source
from skillspec_otel.model.records import DECISION, LEDGER, RSI, Fields
from skillspec_otel.recorder.recorder import Recorder
from skillspec_otel.system.workers import Workers


class CapturedRun(NamedTuple):
    id: str
    path: str | None
    """Its directory, which `align` and `rsi` take."""
    header: Fields
    items: list[Fields]
    rows: list[Fields]
    events: list[Fields]

    def subjects(self, kind: str) -> list[str]:
        return [item["subject"]["id"] for item in self.items if item["kind"] == kind and "subject" in item]


class Capture:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.provider = TracerProvider(shutdown_on_exit=False)
        """Give this to a framework's instrumentation, and its calls are recorded too."""
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._has_processor = False

    def recorder(self, boundary: str | os.PathLike[str] | None = None, **options: Any) -> Recorder:
        """A strict one, which sends nothing. The first also takes the spans of `provider`."""
        ours: dict[str, Any] = {"strict": True, "tracer_provider": self.provider, "trace_dir": self._folder}
        recorder = Recorder(boundary, **ours | options)
        if not self._has_processor:
            self.provider.add_span_processor(recorder.span_processor())
            self._has_processor = True
        return recorder

    def runs(self) -> list[CapturedRun]:
        """All so far, in the order of their ids."""
        captured = []
        for run in RunLoader(Source(paths=(str(self._folder),)), Workers()):
            header, *items = run.fields(RSI)
            captured.append(
                CapturedRun(run.run_id, run.path, header, items, [*run.fields(LEDGER)], [*run.fields(DECISION)])
            )
        return sorted(captured, key=lambda run: run.id)


with suppress(ImportError):  # all but the fixture works without pytest
    import pytest

    @pytest.fixture
    def recorded(tmp_path: Path) -> Iterator[Capture]:
        capture = Capture(tmp_path / "recorded-runs")
        yield capture
        capture.provider.shutdown()
