"""From a release's files to the `Decider` that answers `ask`."""

import json
import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.encoders.backends import stored_model
from gatecal.encoders.base import (
    ANOTHER_MODEL,
    DOCUMENT,
    PAIR,
    QUERY,
    EmbeddingModel,
    Encoder,
    ModelError,
    mark,
    unmarked,
)
from gatecal.encoders.function.encoder import OwnEncoder
from gatecal.encoders.function.naming import name_of
from gatecal.encoders.function.settings import FunctionSettings
from gatecal.encoders.local.settings import LocalSettings
from gatecal.encoders.local.tokens import tokenizer_in
from gatecal.encoders.onnx import eight_bits
from gatecal.encoders.timed import TimedEncoder
from gatecal.errors import InputError, UnavailableError, needs_full_install
from gatecal.kinds.context.retrieval import TERMS_FILE, WINDOWS_FILE, Retriever
from gatecal.kinds.context.selecting import ContextDecider
from gatecal.kinds.registry import KINDS
from gatecal.record import probes
from gatecal.record.addresses import with_address
from gatecal.scoring.decider import Decider, Search
from gatecal.scoring.pool import Pool, number_answers
from gatecal.scoring.pool_signals import SPACE_FILE, AnswerSpace
from gatecal.search.neighbours import Neighbours
from gatecal.search.vectors import Stacked, Vectors
from gatecal.serving.deadlines import Deadlines
from gatecal.serving.own_search import OwnSearch, SearchFunction
from gatecal.serving.places import Release

_TOLERANCE_OF_EIGHT_BITS = 0.02  # Another processor's last bits can tip a rounding. The graph is known by its digest.


class Loader:
    """`encoder` and `search` are the service's own, where it has given them."""

    def __init__(self, encoder: Any, search: Any, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self._own = None if encoder is None else OwnEncoder(encoder)
        self._timed_own = self._own and self._timed(self._own)
        self._search = search and SearchFunction(search, deadlines)
        self._is_serving = False
        self._prefixes = dict[str | None, str | None]()
        self._encoders = dict[str, Encoder]()

    def own_prefix(self, release: Release) -> str | None:
        """What to put before a text for the service's encoder to match the probes; None if nothing makes it match."""
        record = release.record
        if self._own is None or self._timed_own is None or record.probes is None:
            return mark(KINDS[record.kind].task)
        if record.space_version not in self._prefixes:
            task = KINDS[record.kind].task
            own = self._timed_own if self._prefixes else self._own  # Its first call may load a model.
            # The service's function may add the prefix itself.
            matching = (
                prefix
                for prefix in dict.fromkeys((mark(task) + _prompt(release, task), mark(task)))
                if _matches(own, prefix, release)
            )
            try:
                self._prefixes[record.space_version] = next(matching, None)
            except UnavailableError:
                return None
        return self._prefixes[record.space_version]

    def document_prefix(self, release: Release) -> str:
        if self._own is None:
            return stored_model(release.parts["model"]).prefix(DOCUMENT)
        adds_its_own = _prompt(release, QUERY) and self.own_prefix(release) == mark(QUERY)
        return mark(DOCUMENT) + ("" if adds_its_own else _prompt(release, DOCUMENT))

    def load(self, release: Release) -> Decider:
        record = release.record
        kind = KINDS[release.record.kind]
        files = release.files()
        if kind.merges_rows:
            return self._of_a_table(release, files)
        if not kind.texts:
            raise InputError(f"Gate '{record.gate}' decides another engine's scores, and cannot be asked. Use decide.")
        models = {role: stored_model(meta) for role, meta in release.parts.items() if role != "store"}
        encoders = {
            model.key: self._encoders.get(model.key) or self._encoder(role, model, release, files)
            for role, model in models.items()
            if role == "model" or record.asks_a_second_stage
        }
        model = models.get("model")
        second = models.get("second_model")
        encoder = encoders[model.key] if model else self._timed_own
        lacks_second = record.asks_a_second_stage and record.settings.second_stage == "model" and not second
        if encoder is None or lacks_second:
            raise InputError(
                "A record alone holds no model. Pass encoder=, or use Gate.open on a project or a saved gate."
            )
        prefix = (self.own_prefix(release) or "") if self._own else model.prefix(kind.task) if model else ""
        if record.learning and self._search:
            raise InputError(f"Gate '{record.gate}' searches its own memory. Open it without search=.")
        searches = kind.searches_pool and record.settings.has_pool and not record.learning
        search = self._searching(release, files, encoder) if searches else None
        self._encoders = encoders
        self._is_serving = True
        plain = Decider(
            record, encoder, prefix, search=search, cross_encoder=encoders.get(second.key) if second else None
        )
        return self._of_a_context(plain, release, files) if kind.selects_passages else plain

    def _of_a_context(self, plain: Decider, release: Release, files: dict[str, Path]) -> Decider:
        if TERMS_FILE not in files:
            raise InputError("A record alone holds no term statistics. Use Gate.open on a project or a saved gate.")
        assert plain.encoder
        # The windows are those of the certified pool, which a service's own search does not number alike.
        own = {name: files[name] for name in (TERMS_FILE, *[WINDOWS_FILE] * (not self._search)) if name in files}
        prefixes = (plain.prefix, self.document_prefix(release))
        retriever = Retriever(plain.encoder, *prefixes, plain.search, plain.cross_encoder, own)
        _ = retriever.terms, retriever.windows  # Their files may be gone by the first request.
        return ContextDecider(plain.record, plain.encoder, plain.prefix, search=plain.search, retriever=retriever)

    def _of_a_table(self, release: Release, files: dict[str, Path]) -> Decider:
        with needs_full_install("Asking a table gate"):
            from gatecal.kinds.table import asking

        described = json.loads(files[asking.ABOUT].read_bytes())["model"]
        reach = release.parts.get("table_reach", {})
        model = stored_model(with_address(described, "model", reach)) if described else None
        encoder = self._encoders.get(model.key) or self._encoder("model", model, release, files) if model else None
        self._encoders = {model.key: encoder} if model and encoder else {}
        prefix = mark(PAIR) if self._own or model is None else model.prefix(PAIR)
        return asking.TableDecider(release.record, encoder, prefix, table=asking.SearchedTable(files))

    def _encoder(self, role: str, model: EmbeddingModel, release: Release, files: dict[str, Path]) -> Encoder:
        settings = model.settings
        is_own = self._own is not None and role == "model"
        if not is_own and (
            not settings.embeds_texts or (isinstance(settings, FunctionSettings) and not release.project_folder)
        ):
            raise InputError(
                f"Gate '{release.record.gate}' was calibrated on your own {model.name}. Pass it as encoder=."
            )
        with tempfile.TemporaryDirectory(prefix="gatecal-") as scratch:
            folder = _laid_out(files, f"{role}/", Path(scratch))
            if self._own and is_own:
                tokenizer = tokenizer_in(folder, settings) if isinstance(settings, LocalSettings) else None
                return self._timed(OwnEncoder(self._own.model, bool(settings.normalize), tokenizer))
            if release.project_folder and isinstance(settings, FunctionSettings):
                model = settings.locate(release.project_folder)
            seconds = self._deadlines.model if role == "model" else self._deadlines.judge
            patience = min(seconds, model.patience)
            encoder = replace(model, folder=folder if settings.has_files else None, patience=patience).load()
        if role != "model":
            return encoder if settings.has_files else TimedEncoder(encoder, model.name, seconds)
        recognise = partial(_recognise, encoder, model, release)
        if settings.has_files or isinstance(encoder, OwnEncoder):
            recognise()  # This call has no deadline, since a function may load its model in it.
            return self._timed(encoder) if isinstance(encoder, OwnEncoder) else encoder
        timed = TimedEncoder(encoder, model.name, seconds, recognise)
        try:
            timed.breaker.call(recognise if release.record.probes else encoder.ping)
        except UnavailableError:
            if self._encoders:  # The record that is being served goes on. A first one escalates until it is reached.
                raise
        return timed

    def _timed(self, own: OwnEncoder) -> Encoder:
        """A user's function may well call an endpoint."""
        return own if own.is_local else TimedEncoder(own, name_of(own.model), self._deadlines.model)

    def _of_a_store(self, release: Release, space: AnswerSpace | None) -> Search:
        from gatecal.serving.store_search import StoreSearch

        store = StoreSearch(release, self._deadlines.store)
        try:
            store.open()
        except UnavailableError:
            if self._is_serving:  # The record that is being served goes on.
                raise
        return OwnSearch(store, store.breaker, release.record, space)

    def _searching(self, release: Release, files: dict[str, Path], encoder: Encoder) -> Search:
        settings = release.record.settings
        space = AnswerSpace.load(files.get(SPACE_FILE))
        if self._search:
            return OwnSearch(self._search, self._search.breaker, release.record, space)
        if release.record.store_index:
            return self._of_a_store(release, space)
        if "items.jsonl" not in files:
            raise InputError(
                "A record alone holds no pool. Pass search=, or use Gate.open on a project or a saved gate."
            )

        from gatecal.search.base import on_one_thread
        from gatecal.search.in_memory import InMemorySearcher
        from gatecal.search.searchers import index_for

        with files["items.jsonl"].open() as file:
            layout, *lines = map(json.loads, file)
        roles = lines[0] if lines else ["slots"]
        items = {role: np.array([cell for line in lines for cell in line[role]], dtype=object) for role in roles}
        matrix = Stacked([files[name] for name in sorted(files) if name.startswith("vectors/")], layout["dimensions"])
        vectors = Vectors(matrix, items.pop("slots").astype(np.int64), layout["normalize"])
        with tempfile.TemporaryDirectory(prefix="gatecal-") as scratch, on_one_thread():
            exact = InMemorySearcher(vectors, str(settings.metric))
            searcher = index_for(settings.index).open(exact, settings, _laid_out(files, "index/", Path(scratch)))
        pool = Pool(vectors, items, number_answers(items["answer"]) if "answer" in items else None, space)
        pool = pool.for_many_queries()

        def search(queries: Floats, k: int) -> tuple[Pool, Neighbours]:
            with on_one_thread():
                return pool, searcher.nearest(queries, k)

        search(vectors[:1], 1)  # so that no request pays for what the first search prepares
        return search


def _recognise(encoder: Encoder, model: EmbeddingModel, release: Release) -> None:
    """Raise unless it is the model that the record was calibrated on."""
    tolerance = _TOLERANCE_OF_EIGHT_BITS if eight_bits.TRAIT in model.traits else None
    if not _matches(encoder, model.prefix(KINDS[release.record.kind].task), release, tolerance):
        raise ModelError(f"{model.name} {ANOTHER_MODEL} for record {release.record.id}.", ANOTHER_MODEL)


def _prompt(release: Release, task: str) -> str:
    """The words that the record's model puts before a text."""
    if "model" not in release.parts:
        return ""
    model = stored_model(release.parts["model"])
    return str(model.traits.get("prompts", {}).get(task, unmarked([model.prefix(task)])[1][0]))


def _matches(encoder: Encoder, prefix: str, release: Release, tolerance: float | None = None) -> bool:
    known = release.record.probes
    if known is None:
        return True
    found = encoder.encode([prefix + text for text in known.texts]).vectors
    normalized = release.parts.get("model", {}).get("model", {}).get("normalize")
    return probes.agree(
        probes.unpack(vars(known)),
        found,
        release.record.metric != "cosine" and not normalized,
        tolerance or known.tolerance,
    )


def _laid_out(files: dict[str, Path], prefix: str, folder: Path) -> Path:
    """The folder, with a link to each file whose name has this prefix."""
    for name, path in files.items():
        link = folder / name.removeprefix(prefix)
        if name.startswith(prefix) and link.resolve().is_relative_to(folder.resolve()):
            link.parent.mkdir(parents=True, exist_ok=True)
            try:
                link.symlink_to(path)
            except OSError:  # Windows allows links only to administrators
                shutil.copyfile(path, link)
    return folder
