"""The requests that services have logged for a gate that its fallback labels, each with the first feedback on it."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from gatecal.base.digests import Json
from gatecal.base.texts import as_text, clean
from gatecal.record.feedback import CHECKS, FEEDBACK, is_request_id
from gatecal.record.policy import slice_named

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
        """Empty where the fallback had none, and None where it is not known."""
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


def drawn_requests(log: Path, gate: str) -> list[Request]:
    """Oldest first."""
    lines = list(_lines(_newest(log / CHECKS)))
    feedback = _first_feedback(line for line in lines if "record" not in line)
    requests = {line["request"]: line for line in lines if line.get("gate") == gate}
    return [
        Request(line, feedback.get(name)) for name, line in sorted(requests.items(), key=lambda one: one[1]["time"])
    ]


def count_other_feedback(log: Path) -> int:
    return sum(path.read_bytes().count(b"\n") for path in _newest(log / FEEDBACK))


def other_requests(log: Path, records: set[str], most: int) -> list[Request]:
    """The latest of those that these records decided, that were not drawn, and that have feedback."""
    feedback = _first_feedback(_lines(_newest(log / FEEDBACK)))
    lines = (line for line in _lines(_newest(log)) if line["request"] in feedback and line.get("record") in records)
    return [Request(line, feedback[line["request"]]) for line in sorted(lines, key=lambda line: line["time"])[-most:]]


def _first_feedback(lines: Iterable[Json]) -> dict[str, Json]:
    feedback = (line for line in lines if "answer" in line or "right" in line)
    return {line["request"]: line for line in sorted(feedback, key=lambda line: line["time"])[::-1]}


def _newest(folder: Path) -> list[Path]:
    """Oldest first."""
    states = {}
    for path in folder.glob("*.jsonl"):
        with suppress(FileNotFoundError):  # it has just been rotated away
            states[path] = path.stat()
    found: list[Path] = []
    size = 0
    for path in sorted(states, key=lambda path: states[path].st_mtime_ns, reverse=True):
        if size < _MOST_BYTES:
            found.insert(0, path)
        size += states[path].st_size
    return found


def _lines(paths: Iterable[Path]) -> Iterator[Json]:
    """Without a line that is still being written, or that a kill has torn."""
    for path in paths:
        with suppress(FileNotFoundError):
            for text in path.read_bytes().splitlines():
                with suppress(ValueError):
                    if (
                        isinstance(line := json.loads(text), dict)
                        and is_request_id(line.get("request"))
                        and "time" in line
                    ):
                        yield line
