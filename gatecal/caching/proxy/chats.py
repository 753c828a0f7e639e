"""From a request to /chat/completions to the text that is compared, and all else that must be equal."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from gatecal.adapters.prompts import text_of
from gatecal.base.digests import Json
from gatecal.caching.requests import Request

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)  # what JSON of another shape raises
SCOPE_HEADER = "x-gatecal-scope"
TOKEN_HEADER = "x-gatecal-token"
# Any of these may name the caller or the account, or change the reply, at some upstream.
_OF_THE_CALLER = re.compile(
    r"(?!.*(idempotency|user-agent))"
    r".*(auth|key|token|secret|organi[sz]ation|project|tenant|account|customer|user|beta|provider|model|config).*"
)
_OF_THE_TRANSPORT = ("messages", "stream", "stream_options")


class Chat(NamedTuple):
    request: Request
    model: Any
    is_streamed: bool
    wants_usage: bool  # in a stream


def callers_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """A cookie names the caller only where nothing else does. OpenAI's own change from one client to the next."""
    found = {name: value for name, value in headers.items() if _OF_THE_CALLER.fullmatch(name)}
    return found or {name: value for name, value in headers.items() if name == "cookie"}


def owners(headers: Mapping[str, str], user: object) -> Json:
    return {"key": callers_headers(headers), "user": user, "scope": headers.get(SCOPE_HEADER)}


def chat_of(body: bytes, headers: Mapping[str, str], address: str) -> Chat | None:
    """Return None for a request that is only passed on. The upstream says what is wrong with a malformed one."""
    if re.search("no-store|no-cache", headers.get("cache-control", ""), re.IGNORECASE):
        return None
    try:
        asked = json.loads(body)
        *earlier, last = asked["messages"]
        if last["role"] != "user" or not all(map(_is_plain, asked["messages"])) or not _has_one_text_reply(asked):
            return None
        if not isinstance(asked.get("stream"), bool | None):
            return None
        owned_by = owners(headers, asked.get("user"))
        context = owned_by | {
            "address": address,
            "settings": {name: value for name, value in asked.items() if name not in _OF_THE_TRANSPORT},
            "messages": [*earlier, last | {"content": None}],
        }
        request = Request(text_of(last["content"]), context, has_named_answers=False, owned_by=tuple(owned_by))
        wants_usage = bool((asked.get("stream_options") or {}).get("include_usage"))
    except MALFORMED:
        return None
    return Chat(request, asked.get("model"), bool(asked.get("stream")), wants_usage) if request.text.strip() else None


def _is_plain(message: Json) -> bool:
    content = message.get("content")
    return message["role"] not in ("tool", "function") and (not isinstance(content, list) or bool(text_of(content)))


def _has_one_text_reply(asked: Json) -> bool:
    return asked.get("n") in (None, 1) and not (asked.get("logprobs") or asked.get("audio"))
