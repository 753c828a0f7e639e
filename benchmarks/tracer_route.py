"""tracer-llm on one stream, in an environment of its own: python tracer_route.py IN.npz OUT.npz

As its README says, it is first fitted on 2,000 traces, and then updated with those of the requests that it defers.
"""

import json
import sys
from pathlib import Path

import numpy as np
import tracer

FIRST_TRACES = 2000
NEW_TRACES = 1000  # for each update
BETWEEN_LOOKS = 250
TREES = ("dt", "rf", "et", "gbt", "xgb")  # With 77 intents, these take many minutes for each fit.


def write_traces(rows, answers):
    lines = (json.dumps({"input": str(row), "teacher": answers[row]}) for row in rows)
    Path("traces.jsonl").write_text("\n".join(lines))
    return "traces.jsonl"


def main(source, target):
    given = np.load(source)
    vectors = given["vectors"]
    answers = given["answers"].tolist()
    config = tracer.FitConfig(target_teacher_agreement=0.95, skip_candidates=TREES, verbose=False)
    served = np.full(len(answers), "", object)
    router = None
    is_fitted = False
    deferred = []
    for start in range(0, len(answers), BETWEEN_LOOKS):
        rows = np.arange(start, min(start + BETWEEN_LOOKS, len(answers)))
        if len(deferred) >= (NEW_TRACES if is_fitted else FIRST_TRACES):
            fit = tracer.update if is_fitted else tracer.fit
            result = fit(write_traces(deferred, answers), ".tracer", vectors[deferred], config)
            router = tracer.load_router(".tracer") if result.manifest.selected_method else None
            is_fitted = True
            deferred = []
        if router:
            found = router.predict_batch(vectors[rows])
            served[rows] = np.where(found["handled"], np.array(found["labels"], object), "")
        deferred += rows[served[rows] == ""].tolist()
    np.savez(target, served=served.astype(str))


if __name__ == "__main__":
    main(*sys.argv[1:])
