"""Measurements on public data. Run each as `python -m benchmarks.NAME`, with GATECAL_DATA set."""
