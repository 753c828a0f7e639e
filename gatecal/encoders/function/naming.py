"""What a user's own function or model is called."""

from typing import Any


def name_of(function: Any) -> str:
    """Return the name that a project file would give it. An object goes by its class."""
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"
