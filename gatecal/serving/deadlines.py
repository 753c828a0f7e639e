"""How long a request waits for a model or a store that is not on this machine."""

import math
import os
from typing import NamedTuple, Self

from gatecal.errors import InputError

_VARIABLE = "GATECAL_DEADLINE"


class Deadlines(NamedTuple):
    """Each is in seconds, for one call."""

    model: float = 5
    judge: float = 30  # An LLM may think first.
    store: float = 5
    is_the_programs: bool = False  # whether an argument has set them

    def unless_set(self, seconds: float | None) -> Self:
        """Return these, or else the one deadline that the argument or the environment gives."""
        given = seconds if seconds is not None else os.environ.get(_VARIABLE) or None
        if given is None:
            return self
        try:
            number = float(given)
        except (TypeError, ValueError):
            number = math.nan
        if not number > 0:
            name = _VARIABLE if seconds is None else "deadline"
            raise InputError(f"{name} is a number of seconds above 0, such as 5, and not {given!r:.40}.")
        return self._replace(model=number, judge=number, store=number, is_the_programs=seconds is not None)
