"""The version of each stage. Raise one whenever the stage would give another result for the same inputs.

The version is part of the stage's key, so a corrected stage never reuses an old result. A test
fails when a result changes and its version does not.
"""

from gatecal.base.digests import Json

VERSIONS = {
    "snapshot": 3,
    "model": 1,
    "embeddings": 1,
    "readability": 1,
    "index": 1,
    "temperature": 1,
    "answer_space": 1,
    "lesson": 1,
    "passages": 1,
    "candidates": 3,
    "scores": 2,
    "learned": 3,
    "signals": 2,
    "second_scores": 2,
    "features": 1,
    "memory": 1,
    "record": 2,
}


def versioned(stage: str, params: Json) -> Json:
    """Return a stage's parameters with its version. Version 1 adds nothing, so that the oldest keys still hold."""
    return params if VERSIONS[stage] == 1 else {**params, "version": VERSIONS[stage]}


def is_outdated(stage: str, manifest: Json) -> bool:
    """Return whether an artifact was made by another version of its stage than today's."""
    return bool(manifest["params"].get("version", 1) != VERSIONS[stage])
