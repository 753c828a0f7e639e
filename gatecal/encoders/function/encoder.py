"""The encoder around an embedding function or model that the user hands in."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.encoders.base import DOCUMENT, PAIR, QUERY, Encoded, Encoder, unmarked
from gatecal.encoders.function.naming import name_of
from gatecal.encoders.local.tokens import Tokenizer
from gatecal.errors import InputError
from gatecal.record import probes
from gatecal.stats.similarity import unit


class OwnEncoder(Encoder):
    """`tokenizer` is the model's, where gatecal has it: it tells what is truncated or unreadable."""

    def __init__(self, model: Any, normalize: bool = False, tokenizer: Tokenizer | None = None) -> None:
        if isinstance(model, str | bytes) or not (callable(model) or {"encode", "embed_documents"} & set(dir(model))):
            raise InputError(
                f"A {type(model).__name__} cannot embed texts. Give a function from a list of texts to their vectors, "
                "a sentence-transformers model or a LangChain Embeddings."
            )
        self.model = model
        self.normalize = normalize
        owner = getattr(model, "__self__", model)
        backend = getattr(getattr(owner, "tokenizer", None), "backend_tokenizer", None)
        self.is_local = backend is not None  # It is a sentence-transformers model.
        self.tokenizer = tokenizer or (backend and Tokenizer(backend.to_str(), getattr(owner, "max_seq_length", None)))

    def encode(self, texts: Sequence[str]) -> Encoded:
        task, plain = unmarked(texts)
        if task != PAIR and self._has_tasks:
            found = getattr(self.model, f"encode_{task}")(plain)
        elif not hasattr(self.model, "embed_documents"):
            found = getattr(self.model, "encode", self.model)(plain)
        elif task == DOCUMENT or self._is_symmetric:
            found = self.model.embed_documents(plain)
        else:
            found = list(map(self.model.embed_query, plain))
        truncated = self.tokenizer.encode(plain)[1] if self.tokenizer else np.zeros(len(texts), dtype=bool)
        return Encoded(self._checked(found, len(texts)), truncated)

    def unreadable(self, texts: Sequence[str]) -> Sequence[bool]:
        return self.tokenizer.unreadable(texts) if self.tokenizer else super().unreadable(texts)

    @cached_property
    def _has_tasks(self) -> bool:
        """Return whether it is a sentence-transformers model with prompts or routes for queries and documents."""
        if not hasattr(self.model, "encode_query"):
            return False
        prompts = getattr(self.model, "prompts", {QUERY: True})
        return bool(prompts.get(QUERY) or prompts.get(DOCUMENT) or hasattr(self.model[0], "sub_modules"))

    @cached_property
    def _is_symmetric(self) -> bool:
        """Return whether queries may go in batches too, which LangChain offers only for documents."""
        return probes.agree(self.model.embed_documents([probes.TEXTS[0]])[0], self.model.embed_query(probes.TEXTS[0]))

    def _checked(self, found: Any, count: int) -> Floats:
        found = found.detach().cpu().float() if hasattr(found, "detach") else found  # a PyTorch tensor
        try:
            vectors = np.asarray(found.toarray() if hasattr(found, "toarray") else found, dtype=np.float32)
        except (TypeError, ValueError):
            vectors = np.empty(0, np.float32)
        if vectors.ndim != 2 or len(vectors) != count or not np.isfinite(vectors).all():
            raise InputError(
                f"{name_of(self.model)} must return one finite vector for each text of a list, all of one length. "
                f"For {count} texts it returned a {type(found).__name__} of shape {vectors.shape}."
            )
        return np.nan_to_num(unit(vectors)).astype(np.float32) if self.normalize else vectors
