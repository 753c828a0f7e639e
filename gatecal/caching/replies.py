"""The replies of a cache, which all its processes share. Those that are still to be learned are its queue of work."""

import json
import os
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from gatecal.caching.database import Connection
from gatecal.caching.requests import Reply, Request
from gatecal.learning.lines import label_of_a_reply
from gatecal.serving.feedback import LONGEST_TEXT
from gatecal.serving.reuse import Prompt, ReuseTerms, ignores_literals

FILE = "replies.db"
FREE_REPEATS = 100  # The first exact repeats need no gate, so a cache hits before its model has loaded.
_MOST_TRIED = 50
_ROWS_FOR_A_BODY = 4  # A row outlasts its reply, so that `forget` finds each scope that the gate's ledger has.
_AT_ONCE = 200
_SCHEMA = """
CREATE TABLE IF NOT EXISTS replies (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL,          -- a digest of the scope and the text
    scope TEXT NOT NULL,
    owners TEXT NOT NULL,       -- the digests by which the scope is forgotten
    own TEXT,                   -- the label of this very reply
    answer TEXT,                -- the label of all replies that say the same
    literals TEXT NOT NULL,
    echoed TEXT NOT NULL,
    at REAL NOT NULL,           -- 0 once it must not be served
    tokens INTEGER NOT NULL,
    process INTEGER,            -- the process that is to learn it, until one has
    lesson TEXT,
    body TEXT
);
CREATE INDEX IF NOT EXISTS by_key ON replies (key);
CREATE INDEX IF NOT EXISTS by_answer ON replies (scope, answer, at);
CREATE INDEX IF NOT EXISTS by_literals ON replies (scope, answer, literals, at);
CREATE INDEX IF NOT EXISTS unlearned ON replies (process) WHERE process IS NOT NULL;
CREATE TABLE IF NOT EXISTS counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
"""
_STORED = "SELECT id, own, answer, body, tokens, literals, echoed FROM replies"


class Stored(NamedTuple):
    id: int
    own: str
    answer: str
    body: str
    tokens: int
    literals: str
    echoed: str

    @property
    def terms(self) -> ReuseTerms:
        return ReuseTerms(self.literals, frozenset(self.echoed.split()))


class Lesson(NamedTuple):
    """What has to be known of a request to learn from its reply, also after a restart."""

    scope: str
    text: str
    is_named: bool
    request: str | None  # its id in the gate's log, if the gate was open by then
    shown: int | None  # the reply that the gate would have served


class Replies:
    def __init__(self, folder: Path, ttl: float | None) -> None:
        self._ttl = ttl
        self._reader = Connection(folder / FILE, _SCHEMA)  # A lookup never waits for a write.
        self._writer = Connection(folder / FILE, _SCHEMA)
        self._has_free_repeats = True

    def exact(self, key: str) -> Stored | None:
        """Return the latest reply to this very request, if it may still be served."""
        return self._one("id = (SELECT max(id) FROM replies WHERE key = ?) AND at > ?", key, self._oldest())

    def allowed(self, scope: str, answer: str, prompt: Prompt, is_named: bool) -> Stored | None:
        """Return a reply with this answer that is within its time, and that the guards allow for the prompt.

        The oldest comes first: it has passed the most checks, and a judge's slip then changes nothing that is served.
        """
        known = scope, answer
        any_literals = is_named and ignores_literals(self._literals_given(*known))
        where = "" if any_literals else "AND literals = ?"
        values = [] if any_literals else [prompt.literals]
        query = f"{_STORED} WHERE scope = ? AND answer = ? {where} AND at > ? ORDER BY at LIMIT {_MOST_TRIED}"
        with self._reader.using() as database:
            rows = map(Stored._make, cursor := database.execute(query, (*known, *values, self._oldest())))
            found = next((row for row in rows if row.terms.allow(prompt, any_literals)), None)
            cursor.close()
        return found

    def earliest(self, scope: str, answer: str) -> Stored | None:
        """Return the answer's oldest reply that is within its time."""
        return self._one("scope = ? AND answer = ? AND at > ? ORDER BY at", scope, answer, self._oldest())

    def standing_for(self, scope: str, answer: str) -> Stored | None:
        """Return the reply by which a judge knows the answer. It may have expired."""
        return self.earliest(scope, answer) or self._one(
            "scope = ? AND answer = ? AND at > 0 ORDER BY at DESC", scope, answer
        )

    def with_id(self, id: int | None) -> Stored | None:
        return self._one("id = ? AND body IS NOT NULL", id)

    def take_a_free_repeat(self) -> bool:
        if self._has_free_repeats:
            query = "INSERT INTO counters VALUES ('repeats', 1) ON CONFLICT DO UPDATE SET value = value + 1"
            self._has_free_repeats = self._write(f"{query} WHERE value < {FREE_REPEATS}").rowcount > 0
        return self._has_free_repeats

    def add(self, request: Request, reply: Reply | None, logged: str | None, shown: Stored | None) -> int:
        """Store a reply, to be learned by this process. None stands for one that no other request can be given."""
        terms = ReuseTerms.of(request.text, reply.text if reply else "", request.prompt)
        lesson = Lesson(
            request.scope, request.text[:LONGEST_TEXT], request.has_named_answers, logged, shown and shown.id
        )
        own = reply and (reply.name or label_of_a_reply(reply.text))
        row = {
            "key": request.key,
            "scope": request.scope,
            "owners": " ".join(request.owners),
            "own": own,
            "answer": own,
            "literals": terms.literals,
            "echoed": " ".join(terms.echoed),
            "at": time.time() if reply else 0,
            "tokens": reply.tokens if reply else 0,
            "process": os.getpid(),
            "lesson": json.dumps(lesson),
            "body": reply and reply.body,
        }
        query = f"INSERT INTO replies ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        return int(self._write(query, *row.values()).lastrowid)

    def lesson(self, id: int) -> Lesson | None:
        """Return None once the reply has been learned or forgotten."""
        rows = self._read("SELECT lesson FROM replies WHERE id = ? AND process IS NOT NULL", id)
        return Lesson(*json.loads(rows[0][0])) if rows else None

    def settle(self, id: int, answer: str | None) -> None:
        self._write("UPDATE replies SET answer = ?, process = NULL, lesson = NULL WHERE id = ?", answer, id)

    def merge(self, scope: str, answers: Sequence[str], into: str) -> None:
        for answer in answers:
            self._write("UPDATE replies SET answer = ? WHERE scope = ? AND answer = ?", into, scope, answer)

    def retire(self, id: int) -> None:
        self._write("UPDATE replies SET at = 0, body = NULL WHERE id = ?", id)

    def adopt(self, with_own: bool) -> list[int]:
        """Take over what dead processes have left to learn. A process in a new container may have the same id."""
        found = []
        for (process,) in self._read("SELECT DISTINCT process FROM replies WHERE process IS NOT NULL"):
            if with_own if process == os.getpid() else not psutil.pid_exists(process):
                found += [id for (id,) in self._read("SELECT id FROM replies WHERE process = ?", process)]
                self._write("UPDATE replies SET process = ? WHERE process = ?", os.getpid(), process)
        return sorted(found)

    def scopes_of(self, owners: Collection[str]) -> list[str]:
        """Return the scopes that have all these owners."""
        conditions = " AND ".join(["1", *["instr(owners, ?)"] * len(owners)])
        with self._writer.using() as database:
            return [
                row[0] for row in database.execute(f"SELECT DISTINCT scope FROM replies WHERE {conditions}", [*owners])
            ]

    def remove(self, scopes: Collection[str]) -> None:
        for scope in scopes:
            self._write("DELETE FROM replies WHERE scope = ?", scope)
        self._write("PRAGMA wal_checkpoint(TRUNCATE)")

    def trim(self, most: int) -> None:
        """Keep only the newest replies. Each write is small, since a caller's may be waiting."""
        ((first, last, blanked),) = self._read(
            "SELECT (SELECT min(id) FROM replies), (SELECT max(id) FROM replies), "
            "(SELECT value FROM counters WHERE name = 'blanked')"
        )
        for end in range((blanked or 0) + _AT_ONCE, (last or 0) - most, _AT_ONCE):
            self._write("UPDATE replies SET at = 0, body = NULL WHERE id BETWEEN ? AND ?", end - _AT_ONCE, end)
            self._write("REPLACE INTO counters VALUES ('blanked', ?)", end)
        for end in range((first or 0) + _AT_ONCE, (last or 0) - _ROWS_FOR_A_BODY * most, _AT_ONCE):
            self._write("DELETE FROM replies WHERE id <= ?", end)

    def is_empty(self) -> bool:
        return not self._read("SELECT 1 FROM replies LIMIT 1")

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _literals_given(self, scope: str, answer: str) -> Sequence[str | None]:
        """Return the least and the greatest literals of the answer's prompts, which the index finds at once."""
        among = "FROM replies WHERE scope = ?1 AND answer = ?2"
        query = f"SELECT (SELECT min(literals) {among}), (SELECT max(literals) {among})"
        return list(self._read(query, scope, answer)[0])

    def _oldest(self) -> float:
        return max(time.time() - self._ttl, 0) if self._ttl else 0

    def _one(self, where: str, *values: object) -> Stored | None:
        rows = self._read(f"{_STORED} WHERE {where} LIMIT 1", *values)
        return Stored(*rows[0]) if rows else None

    def _read(self, query: str, *values: object) -> list[Any]:
        with self._reader.using() as database:
            return database.execute(query, values).fetchall()

    def _write(self, query: str, *values: object) -> Any:
        with self._writer.using() as database:
            cursor = database.execute(query, values)
            cursor.fetchall()
            return cursor
