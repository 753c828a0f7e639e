"""Writing a new project: the example, or the one that a result was calibrated as."""

import shutil
from pathlib import Path
from typing import Any

from gatecal.base.digests import Json
from gatecal.base.paths import anchored, local_path
from gatecal.errors import InputError
from gatecal.project.kind_settings import TableGate
from gatecal.sources.several import Several
from gatecal.store.layout import PROJECT_FILE, check_name

_EXAMPLE = Path(__file__).parents[1] / "example"


def write_example(folder: Path) -> Path:
    folder = local_path(folder, "A project")
    files = sorted(_EXAMPLE.glob("*.*"))
    for file in files:
        if (target := folder / file.name).exists() and target.read_bytes() != file.read_bytes():
            raise InputError(
                f"{target} exists and is not the example's. Name another folder, or run it with `gatecal run`."
            )
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        if not (folder / file.name).exists():
            shutil.copyfile(file, folder / file.name)
    return folder / PROJECT_FILE


def write_project(folder: Path, name: str, document: Json, base: Path) -> Path:
    """Frames become Parquet files in the folder. Files stay where they are, so that the sensors see their changes."""
    import pyarrow.parquet as pq
    import tomlkit

    folder = local_path(folder, "A project")
    (gate,) = document["gates"].values()
    frames = {}

    def with_files(table: Json, file_name: str, key: str = "data") -> Json:
        if table.get("expectations"):
            table = {**table, "expectations": str(base / Path(table["expectations"]).expanduser())}
        if isinstance(table[key], dict) and table[key]["source"] != "frame":
            return table
        if isinstance(table[key], str):
            return {**table, key: anchored(table[key], base)}
        frames[folder / file_name] = table[key]["table"]
        return {**table, key: file_name}

    if "rows" in gate:
        rows = TableGate.model_validate(gate).rows
        if isinstance(rows, Several):  # Each keeps its name, which is a part of its rows' ids.
            given = gate["rows"].values() if isinstance(gate["rows"], dict) else gate["rows"]
            files = (with_files({"data": one}, f"rows-{number}.parquet")["data"] for number, one in enumerate(given, 1))
            gate = {**gate, "rows": dict(zip(rows.sources, files, strict=True))}
        else:
            gate = with_files(gate, "rows.parquet", "rows")
        gate |= {"against": with_files(gate["against"], "against.parquet")["data"]} if "against" in gate else {}
    else:
        gate = with_files(gate, "labels.parquet")
    tables = {
        "project": {"limits": document["project"]["limits"]},
        "models": {} if gate["kind"] == "scores" else {"model": _importable(document["models"]["model"], folder, base)},
        "pools": {pool: with_files(table, "pool.parquet") for pool, table in document["pools"].items()},
        "gates": {check_name(name): gate},
    }
    for path in (folder / PROJECT_FILE, *frames):
        if path.exists():
            raise InputError(f"{path} exists. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, table in frames.items():
        pq.write_table(table, path)
    (folder / PROJECT_FILE).write_text(tomlkit.dumps(_stated(tables)), encoding="utf-8")
    return folder / PROJECT_FILE


def _importable(model: Json, folder: Path, base: Path) -> Json:
    from gatecal.encoders.function.settings import FunctionSettings

    if "function" not in model:
        return {**model, "name": str(base / model["name"])} if (base / model["name"]).is_dir() else model
    function = model["function"]
    name = model["name"]
    if (
        name.startswith("__main__:")
        or "<" in name
        or not hasattr(function, "__qualname__")
        or hasattr(function, "__self__")
    ):
        raise InputError(
            f"A project must be able to import its embedding function, which {name} does not allow. Put a function "
            f"into a module, such as {folder / 'embedding.py'}, import it from there, and calibrate with that."
        )
    FunctionSettings(name=name, folder=folder).imported()
    return {key: value for key, value in model.items() if key != "function"}


def _stated(value: Any) -> Any:
    """Leave out what TOML cannot say, and need not: None, and empty tables."""
    if not isinstance(value, dict):
        return value
    return {key: found for key, item in value.items() if (found := _stated(item)) is not None and found != {}}
