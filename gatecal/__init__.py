"""Similarity thresholds with guaranteed error rates. These names are the Python API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gatecal.errors import GatecalError, GatecalWarning, StaleGateError, StaleGateWarning, needs_full_install
from gatecal.runtime.gate import Gate
from gatecal.runtime.outcomes import Decision, Outcome

if TYPE_CHECKING:
    from gatecal.api.calibration import calibrate, compare
    from gatecal.api.deduplicating import deduplicate
    from gatecal.api.project import Project
    from gatecal.api.result import Result

__all__ = [
    "Decision",
    "Gate",
    "GatecalError",
    "GatecalWarning",
    "Outcome",
    "Project",
    "Result",
    "StaleGateError",
    "StaleGateWarning",
    "calibrate",
    "compare",
    "deduplicate",
]

# A service that only decides never loads these, and gatecal-runtime does not have them.
_ON_FIRST_USE = {
    "calibrate": "calibration",
    "compare": "calibration",
    "deduplicate": "deduplicating",
    "Project": "project",
    "Result": "result",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'gatecal' has no attribute '{name}'")
    with needs_full_install(f"gatecal.{name}"):
        return getattr(import_module(f"gatecal.api.{_ON_FIRST_USE[name]}"), name)
