"""A model's files, in a folder or on the Hugging Face hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gatecal.base.digests import Json
from gatecal.base.process import Borrowed
from gatecal.encoders.base import EmbeddingModel, ModelSettings
from gatecal.errors import InputError
from gatecal.store.artifacts import Store

_TIMEOUT = 5
_NO_PART = (".md", ".gitattributes", ".png", ".jpg", ".pdf", "license")
# The client raises its HTTP library's errors as well as its own, and has changed that library twice.
_HUB_ERRORS = (OSError, "HTTPError", "HFValidationError")


class UnfetchedError(InputError):
    """A model's files cannot be had from the hub."""


def read_setting(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Restore the model's file.") from None


def todays_revision(
    model: EmbeddingModel, patterns: list[str], store: Store, max_age: float, earlier: list[str]
) -> Json:
    """Return the hub's commit for the model; or, with a note, the last one known while the hub is out of reach.

    A commit that changes none of the model's files goes by the `earlier` one that the store knows.
    """
    settings = model.settings
    question = ["hub", model.settings.name, model.settings.revision]
    answer = store.recall(question, max_age)
    if not answer:
        try:
            revision = _info(settings, settings.revision).sha
            note = None
        except InputError:
            if not (revision := (store.recall(question) or {}).get("revision") or _cached_revision(settings, patterns)):
                raise
            note = f"the hub is unreachable, so {model.name} is taken at the cached revision"
        answer = store.remember(question, {"revision": revision, "note": note})
    if earlier and answer["revision"] not in earlier:
        commits = [replace(model, revision=commit, note=answer["note"]) for commit in (earlier[0], answer["revision"])]
        with suppress(InputError):  # what cannot be compared counts as changed
            asked = ["same files", model.declared, earlier[0], answer["revision"]]
            if store.memo(asked, lambda: {"same": _have_same_files(commits, store)})["same"]:
                return {**answer, "revision": earlier[0]}
    return answer


def _info(model: ModelSettings, revision: str | None, **options: Any) -> Any:
    from huggingface_hub import HfApi

    with loading(model, *_HUB_ERRORS, "JSONDecodeError", context="it is no folder, and the hub says: "):
        return HfApi().model_info(model.name, revision=revision, timeout=_TIMEOUT, **options)


def _have_same_files(commits: list[EmbeddingModel], store: Store) -> bool:
    """Compare by the hub's own ids, unless it is a mirror that states none. Then the files are fetched."""
    with suppress(InputError):
        listed = [_info(model.settings, model.revision, files_metadata=True).siblings or () for model in commits]
        ids = [
            {file.rfilename: file.blob_id for file in files if not file.rfilename.lower().endswith(_NO_PART)}
            for files in listed
        ]
        if ids[0] == ids[1] and ids[0] and all(ids[0].values()):
            return True
    sums = [{name: store.checksum(path) for name, path in model.settings.files(model).items()} for model in commits]
    return sums[0] == sums[1]


def download(model: EmbeddingModel, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    def fetch(at: str | None) -> Path:
        offline = model.note is not None
        return Path(snapshot_download(model.name, revision=at, allow_patterns=patterns, local_files_only=offline))

    is_cached = _cached_revision(model.settings, patterns) == model.revision
    with (
        # A mirror that answers with other JSON than the hub's makes the client raise the last two.
        loading(model.settings, *_HUB_ERRORS, TypeError, KeyError, failure=UnfetchedError),
        _NO_PROGRESS_BARS if is_cached else nullcontext(),
    ):
        # Asking by branch lets the hub's cache answer for that branch later, when the hub is out of reach.
        folder = fetch(model.settings.revision)
        return folder if folder.name == model.revision else fetch(model.revision)


def _cached_revision(model: ModelSettings, patterns: list[str]) -> str | None:
    from huggingface_hub import snapshot_download

    try:
        return Path(
            snapshot_download(model.name, revision=model.revision, allow_patterns=patterns, local_files_only=True)
        ).name
    except (OSError, ValueError):
        return None


def _hub_utils() -> Any:
    from huggingface_hub import utils

    return utils


_NO_PROGRESS_BARS = Borrowed(
    lambda: _hub_utils().are_progress_bars_disabled(),
    lambda off: _hub_utils().disable_progress_bars() if off else _hub_utils().enable_progress_bars(),
    True,
)


@contextmanager
def loading(
    model: ModelSettings, *expected: type[Exception] | str, context: str = "", failure: type[InputError] = InputError
) -> Iterator[None]:
    """Report the errors that mean a wrong or broken model. Any other is a library's fault, and passes as it is.

    A class that cannot be imported from every release of its library is given by name.
    """
    try:
        yield
    except Exception as error:
        classes = {type(error), *type(error).__mro__[:-3]}  # its bases, short of Exception itself
        if not any(kind in expected or kind.__name__ in expected for kind in classes):
            raise
        raise failure(str(cannot_load(model, f"{context}{error}"))) from error


def cannot_load(model: ModelSettings, cause: object) -> InputError:
    reason = str(cause).strip().splitlines() or [repr(cause)]
    return InputError(
        f"The model '{model.name}' cannot be loaded: {reason[0].rstrip('.')}. "
        "Check its name and backend: it must be a hub id that you can reach, or a folder."
    )
