"""Similarity thresholds with guaranteed error rates. These names are the Python API."""

from typing import TYPE_CHECKING, Any

from gatecal.errors import GatecalError, GatecalWarning, StaleGateError, StaleGateWarning, needs_full_install
from gatecal.serving.gate import Gate
from gatecal.serving.outcomes import Decision, Outcome, Passage

if TYPE_CHECKING:
    from gatecal.api.calibrated import Result
    from gatecal.api.calibration import calibrate, compare
    from gatecal.api.deduplicating import deduplicate
    from gatecal.api.project import Project
    from gatecal.caching.decorator import cached

__all__ = [
    "Decision",
    "Gate",
    "GatecalError",
    "GatecalWarning",
    "Outcome",
    "Passage",
    "Project",
    "Result",
    "StaleGateError",
    "StaleGateWarning",
    "cached",
    "calibrate",
    "compare",
    "deduplicate",
]


def __getattr__(name: str) -> Any:
    """Load the rest of the API on first use. A service that only decides never does, and gatecal-runtime lacks it."""
    if name not in __all__:
        raise AttributeError(f"module 'gatecal' has no attribute '{name}'")
    with needs_full_install(f"gatecal.{name}"):
        if name == "Project":  # which starts without pandas
            from gatecal.api.project import Project

            return Project
        if name == "cached":
            from gatecal.caching.decorator import cached

            return cached
        from gatecal.api import calibrated, calibration, deduplicating
    return next(vars(module)[name] for module in (calibrated, calibration, deduplicating) if name in vars(module))
