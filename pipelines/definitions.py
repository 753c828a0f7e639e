"""The code location that workspace.yaml and `gatecal serve` load. GATECAL_PROJECT names the project file."""

from dagster import Definitions, definitions, in_process_executor
from gatecal.pipelines.build import build_definitions

from gatecal.base.paths import local_path
from gatecal.store.layout import default_project


@definitions
def defs() -> Definitions:
    # The executor of the UI's Materialize button.
    return Definitions.merge(
        build_definitions(local_path(default_project(), "A project file").absolute()),
        Definitions(executor=in_process_executor),
    )
