"""Addresses in the project file. What `${NAME}` reads, and any key that is written out, stays out of every message."""

import os
import re
from contextlib import suppress
from urllib.parse import unquote, unquote_plus, urlsplit

from gatecal.errors import InputError

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_ADDRESS = re.compile(
    r"(?:(?P<scheme>[\w+.:-]+)://(?:(?P<user>[^/:@?]*)(?::(?P<password>.*))?@)?(?P<place>[^?#;]*))?(?P<rest>[?#;].*)?",
    re.DOTALL,
)
# Whatever is not listed as harmless is taken for a key: services have too many names for one.
_HARMLESS_PARAMETERS = {
    *("api-version", "api_version", "application_name", "charset", "client_encoding", "connect_timeout", "dbname"),
    *("driver", "host", "mode", "port", "sslmode", "sslrootcert", "target_session_attrs", "timeout", "uri"),
}
_SCHEMES_WITH_USER_NAMES = {"postgres", "postgresql", "mysql", "mariadb", "mssql", "oracle", "ftp", "sftp", "ssh"}
_WORDS_IN_A_PATH = re.compile(r"[A-Za-z]{1,24}|[A-Za-z0-9]{1,15}|")
_SHORTEST_VALUE_TO_HIDE = 4  # a message is unreadable without every "1" and "on"


def expanded(text: str) -> str:
    for name in _VARIABLE.findall(text):
        if not os.environ.get(name):
            raise InputError(f"the environment variable {name} is not set. Set it wherever gatecal runs.")
    return _VARIABLE.sub(lambda found: os.environ[found[1]], text)


def hidden(message: object, *settings: str | None) -> str:
    """Return the message without what these settings read from the environment, and without their keys."""
    secrets = {secret: "***" for setting in settings for secret in secrets_in(setting or "")}
    for name in _VARIABLE.findall(" ".join(filter(None, settings))):
        value = os.environ.get(name, "")
        # A client quotes the pieces of an address, not the whole.
        secrets |= {piece: f"${{{name}}}" for piece in (value, value.rstrip("/"), *_pieces(value)) if piece}
    if not secrets:
        return str(message)
    listed = "|".join(map(re.escape, sorted(secrets, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{listed})(?!\w)", lambda found: secrets[found[0]], str(message))


def secrets_in(address: str) -> list[str]:
    """Return the parts that are written out in an address and not known to be harmless, as written and as decoded."""
    parts = _ADDRESS.fullmatch(_with_a_scheme(address))
    if parts is None:
        return []
    scheme = (parts["scheme"] or "").partition("+")[0].lower()
    found = [parts["password"], *_unknown_parameters(parts["rest"] or "")]
    if scheme not in _SCHEMES_WITH_USER_NAMES:
        found.append(parts["user"])
    if scheme in ("http", "https"):
        found += [segment for segment in parts["place"].split("/")[1:] if not _is_made_of_words(segment)]
    written = [part for part in found if part and not _VARIABLE.fullmatch(part)]
    return list(dict.fromkeys(form for part in written for form in (part, unquote(part))))


def _with_a_scheme(address: str) -> str:
    """An address that starts with a variable may still end in a key."""
    return f"unknown://{address}" if _VARIABLE.match(address) and "://" not in address else address


def _unknown_parameters(text: str) -> list[str]:
    found = []
    for parameter in filter(None, re.split("[?#&;]", text)):
        name, _, value = parameter.partition("=")
        if name.lower() in _HARMLESS_PARAMETERS or _VARIABLE.fullmatch(value):
            continue
        found.append(value if len(value) >= _SHORTEST_VALUE_TO_HIDE else parameter)
        if "=" in (inner := unquote_plus(value)).rstrip("="):  # such as a whole ODBC string
            found += _unknown_parameters(inner)
    return found


def _is_made_of_words(segment: str) -> bool:
    """Return False for a long run of letters and digits, or a UUID. A file's name is no key."""
    if re.search(r"\.[a-z]{2,7}$", segment) or _VARIABLE.fullmatch(segment):
        return True
    is_uuid = re.search(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}", segment, re.IGNORECASE)
    return not is_uuid and all(map(_WORDS_IN_A_PATH.fullmatch, re.split(r"[\W_]+", segment)))


def _pieces(value: str) -> list[str]:
    pieces: list[str | None] = [*secrets_in(value)]
    with suppress(ValueError):
        if (url := urlsplit(value)).scheme:
            pieces += [url.netloc + url.path.rstrip("/"), url.hostname, url.username, url.path.strip("/"), url.query]
            pieces.append(str(url.port or ""))
    return [form for piece in pieces if piece for form in (piece, unquote(piece))]
