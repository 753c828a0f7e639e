"""What a gate that learns costs as time goes by.

python -m benchmarks.fallback_costs year        a pool of 144 items that is edited every day, with 100 requests a day
python -m benchmarks.fallback_costs requests    ten million requests of a scores gate, of which a twentieth are checked

The ten million go straight to the log's writer, without being decided. Neither part starts Dagster.
"""

import resource
import sys
import time
import warnings
from unittest import mock

import numpy as np

from benchmarks import streams
from benchmarks.fallback import POOL, PROJECT, look
from benchmarks.projects import calibrate, scratch
from gatecal import Gate
from gatecal.learning.budget import DAY
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.release.lineage.prune import tidy
from gatecal.serving.request_log import RequestLog, Writer

SCORES = '[gates.gate]\nkind = "scores"\ntraffic = "log"\nlabels_from = "fallback"\ntarget = { error = 0.05 }\n'
BETWEEN_LOOKS = 100_000


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def kept_up(folder):
    """Return the seconds that a look takes, with any run that it calls for."""
    started = time.process_time()
    look(folder)
    with Workspace(ProjectFile.load(folder)) as workspace:
        tidy(workspace)
    return time.process_time() - started


def say(when, seconds, folder):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    sizes = (
        f"store {megabytes(folder / '.gatecal'):.1f} MB, request log {megabytes(folder / 'log' / '_requests'):.1f} MB"
    )
    print(f"{when}: {np.mean(seconds):.2f} s a look, {sizes}, peak memory {peak:.0f} MB", flush=True)


def year(folder):
    table, random = streams.table("clinc150")[["text", "answer"]], np.random.default_rng(0)
    table = table[table["answer"].isin(table["answer"].unique()[:12])]
    (folder / "gatecal.toml").write_text(PROJECT + POOL)
    pool, clock, seconds, gate = table.sample(144, random_state=0), time.time, [], None
    for day in range(1, 366):
        with mock.patch("time.time", lambda day=day: clock() + day * DAY):
            pool.iloc[day % 144] = table.iloc[random.integers(len(table))]
            pool.to_csv(folder / "pool.csv", index=False)
            seconds.append(kept_up(folder))
            gate = gate or Gate.open(folder / "gatecal.toml", "gate")
            for start in range(10):
                rows = table.sample(10, random_state=10 * day + start)
                for outcome, answer in zip(gate.ask_many(rows["text"]), rows["answer"], strict=True):
                    if outcome.action != "accept":
                        gate.feedback(outcome.id, answer=answer)
        if day in (30, 90, 180, 270, 365):
            say(f"day {day}", seconds[-20:], folder)
    gate.flush()  # The log would otherwise be written while its folder is removed.


def requests(folder):
    (folder / "gatecal.toml").write_text(SCORES)
    calibrate(folder)
    writer, random, seconds = Writer(RequestLog(folder / "log", "gate")), np.random.default_rng(0), []
    for count in range(BETWEEN_LOOKS, 10_000_001, BETWEEN_LOOKS):
        for score, draw in random.random((BETWEEN_LOOKS, 2)).tolist():
            line = {"at": time.time(), "action": "check" if draw < 0.05 else "accept", "chance": 0.05, "kind": "scores"}
            request = writer.add(line | {"space": None, "numbers": [score], "names": []})
            if draw < 0.05:
                writer.add({"at": time.time(), "about": request["id"], "right": score > 0.02})
        writer.write()
        seconds.append(kept_up(folder))
        if count in (1_000_000, 2_500_000, 5_000_000, 7_500_000, 10_000_000):
            say(f"{count:,} requests", seconds[-5:], folder)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with scratch() as place:
        {"year": year, "requests": requests}[sys.argv[1]](place)
