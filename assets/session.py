"""What the assets of one run share."""

from dataclasses import dataclass, field

from gatecal.errors import Check
from gatecal.lifecycle.promotion import PromotionResult, Run
from gatecal.project.workspace import Workspace

RESOURCE = "gatecal"


@dataclass
class Session:
    workspace: Workspace
    run: Run
    offers: dict[str, PromotionResult] = field(default_factory=dict)
    errors: dict[str, Exception] = field(default_factory=dict)
    checks: dict[str, list[Check]] = field(default_factory=dict)
