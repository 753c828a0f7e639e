"""The code location that workspace.yaml and `gatecal serve` load. GATECAL_PROJECT names the project file."""

from pathlib import Path

from dagster import Definitions, definitions, in_process_executor
from gatecal.pipelines.build import build_definitions

from gatecal.store.layout import default_project


@definitions
def defs() -> Definitions:
    # The executor of the UI's Materialize button.
    return Definitions.merge(
        build_definitions(Path(default_project()).absolute()), Definitions(executor=in_process_executor)
    )
