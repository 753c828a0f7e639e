"""When things run: the Dagster definitions of a project, its sensors and its schedules."""

from gatecal.pipelines.build import build_definitions

__all__ = ["build_definitions"]
