"""A cache's folder. It is an ordinary project, whose file follows the arguments that the cache is made with."""

import json
import re
import sys
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from numbers import Real
from pathlib import Path
from typing import Any

import tomlkit

from gatecal.api.arguments import as_model
from gatecal.api.project import Project
from gatecal.base.digests import Json
from gatecal.base.paths import local_path
from gatecal.encoders.backends import DEFAULT_MODEL
from gatecal.errors import InputError
from gatecal.learning.budget import DAY, HOUR
from gatecal.project.file import ProjectFile
from gatecal.store import files
from gatecal.store.layout import PROJECT_FILE, place_named, read_project_file

GATE = "cache"
_MODEL = "model"
_ERROR = 0.05
_ARGUMENTS = "arguments.json"  # It tells what the arguments have set from what the file's owner has.
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": HOUR, "d": DAY, "w": 7 * DAY}
_PART_OF_A_DURATION = r"(\d+(?:\.\d+)?) ?(ms|min|[smhdw]) ?"
_GATE = {"kind": "pool", "traffic": "log", "labels_from": "fallback"}


class CacheFolder:
    """It checks its arguments at once, and writes nothing before `create`. A None keeps an owner's edit."""

    def __init__(
        self,
        path: str | Path,
        error: float | None = None,
        check_share: float | None = None,
        model: Any = None,
        embed: Any = None,
    ) -> None:
        if embed is not None and (model is not None or isinstance(embed, str)):
            raise InputError("Give either embed=, a function or a model object, or model=, a hub id or a folder.")
        self.path = local_path(path, "A cache's folder").absolute()
        self.file = self.path / PROJECT_FILE
        self._model = _anchored(as_model(model if embed is None else embed))
        self.embed = self._model.pop("function", None)
        self.is_importable = self.embed is None or _is_importable(self.embed)
        if not self.is_importable:
            self._model["name"] = "__main__:<embed>"
        self._error = error
        self._check_share = check_share
        ProjectFile.parse(self._document().unwrap(), self.file)

    def create(self) -> None:
        if not self.path.exists():
            files.make_private(self.path)
        arguments = {_MODEL: self._table_of_the_model(), "error": self._error, "check_share": self._check_share}
        for path, text in {
            self.file: self._document().as_string(),
            self.path / _ARGUMENTS: json.dumps(arguments),
        }.items():
            if not (path.exists() and path.read_bytes() == text.encode()):
                files.write(path, text.encode())

    def load(self) -> ProjectFile:
        project = ProjectFile.load(self.file)
        if self.embed is None:
            return project
        own = project.models[_MODEL].model_copy(update={"function": self.embed})
        return replace(project, models=project.models | {_MODEL: own})

    def log(self) -> Path | str:
        return place_named(str(self.load().gates[GATE].traffic), self.path)

    def _document(self) -> Any:
        document: Any = tomlkit.document()
        if self.file.is_file():
            if list(read_project_file(self.file)[1].get("gates", ())) != [GATE]:
                raise InputError(f"{self.file} is another project. Give the cache a folder of its own.")
            document = tomlkit.parse(self.file.read_text("utf-8-sig"))
        models = document.setdefault("models", tomlkit.table(is_super_table=True))
        before = self._earlier_arguments()
        follows_the_arguments = self._model or models.get(_MODEL) in (None, before.get(_MODEL))
        if follows_the_arguments and models.get(_MODEL) != self._table_of_the_model():
            models[_MODEL] = self._table_of_the_model()
        gates = document.setdefault("gates", tomlkit.table(is_super_table=True))
        gate = gates.setdefault(GATE, _GATE | {"target": {"error": _ERROR}})
        if self._error is not None:
            gate["target"]["error"] = self._error
        elif before.get("error") and gate.get("target", {}).get("error") == before["error"]:
            gate["target"]["error"] = _ERROR
        if self._check_share is not None:
            gate["check_share"] = self._check_share
        elif gate.get("check_share") == before.get("check_share"):
            gate.pop("check_share", None)
        return document

    def _table_of_the_model(self) -> Json:
        """Only gatecal ever uses a cache's vectors, so they can be the cheaper ones."""
        table = {"name": DEFAULT_MODEL} | self._model
        if table.get("backend", "onnx") == "onnx":
            table.setdefault("precision", "int8" if table["name"] == DEFAULT_MODEL else "auto")
        return table

    def _earlier_arguments(self) -> Json:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.path / _ARGUMENTS).read_bytes()))
        return {}


class CacheProject(Project):
    """It has the cache's own `embed`, which the project file may be unable to name."""

    def __init__(self, folder: CacheFolder) -> None:
        self.path = folder.file
        self._folder = folder

    def _file(self) -> ProjectFile:
        return self._folder.load()


def seconds_of(ttl: object) -> float | None:
    if ttl is None:
        return None
    seconds = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
    if isinstance(ttl, str) and re.fullmatch(f"(?:{_PART_OF_A_DURATION})+", ttl):
        seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_PART_OF_A_DURATION, ttl))
    elif isinstance(ttl, str) and ttl.isdecimal():
        seconds = int(ttl)
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not float(seconds) > 0:
        raise InputError(f'ttl is a time above 0, such as "30m", "12h" or "1d", or a number of seconds; not {ttl!r}.')
    return float(seconds)


def _anchored(model: Json) -> Json:
    """A model's folder is named from where the program runs, and the project file lies elsewhere."""
    is_a_folder = "function" not in model and "name" in model and Path(model["name"]).is_dir()
    return model | {"name": str(Path(model["name"]).absolute())} if is_a_folder else model


def _is_importable(function: Any) -> bool:
    module = getattr(function, "__module__", "__main__")
    name = getattr(function, "__qualname__", "")
    return module != "__main__" and getattr(sys.modules.get(module), name, None) is function
