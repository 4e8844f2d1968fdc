"""The improvement loop over RSI traces. Get the traces from `skillspec_otel.read_traces`."""

from typing import TYPE_CHECKING

from skillspec_otel.model.lazy import LazyExports

if TYPE_CHECKING:
    from skillspec_otel.rsi.author import propose_with
    from skillspec_otel.rsi.comparison import Comparison, compare, compare_versions
    from skillspec_otel.rsi.diagnosis import propose
    from skillspec_otel.rsi.improvement import (
        Adapter,
        Candidate,
        ImprovementSpec,
        Rejection,
        adapt,
        check_spec,
        read_spec,
    )
    from skillspec_otel.rsi.projection import get, project
    from skillspec_otel.rsi.rules import Finding, check
    from skillspec_otel.rsi.scoring import scores
    from skillspec_otel.rsi.trace import Trace

_MODULES = {
    "author": ["propose_with"],
    "comparison": ["Comparison", "compare", "compare_versions"],
    "diagnosis": ["propose"],
    "improvement": ["Adapter", "Candidate", "ImprovementSpec", "Rejection", "adapt", "check_spec", "read_spec"],
    "projection": ["get", "project"],
    "rules": ["Finding", "check"],
    "scoring": ["scores"],
    "trace": ["Trace"],
}

__all__ = [
    "Adapter",
    "Candidate",
    "Comparison",
    "Finding",
    "ImprovementSpec",
    "Rejection",
    "Trace",
    "adapt",
    "check",
    "check_spec",
    "compare",
    "compare_versions",
    "get",
    "project",
    "propose",
    "propose_with",
    "read_spec",
    "scores",
]

_exports = LazyExports(__name__, _MODULES)
__getattr__, __dir__ = _exports.load, _exports.names
