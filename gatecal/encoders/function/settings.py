"""A model that is the user's own code: a function, a sentence-transformers model or a LangChain `Embeddings`."""

import importlib.util
import sys
import threading
from importlib.machinery import PathFinder
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from pydantic import Field, field_validator

from gatecal.encoders.base import EmbeddingModel, Encoder, mark
from gatecal.encoders.probed import ProbedSettings
from gatecal.errors import InputError
from gatecal.store.artifacts import Store
from gatecal.store.files import signature

_importing = threading.RLock()
_modules: dict[Path, tuple[object, ModuleType]] = {}  # each with its file's signature when it was run


class FunctionSettings(ProbedSettings):
    backend: str = "function"
    function: Any = Field(default=None, exclude=True)  # from Python, the object itself
    folder: Path | None = Field(default=None, exclude=True)

    shows_tokens: ClassVar[bool] = True  # if it is a sentence-transformers model
    ticks_between_looks: ClassVar[float] = 20

    @field_validator("name")
    @classmethod
    def _names_a_function(cls, name: str) -> str:
        if name.count(":") != 1 or not all(name.split(":")):
            raise ValueError('give module:function, such as "myapp.embedding:embed".')
        return name

    def prefix(self, task: str) -> str:
        """LangChain and sentence-transformers have a method for each task."""
        return mark(task) + super().prefix(task)

    def locate(self, base: Path) -> EmbeddingModel:
        return EmbeddingModel(self.model_copy(update={"folder": base}))

    def location(self) -> object:
        source = self._source()
        return source and signature(source)

    def identify(self, model: EmbeddingModel, store: Store, max_age: float) -> EmbeddingModel:
        found = super().identify(model, store, max_age)
        if max_age and (source := self._source()):  # a sensor lives long, and must see what a new process would
            _modules.pop(source, None)
        return found

    def load(self, model: EmbeddingModel, threads: int | None = None) -> Encoder:
        from gatecal.encoders.function.encoder import OwnEncoder

        return OwnEncoder(self.imported() if self.function is None else self.function, bool(self.normalize))

    def imported(self) -> Any:
        module_name, _, path = self.name.partition(":")
        if "<" in path:
            raise InputError(f"Only the program that has passed {self.name} can call it. Put it into a module.")
        with _importing:
            sys.path.insert(0, folder := str(self.folder or ""))
            try:
                source = self._source()
                module = _run(module_name, source) if source else importlib.import_module(module_name)
            except ModuleNotFoundError as error:
                raise InputError(f"The function {self.name} cannot be imported: {error}. Mend its name.") from None
            finally:
                sys.path.remove(folder)
        try:
            return attrgetter(path)(module)
        except AttributeError:
            raise InputError(f"The module {module_name} has no '{path}'. Mend the model's name.") from None

    def _source(self) -> Path | None:
        """Return the module's file, if it lies in the project's folder."""
        *packages, module = self.name.partition(":")[0].split(".")
        importlib.invalidate_caches()
        spec = self.folder and PathFinder.find_spec(module, [str(self.folder.joinpath(*packages))])
        return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") and not self.function else None


def _run(name: str, source: Path) -> ModuleType:
    """Return the module as its file is now. Python's own cache would go on giving it as it first was."""
    state = signature(source)
    if source not in _modules or _modules[source][0] != state:
        spec = importlib.util.spec_from_file_location(name, source)
        assert spec
        module = importlib.util.module_from_spec(spec)
        before = sys.modules.get(name)
        sys.modules[name] = module  # as an import would have it while the module runs
        try:
            exec(compile(source.read_bytes(), source, "exec"), vars(module))
        finally:
            sys.modules.pop(name) if before is None else sys.modules.update({name: before})
        _modules[source] = state, module
    return _modules[source][1]
