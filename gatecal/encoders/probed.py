"""Models that show no revision. Such a model is known by how it embeds a few fixed texts."""

from dataclasses import replace

from gatecal.base.digests import Json, digest, unseal
from gatecal.encoders.base import EmbeddingModel, Encoder, TextModelSettings
from gatecal.errors import InputError
from gatecal.store.artifacts import MANIFEST, Store


class ProbedSettings(TextModelSettings):
    def whereabouts(self) -> object:
        """Where the model is reached. An answer is reused only while this stays the same."""
        return None

    def prober(self, model: EmbeddingModel) -> Encoder:
        """The encoder to send the probe texts to."""
        return self.load(model)

    def identify(self, model: EmbeddingModel, store: Store, max_age: float) -> EmbeddingModel:
        question = ["probes", model.declared, self.whereabouts()]
        if answer := store.recall(question, max_age):
            return replace(model, **answer)

        from gatecal.record import probes

        last = store.recall(question)
        try:
            found = self.prober(model).encode([self.query_prefix + text for text in probes.TEXTS])
        except InputError as error:
            if last is None:
                raise
            note = f"{model.name} could not be probed, so it is taken as unchanged: {error}"
            return replace(model, **store.remember(question, {**last, "note": note}))
        # Replies jitter, so a model is recognised by a match with one seen before, not by a digest of today's reply.
        for known in [*_probed_before(model, store), *([last] if last else [])]:
            if probes.agree(probes.unpack(known["probes"]), found.vectors):
                break
        else:
            packed = probes.pack(found.vectors)
            known = {"revision": digest(packed)[:16], "probes": packed}
        answer = {"revision": known["revision"], "probes": known["probes"], "note": None}
        return replace(model, **store.remember(question, answer))


def _probed_before(model: EmbeddingModel, store: Store) -> list[Json]:
    manifests = [unseal(path.read_bytes()) for path in sorted(store.root.glob(f"artifacts/models/*/{MANIFEST}"))]
    return [manifest["meta"] for manifest in manifests if manifest and manifest["meta"]["model"] == model.declared]
