"""`${NAME}` in the project file reads the environment. What it reads is kept out of every message."""

import os
import re
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from gatecal.errors import InputError

_VARIABLE = re.compile(r"\$\{(\w+)\}")


def expanded(text: str) -> str:
    for name in _VARIABLE.findall(text):
        if not os.environ.get(name):
            raise InputError(f"the environment variable {name} is not set. Set it wherever gatecal runs.")
    return _VARIABLE.sub(lambda found: os.environ[found[1]], text)


def hidden(message: object, *settings: str | None) -> str:
    """The message without what these settings read from the environment, and without their passwords."""
    secrets = {password: "***" for setting in settings if (password := password_in(setting or ""))}
    for name in _VARIABLE.findall(" ".join(filter(None, settings))):
        value = os.environ.get(name, "")
        # A client quotes the pieces of an address, not the whole.
        secrets |= {piece: f"${{{name}}}" for piece in (value, value.rstrip("/"), *_pieces(value)) if piece}
    listed = "|".join(map(re.escape, sorted(secrets, key=len, reverse=True)))
    return (
        re.sub(rf"(?<!\w)(?:{listed})(?!\w)", lambda found: secrets[found[0]], str(message))
        if secrets
        else str(message)
    )


def password_in(url: str) -> str | None:
    """A password that is written out in a URL."""
    found = re.search(r"://[^/:@]*:(.+)@|[?&](?:password|token|api[-_]?key)=([^&]+)", url, re.IGNORECASE)
    password = found and (found[1] or found[2])
    return password if password and not _VARIABLE.fullmatch(password) else None


def _pieces(value: str) -> list[str]:
    pieces = [password_in(value)]
    with suppress(ValueError):
        if (url := urlsplit(value)).scheme:
            pieces += [url.netloc + url.path.rstrip("/"), url.hostname, url.username, url.path.strip("/"), url.query]
            pieces.append(str(url.port or ""))
    return [form for piece in pieces if piece for form in (piece, unquote(piece))]
