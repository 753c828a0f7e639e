"""Similarity thresholds with guaranteed error rates. These names are the whole Python API of the runtime."""

from gatecal.errors import GatecalError, StaleGateError, StaleGateWarning
from gatecal.runtime.gate import Decision, Gate

__all__ = ["Decision", "Gate", "GatecalError", "StaleGateError", "StaleGateWarning"]
