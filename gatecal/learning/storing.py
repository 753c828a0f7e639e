"""A learner as plain arrays, which need no pickling. A learner that is restored goes on exactly as the stored one."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatecal.learning.calibration import Calibration, Calibrator, Example
from gatecal.learning.learner import Learner
from gatecal.learning.misses import Misses
from gatecal.learning.shelf import Centre, Shelf
from gatecal.learning.whitening import Whitening

Arrays = Mapping[str, NDArray[Any]]


def calibrator_arrays(calibrator: Calibrator) -> Arrays:
    signals, right, requests = calibrator.arrays()
    fitted = asdict(calibrator.calibration) if calibrator.calibration else {}
    return fitted | {
        "signals": signals,
        "right": right,
        "requests": requests,
        "unfitted": np.array(calibrator.unfitted),
    }


def restore_calibrator(arrays: Arrays) -> Calibrator:
    calibrator = Calibrator()
    calibrator.examples.extend(map(Example, arrays["signals"], arrays["right"].tolist(), arrays["requests"].tolist()))
    calibrator.unfitted = int(arrays["unfitted"])
    if "weights" in arrays:
        calibrator.calibration = Calibration(*(arrays[field.name] for field in fields(Calibration)))
    return calibrator


def learner_arrays(learner: Learner) -> Arrays:
    """They hold no request's text. Scopes and answers are as they were given."""
    memory = learner.memory
    shelves = [memory.pool, *memory.scopes.values()]
    names = {
        "counts": [memory.limit, memory.size, memory.position, memory.unfitted],
        "scopes": list(memory.scopes),
        "sizes": [shelf.size for shelf in shelves],
        "centres": [[(code, centre.size) for code, centre in shelf.centres.items()] for shelf in shelves],
        "answers": list(memory.answers.items()),
        "withdrawn": sorted(memory.withdrawn),
        "misses": [(*key, *run) for key, run in learner.misses.items()],
    }
    return {
        **calibrator_arrays(learner.calibrator),
        "names": np.frombuffer(json.dumps(names).encode(), np.uint8),
        "vectors": np.concatenate([shelf.vectors for shelf in shelves]),
        "items": np.concatenate([shelf.items for shelf in shelves]),
        "centres": np.array([centre.total for shelf in shelves for centre in shelf.centres.values()], np.float32),
        "whitening_mean": memory.whitening.mean,
        "whitening_matrix": memory.whitening.matrix,
    }


def restore_learner(arrays: Arrays) -> Learner:
    names = json.loads(arrays["names"].tobytes())
    learner = Learner(len(arrays["whitening_mean"]))
    learner.calibrator = restore_calibrator(arrays)
    learner.misses = {(scope, answer): Misses(*run) for scope, answer, *run in names["misses"]}
    memory = learner.memory
    memory.limit, memory.size, memory.position, memory.unfitted = names["counts"]
    memory.whitening = Whitening(arrays["whitening_mean"], arrays["whitening_matrix"])
    memory.answers = dict(names["answers"])
    memory.codes = {answer: code for code, answer in memory.answers.items()}
    memory.withdrawn = set(names["withdrawn"])
    ends = np.cumsum(names["sizes"])[:-1]
    totals = iter(arrays["centres"])
    parts = zip(np.split(arrays["vectors"], ends), np.split(arrays["items"], ends), names["centres"], strict=True)
    memory.pool, *shelves = (
        Shelf(vectors.copy(), items.copy(), {code: Centre(next(totals).copy(), size) for code, size in centres})
        for vectors, items, centres in parts
    )
    memory.scopes = dict(zip(names["scopes"], shelves, strict=True))
    return learner
