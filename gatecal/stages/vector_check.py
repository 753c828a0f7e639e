"""Whether given vectors come from the gate's model. A sample of their texts is embedded again to tell."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.base.roles import EMBEDDED_AS, as_embedded
from gatecal.encoders.base import EmbeddingModel
from gatecal.sources.rules.built_in import MOST_LEFT_OUT
from gatecal.stats.similarity import closeness

if TYPE_CHECKING:
    from gatecal.stages.resources import Resources
    from gatecal.stages.segments import Items

SAMPLE_ROWS = 200
# Half precision and another runtime stay above this. Another model, or another prefix, does not.
_LEAST_COSINE = 0.99


class Sample(NamedTuple):
    rows: int  # how many it stands for
    texts: list[str]
    vectors: Floats


def samples_of(items: "Items") -> Iterator[Sample]:
    """Take a sample from each segment, so that a few new rows are looked at as closely as many old ones."""
    vectors = items.vectors() if len(items) else None
    for positions in items.in_segments() if vectors else ():
        assert vectors
        drawn = positions[:SAMPLE_ROWS]
        texts = items["text"].take(drawn).tolist()
        if EMBEDDED_AS in items:
            texts = as_embedded(texts, items[EMBEDDED_AS].take(drawn))
        yield Sample(len(positions), texts, vectors[drawn])


def check(
    engine: "Resources", model: EmbeddingModel, prefix: str, samples: Callable[[], Iterable[Sample]], about: str
) -> Json:
    """Return the `share` of rows whose vectors are not the model's, a `message`, and whether that `blocks` the gate.

    `about` is the table's key, under which the answer is remembered.
    """

    def compare(sample: Sample) -> Json:
        vectors, truncated = engine.encoder(model, cached=False).encode([prefix + text for text in sample.texts])
        if vectors.shape != sample.vectors.shape:
            return {"sampled": len(vectors), "differing": len(vectors)}
        # The store's writer may have cut a long text at another length.
        differs = ~(closeness(vectors, sample.vectors, "cosine") >= _LEAST_COSINE) & ~truncated
        return {
            "sampled": len(vectors) if truncated.all() else int((~truncated).sum()),
            "differing": int(differs.sum()),
        }

    def estimate() -> Json:
        rows = 0
        affected = 0.0
        sampled = 0
        differing = 0
        for sample in (sample for sample in samples() if sample.texts):
            question = [
                "sample",
                model.key,
                prefix,
                sample.texts,
                hashlib.sha256(sample.vectors.tobytes()).hexdigest(),
            ]
            found = engine.store.memo(question, lambda sample=sample: compare(sample))  # type: ignore[misc]
            rows += sample.rows
            affected += sample.rows * found["differing"] / found["sampled"]
            sampled += found["sampled"]
            differing += found["differing"]
        share = affected / max(rows, 1)
        message = (
            f"about {share:.{0 if share >= 0.01 else 2}%} of the stored vectors are not what {model.name} "
            f"gives for their texts ({differing:,} of {sampled:,} sampled rows)"
        )
        return {"share": share, "message": message if differing else None, "blocks": share > MOST_LEFT_OUT}

    return engine.store.memo(["given vectors", model.key, prefix, about], estimate)


def refusal(found: Json) -> str:
    return (
        f"No record is made, since {found['message']}. Embed every row with one model, and name that model, "
        "with its `document_prefix`, in the project file."
    )
