"""Send SkillSpec and harness RSI traces through OpenTelemetry, and get them back byte for byte."""

from typing import TYPE_CHECKING

from skillspec_otel.model.lazy import lazy_exports

if TYPE_CHECKING:
    from skillspec_otel.api import export_runs, import_runs, read_traces
    from skillspec_otel.model.errors import BackendError, InputError, NotFoundError, SkillSpecOtelError
    from skillspec_otel.model.results import Report, RunResult
    from skillspec_otel.model.version import __version__
    from skillspec_otel.recorder.blocks import Step, current_run
    from skillspec_otel.recorder.decision import Decision
    from skillspec_otel.recorder.recorder import Recorder
    from skillspec_otel.recorder.run import Run

_MODULES = {
    "api": ["export_runs", "import_runs", "read_traces"],
    "model.errors": ["BackendError", "InputError", "NotFoundError", "SkillSpecOtelError"],
    "model.results": ["Report", "RunResult"],
    "model.version": ["__version__"],
    "recorder.blocks": ["Step", "current_run"],
    "recorder.decision": ["Decision"],
    "recorder.recorder": ["Recorder"],
    "recorder.run": ["Run"],
}

__all__ = [
    "BackendError",
    "Decision",
    "InputError",
    "NotFoundError",
    "Recorder",
    "Report",
    "Run",
    "RunResult",
    "SkillSpecOtelError",
    "Step",
    "__version__",
    "current_run",
    "export_runs",
    "import_runs",
    "read_traces",
]


__getattr__ = lazy_exports(__name__, _MODULES)
