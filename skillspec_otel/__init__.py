"""Send SkillSpec and harness RSI traces through OpenTelemetry, and get them back byte for byte."""

from skillspec_otel.model.lazy import LazyExports

TYPE_CHECKING = False  # `typing` is slow to import, and the command cannot handle Ctrl-C until this has loaded
if TYPE_CHECKING:
    from skillspec_otel import rsi
    from skillspec_otel.api import export_runs, import_runs, read_traces
    from skillspec_otel.gate_api import align_runs, replay_runs, run_stats, show_runs
    from skillspec_otel.model.errors import BackendError, InputError, NotFoundError, SkillSpecOtelError
    from skillspec_otel.model.results import Report, RunResult
    from skillspec_otel.model.version import __version__
    from skillspec_otel.recorder.blocks import Step
    from skillspec_otel.recorder.decision import Decision
    from skillspec_otel.recorder.recorder import Recorder
    from skillspec_otel.recorder.run import Run, current_run

_MODULES = {
    "api": ["export_runs", "import_runs", "read_traces"],
    "gate_api": ["align_runs", "replay_runs", "run_stats", "show_runs"],
    "model.errors": ["BackendError", "InputError", "NotFoundError", "SkillSpecOtelError"],
    "model.results": ["Report", "RunResult"],
    "model.version": ["__version__"],
    "recorder.blocks": ["Step"],
    "recorder.decision": ["Decision"],
    "recorder.recorder": ["Recorder"],
    "recorder.run": ["Run", "current_run"],
    "rsi": ["rsi"],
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
    "align_runs",
    "current_run",
    "export_runs",
    "import_runs",
    "read_traces",
    "replay_runs",
    "rsi",
    "run_stats",
    "show_runs",
]


_exports = LazyExports(__name__, _MODULES)
__getattr__, __dir__ = _exports.load, _exports.names
