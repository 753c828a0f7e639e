"""Where things lie in a store. The runtime uses this too, so it imports nothing heavy."""

import json
import os
import re
from pathlib import Path

from gatecal.base.digests import Json
from gatecal.base.environment import expanded
from gatecal.base.paths import local_path, url_or_path
from gatecal.errors import DamagedError, InputError
from gatecal.store.storage import Storage

FORMAT = 3
FORMAT_KEY = "format.json"
PROJECT_FILE = "gatecal.toml"
DEFAULT_STORE = ".gatecal"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


def check_name(name: str) -> str:
    """Names become folder names, so they must not be able to point anywhere else."""
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot be a name. Use up to 64 letters, digits, '_' and '-'.")
    return name


def read_project_file(path: Path) -> tuple[Path, Json]:
    import tomllib

    path = local_path(path, "A project file")
    path = (path / PROJECT_FILE if path.is_dir() else path).absolute()
    try:
        return path, tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise InputError(f"There is no project file {path}. Name one with -p, or start with `gatecal init`.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path} nests its tables or lists too deeply. Mend that place.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} cannot be read as TOML: {error}. Mend that place.") from None


def store_of(project_file: Path) -> Path | str:
    """Return the store's folder or URL, read without checking the rest of the project file."""
    path, document = read_project_file(project_file)
    return place_named(document.get("project", {}).get("store", DEFAULT_STORE), path.parent)


def place_named(store: str, base: Path) -> Path | str:
    place = url_or_path(expanded(store))
    return place.rstrip("/") if isinstance(place, str) else base / place


def check_format(storage: Storage) -> None:
    if (content := storage.read(FORMAT_KEY)) is None:
        return
    name = storage.name(FORMAT_KEY)
    try:
        version = int(json.loads(content)["format"])
    except (ValueError, KeyError, TypeError):
        raise DamagedError(f'{name} is damaged. It should hold {{"format": {FORMAT}}}.') from None
    if version > FORMAT:
        raise InputError(f"{name} says format {version}, newer than this gatecal reads ({FORMAT}). Upgrade gatecal.")


def gate_key(gate: str) -> str:
    return f"gates/{check_name(gate)}"


def artifact_key(kind: str, digest: str) -> str:
    return f"artifacts/{kind}/{check_name(digest)}"


def default_project() -> str:
    return os.environ.get("GATECAL_PROJECT") or PROJECT_FILE
