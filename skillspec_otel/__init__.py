"""Send SkillSpec and harness RSI traces through OpenTelemetry, and get them back byte for byte."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skillspec_otel.api import export_runs, import_runs
    from skillspec_otel.model.errors import BackendError, InputError, NotFoundError, SkillSpecOtelError
    from skillspec_otel.model.results import Report, RunResult
    from skillspec_otel.model.version import __version__
    from skillspec_otel.recorder.blocks import Step, current_run
    from skillspec_otel.recorder.decision import Decision
    from skillspec_otel.recorder.recorder import Recorder
    from skillspec_otel.recorder.run import Run

# Loaded on first use, so that a command pays only for what it runs.
_MODULES = {
    "api": ["export_runs", "import_runs"],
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
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = value = getattr(import_module(f"{__name__}.{module}"), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
