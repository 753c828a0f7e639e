"""tracer-llm beside a gate that learns, on the same stream and vectors. It needs uv.

python -m benchmarks.tracer_llm [STREAM] [SEED]
"""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np

from benchmarks import fallback, streams
from benchmarks.projects import scratch


def tracer_figures(name, seed):
    stream = streams.named(name, seed)
    alone = [sys.executable, "-m", "uv", "run", "--quiet", "--isolated", "--no-project", "--with", "tracer-llm==0.3.3"]
    with scratch() as folder:
        np.savez(
            folder / "in.npz", vectors=streams.vectors(stream.name)[stream.rows], answers=stream.answers.astype(str)
        )
        subprocess.run(
            [*alone, Path(__file__).with_name("tracer_route.py"), "in.npz", "out.npz"], cwd=folder, check=True
        )
        served = np.load(folder / "out.npz")["served"]
    return streams.figures(stream, served != "", served)


def main(name="banking-month", seed="0"):
    warnings.simplefilter("ignore")
    for product, measure in (("tracer-llm", tracer_figures), ("gatecal", fallback.figures)):
        found = measure(name, int(seed))
        print(f"{product}: " + ", ".join(f"{figure} {value:.1f}" for figure, value in found.items()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
