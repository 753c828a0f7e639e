"""An upstream's reply as the cache stores it, and a stored one as the client has asked for it."""

import json
import re
import secrets
import time
from typing import Any

from gatecal.base.digests import Json
from gatecal.caching.proxy.chats import Chat
from gatecal.caching.requests import Reply

_LETTERS_IN_A_TOKEN = 4  # for an upstream that has not given its usage
_MOST_BYTES = 16 * 2**20  # of a stream that is collected
_NOT_TEXT = ("tool_calls", "function_call", "audio", "refusal")
_NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
_ASKED = "gatecal_request"  # In a stored completion, this names the request that it was made for.
_OF_ANY_REQUEST = ("model", "usage", "system_fingerprint", "service_tier", "object")
_END_OF_AN_EVENT = re.compile(rb"\r?\n\r?\n")


def reply_of(completion: Json, chat: Chat, asked_bytes: int) -> Reply | None:
    """Return None if it calls a tool, or has not ended by itself. A malformed one raises one of MALFORMED."""
    (choice,) = completion["choices"]
    message = choice["message"]
    text = message.get("content")
    if choice["finish_reason"] != "stop" or any(map(message.get, _NOT_TEXT)) or not (text and isinstance(text, str)):
        return None
    body = json.dumps(completion | {_ASKED: chat.request.key})
    return Reply(body, text, tokens_of(completion, asked_bytes + len(text)))


def tokens_of(completion: Json, letters: int) -> int:
    return int((completion.get("usage") or {}).get("total_tokens") or letters // _LETTERS_IN_A_TOKEN)


def text_in(body: str) -> str:
    return str(json.loads(body)["choices"][0]["message"]["content"])


class Stream:
    """It collects server-sent chunks into the completion that the same call would have given at once."""

    def __init__(self) -> None:
        self.is_done = False
        self._size = 0
        self._rest = b""
        self._events: list[bytes] = []

    def feed(self, content: bytes) -> bool:
        """Return whether the stream has said that it is done."""
        self._size += len(content)
        if self._size <= _MOST_BYTES:
            *events, self._rest = _END_OF_AN_EVENT.split(self._rest + content)
            for event in events:
                lines = (
                    line.removeprefix(b"data:").strip() for line in event.splitlines() if line.startswith(b"data:")
                )
                data = b"\n".join(lines)
                self.is_done |= data == b"[DONE]"
                self._events += [data] if data and not self.is_done else []
        return self.is_done

    def completion(self) -> Json:
        """Raise one of MALFORMED if the stream has an error, or has no end."""
        whole: Json = {}
        choice: Json = {}
        message: Json = {"role": "assistant"}
        for chunk in map(json.loads, self._events):
            if chunk.get("error") or self._size > _MOST_BYTES:
                raise ValueError("The stream is not whole.")
            whole |= _given(chunk)
            for part in chunk.get("choices") or ():
                choice |= _given(part)
                for name, value in _given(choice.pop("delta", {})).items():
                    is_a_piece = name != "role" and name in message and isinstance(value, str | list)
                    message[name] = message[name] + value if is_a_piece else value
        ending = {"message": message, "finish_reason": choice["finish_reason"]}
        return whole | {"object": "chat.completion", "choices": [choice | ending]}


def replayed(body: str, chat: Chat) -> tuple[str, bytes]:
    """Return a hit's content type and content. It has a new id, since frameworks drop a message whose id they know."""
    completion = json.loads(body)
    if completion.pop(_ASKED, None) != chat.request.key:
        completion = _only_the_text(completion)
    completion |= {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
    usage = completion.pop("usage", None) or _NO_USAGE
    if not chat.is_streamed:
        return "application/json", json.dumps(completion | {"usage": usage}).encode()
    (choice,) = completion["choices"]
    message = _given(choice.pop("message"))
    chunks: list[Json] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [choice | {"index": 0, "delta": {}}]},
        *[{"choices": [], "usage": usage}] * chat.wants_usage,
    ]
    events = [json.dumps(completion | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    return "text/event-stream", "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]).encode()


def _only_the_text(completion: Json) -> Json:
    """The guards and the judge have read nothing else, and a model's reasoning quotes the prompt that it was for."""
    message = {"role": "assistant", "content": completion["choices"][0]["message"]["content"]}
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    return {name: completion[name] for name in _OF_ANY_REQUEST if name in completion} | {"choices": choices}


def _given(fields: Json) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
