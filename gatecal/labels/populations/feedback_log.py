"""The requests that services have logged for a gate that its fallback labels, each with the first feedback on it."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from gatecal.base.digests import Json
from gatecal.base.paths import is_url
from gatecal.base.texts import as_text, clean
from gatecal.record.feedback import CHECKS, FEEDBACK, is_request_id
from gatecal.record.policy import slice_named
from gatecal.store.objects import Objects

_OBJECTS_KEPT = 128
_MOST_BYTES = 32 * 2**20  # of the newest files


class Request(NamedTuple):
    line: Json
    feedback: Json | None

    @property
    def row_id(self) -> str:
        return str(self.line["request"][1:])

    def cell(self, name: str) -> str:
        return "" if (value := self.line.get(name)) is None else clean(as_text(value))

    @property
    def names_an_answer(self) -> bool:
        return bool(self.feedback and "answer" in self.feedback)

    @property
    def right_answer(self) -> str | None:
        """The answer is empty where the fallback had none, and None where it is not known."""
        if not self.feedback:
            return None
        if self.names_an_answer:
            answer = self.feedback["answer"]
            return "" if answer is None else slice_named(clean(as_text(answer)), [self.cell("answer")])
        return self.cell("answer") if self.feedback["right"] and self.cell("answer") else None

    @property
    def is_right(self) -> bool:
        if self.names_an_answer:
            return bool(self.right_answer) and self.right_answer == self.cell("answer")
        return bool(self.feedback and self.feedback["right"])

    def is_overdue(self, minutes: float) -> bool:
        waited = datetime.now(UTC) - datetime.fromisoformat(self.line["time"])
        return self.feedback is None and waited > timedelta(minutes=minutes)


def drawn_requests(log: str, gate: str) -> list[Request]:
    """Returns the gate's requests that were drawn for a check, oldest first."""
    lines = list(_lines(_newest(f"{log}/{CHECKS}")))
    feedback = _first_feedback(line for line in lines if "record" not in line)
    requests = {line["request"]: line for line in lines if line.get("gate") == gate}
    return [
        Request(line, feedback.get(name)) for name, line in sorted(requests.items(), key=lambda one: one[1]["time"])
    ]


def count_other_feedback(log: str) -> int:
    return sum(content.count(b"\n") for content in _newest(f"{log}/{FEEDBACK}"))


def other_requests(log: str, records: set[str], most: int) -> list[Request]:
    """Returns the latest requests that these records decided, that were not drawn, and that have feedback."""
    feedback = _first_feedback(_lines(_newest(f"{log}/{FEEDBACK}")))
    lines = (line for line in _lines(_newest(log)) if line["request"] in feedback and line.get("record") in records)
    return [Request(line, feedback[line["request"]]) for line in sorted(lines, key=lambda line: line["time"])[-most:]]


def _first_feedback(lines: Iterable[Json]) -> dict[str, Json]:
    feedback = (line for line in lines if "answer" in line or "right" in line)
    return {line["request"]: line for line in sorted(feedback, key=lambda line: line["time"])[::-1]}


def _newest(folder: str) -> Iterator[bytes]:
    """Yields the contents of a folder's newest files, oldest first."""
    objects = Objects(folder)
    listed = {key: entry for key, entry in objects.under("").items() if key.endswith(".jsonl") and "/" not in key}
    found: list[str] = []
    size = 0
    for key in sorted(listed, key=lambda key: listed[key].modified, reverse=True):
        if size < _MOST_BYTES:
            found.insert(0, key)
        size += listed[key].size
    return (_fetched(folder, key, listed[key].tag) if is_url(folder) else objects.get(key) or b"" for key in found)


@lru_cache(_OBJECTS_KEPT)
def _fetched(folder: str, key: str, _version: str) -> bytes:
    """Each tick reads the same ones. One may have just been rotated away."""
    return Objects(folder).get(key) or b""


def _lines(contents: Iterable[bytes]) -> Iterator[Json]:
    """Yields the lines, but for one that is still being written, or that a kill has torn."""
    for text in (text for content in contents for text in content.splitlines()):
        with suppress(ValueError):
            if isinstance(line := json.loads(text), dict) and is_request_id(line.get("request")) and "time" in line:
                yield line
