"""How often the labellers slip, by what second looks have found."""

from typing import NamedTuple

_FEWEST_TO_JUDGE = 8
_ROOM = 0.1  # of an error target. It is small, since about half of the slips are found and the rate is squared.


class Slips(NamedTuple):
    """Of so many labelled rows, some were looked at again, and that overruled some labels."""

    rows: int = 0
    looked_at: int = 0
    found: int = 0

    @property
    def rate(self) -> float:
        """A slip that does not surprise the score is not found, so the true rate tends to be higher."""
        return min(self.found / max(self.rows, 1), 1)

    @property
    def standing_rate(self) -> float:
        """About this share of the right rows stands as wrong, since two of its three labels have slipped."""
        return min(self.rate**2 * (2 - self.rate), 1)

    def leave_no_room(self, target: float) -> bool:
        return self.found >= _FEWEST_TO_JUDGE and self.standing_rate >= _ROOM * target
