"""What depends on what: one Dagster asset for each stage, built from the project file."""
