"""What the assets of one run share."""

from dataclasses import dataclass, field

from gatecal.errors import Check
from gatecal.promotion import Offer, Run
from gatecal.workspace import Workspace

RESOURCE = "gatecal"


@dataclass
class Session:
    workspace: Workspace
    run: Run
    offers: dict[str, Offer] = field(default_factory=dict)
    errors: dict[str, Exception] = field(default_factory=dict)
    checks: dict[str, list[Check]] = field(default_factory=dict)
