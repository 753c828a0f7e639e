"""The tracer-llm package on the streams of benchmarks.fallback, with the same vectors and a 95% agreement.

python -m benchmarks.tracer_llm PYTHON [STREAM...]    PYTHON is that of an environment with tracer-llm

As its README says, each deferred request becomes a trace, and it is fitted again on all of them. That is done every
other day. A pool's items are its first traces.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

DAYS_BETWEEN_FITS = 2


def route(folder):
    """This part runs in the other environment."""
    import tracer

    given = np.load(folder / "stream.npz")
    vectors, answers, days = given["vectors"], given["answers"], given["days"]
    handled, served = np.zeros(len(days), bool), np.zeros_like(answers)
    config = tracer.FitConfig(target_teacher_agreement=0.95, verbose=False)
    for day in range(1, days.max() + 1, DAYS_BETWEEN_FITS):
        if len(traces := np.flatnonzero((days < day) & ~handled)):
            lines = (json.dumps({"input": str(row), "teacher": answers[row]}) for row in traces)
            (folder / "traces.jsonl").write_text("\n".join(lines))
            fitted = tracer.fit(folder / "traces.jsonl", folder / str(day), vectors[traces], config)
            if fitted.manifest.selected_method:
                rows = np.flatnonzero((days >= day) & (days < day + DAYS_BETWEEN_FITS))
                found = tracer.load_router(folder / str(day)).predict_batch(vectors[rows])
                handled[rows], served[rows] = found["handled"], [label or "" for label in found["labels"]]
    np.savez(folder / "routed.npz", handled=handled[days > 0], served=served[days > 0])


def main(python, names):
    from benchmarks import streams
    from benchmarks.projects import scratch

    for name in names or streams.STREAMS:
        stream = streams.named(name, 0)
        with scratch() as folder:
            np.savez(
                folder / "stream.npz",
                vectors=streams.vectors(stream.name)[np.r_[stream.pool_rows, stream.rows]],
                answers=np.r_[streams.intents(stream.name)[stream.pool_rows], stream.answers].astype(str),
                days=np.r_[np.zeros(len(stream.pool_rows), int), stream.days],
            )
            subprocess.run([python, "-P", "-W", "ignore", __file__, "--route", folder], check=True)
            routed = np.load(folder / "routed.npz")
            found = streams.figures(stream, routed["handled"], routed["served"])
        print(f"{name}: " + ", ".join(f"{column} {value:.1f}" for column, value in found.items()), flush=True)


if __name__ == "__main__":
    route(Path(sys.argv[2])) if sys.argv[1] == "--route" else main(sys.argv[1], sys.argv[2:])
