"""What the assets of one run share."""

from dataclasses import dataclass, field
from typing import Any

from dagster import AssetKey

from gatecal.errors import Check
from gatecal.project.workspace import Workspace
from gatecal.release.building import Run
from gatecal.release.looking import Look
from gatecal.release.promotion import PromotionResult

RESOURCE = "gatecal"
GATE_LOADER = "gatecal_gate"


@dataclass
class Session:
    workspace: Workspace
    run: Run
    offers: dict[str, PromotionResult] = field(default_factory=dict)
    looks: dict[str, Look] = field(default_factory=dict)
    errors: dict[str, Exception] = field(default_factory=dict)
    checks: dict[str, dict[AssetKey, list[Check]]] = field(default_factory=dict)  # by gate and asset
    versions: dict[AssetKey, str] = field(default_factory=dict)
    tables: dict[tuple[str, str], Any] = field(default_factory=dict)  # merged ones, by gate and record
    exit: KeyboardInterrupt | SystemExit | None = None  # raised within a step, where Dagster takes it for a failure

    def checks_of(self, gate: str) -> list[Check]:
        return [check for checks in self.checks.get(gate, {}).values() for check in checks]
