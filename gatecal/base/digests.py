"""Digests and checksums. Stored keys depend on these definitions, so they never change."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def digest(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def seal(document: Json) -> Json:
    """Return the document with a checksum over all its other fields."""
    body = {name: value for name, value in document.items() if name != "checksum"}
    return {**body, "checksum": digest(body)}


def unseal(content: bytes) -> Json | None:
    """Return the document in these bytes, or None unless it matches its checksum."""
    try:
        document = json.loads(content)
        return document if isinstance(document, dict) and seal(document) == document else None
    except ValueError:
        return None


def render(document: Json) -> bytes:
    return json.dumps(document, indent=2, allow_nan=False).encode() + b"\n"


@cache
def code_hash() -> str:
    """Return a digest of the library's source, which tells an auditor what code made a record."""
    root = Path(__file__).parents[1]
    # A wheel puts the Dagster layers in here and a checkout does not; both must give one hash.
    files = [path for path in root.rglob("*.py") if path.relative_to(root).parts[0] not in ("assets", "pipelines")]
    return digest({path.relative_to(root).as_posix(): file_digest(path) for path in files})
