"""LangChain's prompts and generations, as both forms of the cache read and store them."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from langchain_core.messages import message_to_dict, messages_from_dict
from langchain_core.outputs import ChatGeneration, Generation

from gatecal.adapters.prompts import text_of
from gatecal.base.digests import digest

NO_TEXT = "(a prompt that is only ever repeated exactly)"

_WHY_IT_ENDED = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")  # as the providers call it
_BY_ITSELF = {
    "stop",
    "end_turn",
    "stop_sequence",
    "complete",
    "completed",
    "eos",
    "eos_token",
    "tool_calls",
    "tool_use",
}


class Entry(NamedTuple):
    text: str
    context: str  # a digest of all that must be equal
    marks: Sequence[str] = ()  # the tenant's, which are in the context too

    @classmethod
    def of(cls, prompt: str, llm_string: str, marks: Sequence[str], question: Callable[[str], str] | None) -> Self:
        text, rest = _text_and_rest(prompt)
        if text and question:
            asked = question(text)
            rest = [*rest, text.split(asked) if asked else text]
            text = asked
        if not text.strip():
            text = NO_TEXT
            rest = ["exactly", prompt]
        context = digest(llm_string, *rest)
        return cls(text, digest(context, marks) if marks else context, marks)

    @property
    def id(self) -> str:
        return digest(self.text, self.context)


def body_of(reply: Sequence[Generation]) -> str:
    answers = [message_to_dict(one.message) if isinstance(one, ChatGeneration) else one.text for one in reply]
    return json.dumps(answers, default=str)


def generations_of(body: str) -> list[Generation]:
    """A message comes back without its id, since in a chat's history it would replace the one that has that id."""
    return [
        Generation(text=answer)
        if isinstance(answer, str)
        else ChatGeneration(message=messages_from_dict([answer])[0].model_copy(update={"id": None}))
        for answer in json.loads(body)
    ]


def is_cut_off(reply: Sequence[Generation]) -> bool:
    notes = [one.generation_info or {} for one in reply]
    notes += [one.message.response_metadata for one in reply if isinstance(one, ChatGeneration)]
    return any(str(note.get(key) or "stop").lower() not in _BY_ITSELF for note in notes for key in _WHY_IT_ENDED)


def calls_a_tool(reply: Sequence[Generation]) -> bool:
    messages = [one.message for one in reply if isinstance(one, ChatGeneration)]
    fields = [vars(message) | message.additional_kwargs for message in messages]
    return any(its.get(key) for its in fields for key in ("tool_calls", "invalid_tool_calls", "function_call"))


def as_text(answer: Sequence[Generation]) -> str:
    """Two replies that only call tools have no text, and must not look alike for that."""
    calls = (call for one in answer for call in getattr(getattr(one, "message", None), "tool_calls", ()))
    written = (json.dumps([call["name"], call["args"]], default=str, ensure_ascii=False) for call in calls)
    return "\n".join([*(one.text for one in answer), *written])


def _text_and_rest(prompt: str) -> tuple[str, list[object]]:
    """Return the text that may be in other words, and all else. A chat model's prompt is its messages as JSON."""
    try:
        *earlier, last = json.loads(prompt)
        kind = last["id"][-1]
        fields = {name: value for name, value in last["kwargs"].items() if name != "id"}
    except (ValueError, LookupError, TypeError, AttributeError):
        return prompt, []
    text = text_of(fields.pop("content", ""))
    is_a_users = kind == "HumanMessage" or (kind == "ChatMessage" and fields.get("role") in ("user", "human"))
    return text if is_a_users else "", [earlier, fields]
