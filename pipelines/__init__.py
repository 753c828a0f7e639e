"""When things run: the Dagster definitions of a project, its sensors and its schedules."""

from gatecal.pipelines.build import GatecalComponent, build_definitions

__all__ = ["GatecalComponent", "build_definitions"]
