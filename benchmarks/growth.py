"""CLINC150 grown from 750 to 15,000 items: the FAR of a frozen cut beside that of a managed gate with headroom."""

import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from benchmarks import datasets
from benchmarks.projects import GIVEN_VECTORS, calibrate, scratch, vector_table
from gatecal.encoders.backends import DEFAULT_MODEL
from gatecal.encoders.onnx.settings import OnnxSettings
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.release.looking import look_at
from gatecal.store.artifacts import Store

SEEDS = 10
SIZES = np.geomspace(750, 15_000, 43).round().astype(int)  # 7.4% a step, so the gate is also seen just under its limit


def grow(seed, items, positives, negatives):
    """For each size, the FAR of both cuts on the half of the negatives that neither was calibrated on."""
    random = np.random.default_rng(seed)
    items = random.permutation(items)
    seen, unseen = np.split(random.permutation(negatives), 2)
    best_so_far = np.maximum.accumulate(unseen @ items.T, axis=1)
    rates = []
    with scratch() as folder:
        labelled = vector_table(np.vstack([positives, seen]), label=[1] * len(positives) + [0] * len(seen))
        pq.write_table(labelled, folder / "queries.parquet")
        frozen_gate = GIVEN_VECTORS[GIVEN_VECTORS.index("[gates") :].replace("gates.gate", "gates.frozen")
        (folder / "gatecal.toml").write_text(f"{GIVEN_VECTORS}beta = 20\nheadroom = true\n{frozen_gate}")
        for size in SIZES:
            pq.write_table(vector_table(items[:size]), folder / "pool.parquet", use_dictionary=False)
            if size == SIZES[0]:
                frozen = calibrate(folder, "frozen")
            with Workspace(ProjectFile.load(folder)) as workspace:  # the sensors' own question
                if look_at(workspace, "gate").verdict.state != "fresh":
                    managed = calibrate(folder)
            rates.append(
                [
                    np.mean(best_so_far[:, size - 1] >= record["operating_point"]["t_high"])
                    for record in (frozen, managed)
                ]
            )
    return rates


def plot(rates, path):
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(SIZES, rates[:, 0], color="#d9652b", label="cut frozen at 750 items")
    axes.plot(SIZES, rates[:, 1], color="#1f6fb2", label="managed gate with headroom")
    axes.axhline(0.05, linestyle=":", color="#777", label="target")
    axes.set(xscale="log", xlabel="items in the pool (CLINC150)", ylabel="unseen negatives accepted", ylim=(0, None))
    ticks = [750, 1500, 3000, 6000, 15_000]
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    with scratch() as home:
        encoder = OnnxSettings(name=DEFAULT_MODEL).locate(Path()).today(Store(home)).load()
    parts = (datasets.clinc("train"), datasets.clinc("test")[::5], datasets.clinc("oos_test", "oos_val", "oos_train"))
    vectors = [encoder.encode(rows["text"].tolist()).vectors for rows in parts]
    mean = np.mean([grow(seed, *vectors) for seed in range(SEEDS)], axis=0)
    print("| items | frozen FAR | managed FAR |\n|---|---|---|")
    for size, (frozen, managed) in zip(SIZES, mean, strict=True):
        print(f"| {size:,} | {frozen:.1%} | {managed:.1%} |")
    print(f"Over {SEEDS} seeds, managed FAR is {mean[:, 1].mean():.1%} on average and {mean[:, 1].max():.1%} at worst.")
    plot(mean, sys.argv[1] if len(sys.argv) > 1 else "docs/growth.png")
