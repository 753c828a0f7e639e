"""A sitting is one person at one task, in one tab."""

from typing import Annotated, Literal

from pydantic import StringConstraints

from gatecal.http.bodies import Body

Task = Literal["queue", "audit", "review", "disagreements"]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=120)]

LEASE_SECONDS = 10 * 60  # The page renews its leases several times a minute.


class Sitting(Body):
    by: Name
    task: Task
    tab: Name
