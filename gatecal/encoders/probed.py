"""Models that show no revision. Such a model is known by how it embeds a few fixed texts."""

from dataclasses import replace

from gatecal.base.digests import Json, digest
from gatecal.encoders.base import PAIR, EmbeddingModel, Encoder, TextModelSettings
from gatecal.errors import InputError
from gatecal.old_formats import models as old_models
from gatecal.store.artifacts import Store

_SECONDS_FOR_A_PROBE = 10  # a sensor's tick has 60
_REPEATS = 3
_NOISE_MARGIN = 4
_LEAST_TOLERANCE = 5e-5
_MOST_TOLERANCE = 0.05


class ProbedSettings(TextModelSettings):
    def location(self) -> object:
        """Return where the model is reached. An answer is reused only while this stays the same."""
        return None

    def identify(self, model: EmbeddingModel, store: Store, max_age: float) -> EmbeddingModel:
        question = ["probes", model.declared, self.location()]
        if answer := store.recall(question, max_age):
            return replace(model, **answer)
        seen = [{name: meta[name] for name in ("revision", "probes")} for meta in model.seen_before(store)]
        last = store.recall(question) or next(iter(seen), None)
        hurried = replace(model, patience=_SECONDS_FOR_A_PROBE) if last or max_age else model
        try:
            known = _recognised(hurried.load(), self.prefix(PAIR), [*seen, *filter(None, [last])], store)
        except InputError as error:
            if last is None:
                raise
            note = f"{model.name} could not be probed, so it is taken as unchanged: {error}"
            return replace(model, **store.remember(question, {**last, "note": note}))
        answer = {"revision": known["revision"], "probes": known["probes"], "note": None}
        return replace(model, **store.remember(question, answer))


def probed(encoder: Encoder, prefix: str) -> Json:
    """Return its answers to the probes. A long one that it refuses is left out."""
    from gatecal.record import probes

    texts = list(probes.TEXTS)
    vectors = list(encoder.encode([prefix + text for text in probes.TEXTS]).vectors)
    for text in probes.LONG_TEXTS:
        try:
            (vector,) = encoder.encode([prefix + text]).vectors
        except (ValueError, RuntimeError, IndexError):  # as a user's own function may raise past its limit
            continue
        if vector.any():
            texts.append(text)
            vectors.append(vector)
    return probes.pack(vectors, texts)


def _recognised(encoder: Encoder, prefix: str, seen: list[Json], store: Store) -> Json:
    """Replies jitter, so a model is known by a match with one seen before, and not by a digest of today's reply."""
    from gatecal.record.probes import TOLERANCE

    def matching(answer: Json, noise: float) -> Json | None:
        for known in seen:
            tolerance = max(known["probes"].get("tolerance") or TOLERANCE, noise)
            if _distance(known["probes"], answer) < tolerance:
                first = old_models.long_probes(known, answer, store)
                if first is None or _distance(first, answer) < tolerance:
                    return known
        return None

    answers = [probed(encoder, prefix)]
    if known := matching(answers[0], 0):
        return known
    answers += [probed(encoder, prefix) for _ in range(_REPEATS - 1)]
    noise = max(_distance(answers[i], answers[i - 1]) for i in range(len(answers)))
    tolerance = min(max(_NOISE_MARGIN * noise, _LEAST_TOLERANCE), _MOST_TOLERANCE)
    found = next(filter(None, (matching(answer, tolerance) for answer in answers)), None)
    return found or {"revision": digest(answers[0])[:16], "probes": {**answers[0], "tolerance": tolerance}}


def _distance(one: Json, other: Json) -> float:
    """Return the distance on the probes that both have."""
    from gatecal.record import probes

    shared = [text for text in one["texts"] if text in other["texts"]]
    return probes.distance(*(probes.unpack(side)[list(map(side["texts"].index, shared))] for side in (one, other)))
