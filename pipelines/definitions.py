"""The code location that workspace.yaml and `gatecal serve` load. GATECAL_PROJECT names the project file."""

import os

from dagster import Definitions, definitions
from gatecal.pipelines.build import build_definitions

from gatecal.store.layout import PROJECT_FILE


@definitions
def defs() -> Definitions:
    return build_definitions(os.environ.get("GATECAL_PROJECT", PROJECT_FILE))
