"""A project file for a live store, from a look at a few of its rows."""

import json
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import tomlkit

from gatecal.base.digests import Json
from gatecal.base.environment import expanded, hidden, secrets_in
from gatecal.base.paths import local_path
from gatecal.base.roles import EMBEDDED_AS, as_embedded
from gatecal.base.texts import as_text, plain
from gatecal.encoders.backends import DEFAULT_MODEL, model_settings
from gatecal.encoders.base import DOCUMENT
from gatecal.errors import InputError
from gatecal.sources.stores.chroma import Chroma
from gatecal.sources.stores.database import SECONDS_TO_ANSWER, Database, Survey
from gatecal.sources.stores.frameworks import LANGCHAIN_ROWS, NODE
from gatecal.sources.stores.qdrant import Qdrant
from gatecal.sources.stores.sql import Sql
from gatecal.stages import vector_check
from gatecal.stages.engine import Engine
from gatecal.store.artifacts import Store
from gatecal.store.layout import PROJECT_FILE

_TEXT_NAMES = ("text", "question", "query", "prompt", "utterance", "pagecontent", "content", "document", "body")
_ANSWER_NAMES = ("answer", "intent", "route", "response", "category", "label")
_DEFAULT_DIMENSIONS = 384
_CHECKED_ROWS = 32
_GATE = """
[gates.gate]
kind = "pool"
pool = "items"{scoring}
# With a log of queries in a `text` column, `gatecal label gate` asks for the labels that it needs.
traffic = "log.csv"
target = {{ error = 0.05 }}
# With labelled queries (`text` and `label`), name those too:
# data = "queries.csv"
"""


def write_from_store(folder: Path, url: str, table: str | None, model: str | None) -> tuple[Path, list[str]]:
    """Return the new project file, and what its owner must know or do."""
    folder = local_path(folder, "A project")
    if (path := folder / PROJECT_FILE).exists():
        raise InputError(f"{path} exists. Name another folder.")
    source, survey = _with_vectors(_source_at(url), table)
    if not survey.rows:
        raise InputError(f"{source.name} is empty, so its columns cannot be told apart. Fill it first.")
    columns = _columns(source, survey)
    notes = list[str]()
    data = source.model_dump(exclude_defaults=True) | {"source": source.source}
    if secrets_in(url):
        data["url"] = "${DATABASE_URL}"
        notes.append("The URL may hold a key, so the file names DATABASE_URL in its place. Set that variable.")
    name, note = _model_of(survey, columns, model)
    document = {
        "models": {"model": {"name": name}},
        "pools": {"items": {"data": _inline({"source": source.source, **data}), "columns": _inline(columns)}},
    }
    scoring = ""
    if survey.metric in ("dot", "euclidean"):
        scoring = f'\nmetric = "{survey.metric}"'
    elif "answer" in columns:
        scoring = '\nstatistic = "learned"  # the pool\'s own answers teach it'
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(tomlkit.dumps(document) + _GATE.format(scoring=scoring), encoding="utf-8")
    used = ", ".join(f"{role} = {column}" for role, column in columns.items())
    return path, [f"It reads {source.name}, with the columns {used}.", note, *notes]


def _source_at(url: str) -> Callable[[str], Database]:
    """Return the function from a table's name to its source."""
    address = expanded(url)
    if "://" not in address:
        local = Path(address).expanduser().resolve()
        named = url if url != address else str(local)
        if local.is_file():
            return lambda name: Sql(url=f"sqlite:///{named}", table=name)
        for kind, file in ((Qdrant, "meta.json"), (Chroma, "chroma.sqlite3")):
            if (local / file).exists():
                return lambda name: kind(path=named, collection=name)
        raise InputError(f"{url} is no URL, no SQLite file, and no folder of Qdrant or Chroma. Mend --from.")
    if address.startswith("sqlite:///") and url == address:  # it is relative to here, not to the new project
        return _source_at(address.removeprefix("sqlite:///"))
    if not address.startswith(("http://", "https://")):
        return lambda name: Sql(url=url, table=name)
    for kind, page, mark in ((Qdrant, "/", "qdrant"), (Chroma, "/api/v2/heartbeat", "heartbeat")):
        with suppress(OSError, ValueError), urlopen(address.rstrip("/") + page, timeout=SECONDS_TO_ANSWER) as reply:
            if mark in json.dumps(json.load(reply)).lower():
                return lambda name: kind(url=url, collection=name)
    raise InputError(f"Neither Qdrant nor Chroma answers at {hidden(url, url)}. Check that the server is up.")


def _with_vectors(source_of: Callable[[str], Database], table: str | None) -> tuple[Database, Survey]:
    """Return the named table, or the only one that suits."""
    unnamed = source_of("names")
    if table and isinstance(unnamed, Sql) and {LANGCHAIN_ROWS, table} & set(unnamed.tables(Path())) == {LANGCHAIN_ROWS}:
        shared = source_of(LANGCHAIN_ROWS)
        if table in shared.survey(Path()).collections:
            return _one_collection(shared, [table])
    names = [table] if table else unnamed.tables(Path())
    surveys = {name: source_of(name).survey(Path()) for name in names}
    suited = [name for name in names if surveys[name].vectors] or names
    if len(suited) != 1:
        raise InputError(f"Name one of its tables or collections with --table: {', '.join(suited) or 'it has none'}.")
    source = source_of(suited[0])
    survey = surveys[suited[0]]
    return _one_collection(source, survey.collections) if survey.collections else (source, survey)


def _one_collection(shared: Database, names: Sequence[str]) -> tuple[Database, Survey]:
    """Also the only one is named, or the next that someone adds would join the pool."""
    if len(names) != 1:
        raise InputError(f"LangChain keeps several collections there. Name one with --table: {', '.join(names)}.")
    source = shared.model_copy(update={"filter": {"collection": names[0]}})
    return source, source.survey(Path())


def _columns(source: Database, survey: Survey) -> dict[str, str]:
    names = list(dict.fromkeys(name for row in survey.rows for name in row))
    names = [name for name in names if name != EMBEDDED_AS and not name.endswith(NODE)]
    lengths = {name: sum(len(cell) for row in survey.rows if isinstance(cell := row.get(name), str)) for name in names}

    def known_as(wanted: tuple[str, ...], among: list[str]) -> str | None:
        return next((name for word in wanted for name in among if plain(name.rpartition(".")[2]) == word), None)

    key = survey.key or known_as(("id",), names)
    texts = [name for name in names if lengths[name] and name != key]
    if not texts:
        raise InputError(f"{source.name} has no column of texts. Name another table with --table.")
    text = known_as(_TEXT_NAMES, texts) or max(texts, key=lengths.__getitem__)
    vector = max(survey.vectors, key=lambda name: sum(cell is not None for cell in survey.vectors[name]), default=None)
    found = {
        "text": text,
        "id": key,
        "answer": known_as(_ANSWER_NAMES, [name for name in names if name != text]),
        "vector": vector,
    }
    return {role: name for role, name in found.items() if name}


def _model_of(survey: Survey, columns: dict[str, str], named: str | None) -> tuple[str, str]:
    name = named or DEFAULT_MODEL
    if "vector" not in columns:
        return name, f"It holds no vectors, so {name} will embed its texts."
    texts = [as_text(row.get(columns["text"])).strip() for row in survey.rows]
    texts = as_embedded(texts, [row.get(EMBEDDED_AS, "") for row in survey.rows])
    pairs = zip(texts, survey.vectors[columns["vector"]], strict=True)
    usable = [(text, vector) for text, vector in pairs if text and vector is not None]
    dimensions = len(usable[0][1]) if usable else 0
    usable = [pair for pair in usable if len(pair[1]) == dimensions][:_CHECKED_ROWS]
    if usable and (named or dimensions == _DEFAULT_DIMENSIONS):
        sample = vector_check.Sample(1, [text for text, _ in usable], np.array([v for _, v in usable], np.float32))
        with tempfile.TemporaryDirectory(prefix="gatecal-") as store, ExitStack() as cleanup:
            engine = Engine(Store(Path(store)), cleanup)
            model = model_settings({"name": name}).locate(Path()).today(engine.store)
            if not vector_check.check(engine, model, model.prefix(DOCUMENT), lambda: [sample], "")["blocks"]:
                return str(model.folder or name), f"Its vectors come from {name}."
    advice = (
        f"Its vectors, of {dimensions:,} dimensions, do not come from {name}. Describe their model in [models.model]."
    )
    return named or "NAME-OF-YOUR-MODEL", advice


def _inline(values: Json) -> object:
    table = tomlkit.inline_table()
    table.update({key: _inline(value) if isinstance(value, dict) else value for key, value in values.items()})
    return table
