"""The requests that a fallback has answered, by scope, beside a pool that all scopes share."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.learning.shelf import ITEM, Shelf
from gatecal.learning.signals import SIGNALS, vote
from gatecal.learning.whitening import Whitening

Scope = str | None
Swapping = AbstractContextManager[object]  # It is held while a fit takes the place of what is being searched.
UNSHARED: Swapping = nullcontext()
_GROWTH = 0.1  # the share of new items at which the whitening is fitted again
_WHITENING_SAMPLE = 20_000
_TRIMMED_TO = 0.95


class Memory:
    """Vectors have length 1. The answer None says that none would do, as does one that was withdrawn."""

    def __init__(self, width: int, limit: int) -> None:
        self.limit = limit
        self.whitening = Whitening.none(width)
        self.pool = self._empty_shelf()
        self.scopes: dict[Scope, Shelf] = {}
        self.codes: dict[str | None, int] = {None: 0}
        self.answers: dict[int, str | None] = {0: None}
        self.withdrawn: set[str] = set()
        self.size = 0  # without the pool
        self.position = 0  # the number of items ever added
        self.unfitted = 0

    def _empty_shelf(self) -> Shelf:
        return Shelf(np.zeros((0, len(self.whitening.mean)), np.float32), np.zeros(0, ITEM), {})

    def _code(self, answer: str | None) -> int:
        if answer not in self.codes:
            code = next(reversed(self.answers)) + 1
            self.codes[answer] = code
            self.answers[code] = answer
        return self.codes[answer]

    def set_pool(self, vectors: Floats, answers: Sequence[str], withdrawn: Collection[str] = ()) -> None:
        """An answer that has left the pool is withdrawn, as are those named, until a pool has it again."""
        before = {answer for code in self.pool.centres if (answer := self.answers[code]) is not None}
        leaving = (before | set(withdrawn)) - set(answers) - self.withdrawn
        self.withdrawn = (self.withdrawn | leaving) - set(answers)
        # Their items would outvote the answers that replace them.
        codes = {self.codes[answer] for answer in leaving if answer in self.codes}
        for scope, shelf in list(self.scopes.items()):
            for code in codes & shelf.centres.keys():
                self.drop(self.answers[code], scope)
        items = np.zeros(len(answers), ITEM)
        items["code"] = [self._code(answer) for answer in answers]
        self.pool = Shelf(vectors, items, {})
        self._fit(self.scopes)

    def add(self, vector: Floats, answer: str | None, scope: Scope, surprise: float) -> None:
        """`surprise` runs from 0, where the gate was sure of this answer, to 1."""
        if scope not in self.scopes:
            self.scopes[scope] = self._empty_shelf()
        self.scopes[scope].add(vector, self._code(answer), surprise, self.position, self.whitening)
        self.size += 1
        self.position += 1
        self.unfitted += 1

    def drop(self, answer: str | None, scope: Scope) -> None:
        """Remove what a scope remembers of an answer."""
        if (shelf := self.scopes.get(scope)) and answer in self.codes:
            self.size -= shelf.size
            shelf.drop(self.codes[answer])
            self.size += shelf.size

    def forget(self, scope: Scope) -> None:
        """Remove a scope's items, and the answers that only it had."""
        if shelf := self.scopes.pop(scope, None):
            self.size -= shelf.size
            self._release_answers()

    def merge(self, answers: Collection[str], into: str, scope: Scope) -> None:
        """Give a scope's items of these answers to another one."""
        if shelf := self.scopes.get(scope):
            for answer in sorted(set(answers) - {into}):
                if self.codes.get(answer) in shelf.centres:
                    shelf.rename(self.codes[answer], self._code(into))

    def size_of(self, answer: str | None, scope: Scope) -> int:
        """The number of items that have this answer."""
        centres = (shelf.centres.get(self.codes.get(answer, -1)) for shelf in self._shelves(scope))
        return sum(centre.size for centre in centres if centre)

    def learned(self) -> Counter[str]:
        """The answers that the pool lacks and that may be served, each with its number of items."""
        counts: Counter[str] = Counter()
        for shelf in self.scopes.values():
            for code, centre in shelf.centres.items():
                if (answer := self._servable(code)) is not None and code not in self.pool.centres:
                    counts[answer] += centre.size
        return counts

    def search(self, queries: Floats, scope: Scope) -> tuple[list[str | None], Floats]:
        """Each query's answer, or None if there is none to give, and its signals."""
        if not (shelves := self._shelves(scope)):
            return [None] * len(queries), np.full((len(queries), len(SIGNALS)), np.nan)
        codes, signals = vote(queries, shelves, self.whitening)
        return [self._servable(code) for code in codes[:, 0].tolist()], signals

    def ranking(self, query: Floats, scope: Scope) -> list[str]:
        """The answers near a query that may be served, the likeliest first."""
        codes = (
            vote(query[None], shelves, self.whitening).codes[0].tolist() if (shelves := self._shelves(scope)) else []
        )
        return [answer for answer in map(self._servable, dict.fromkeys(codes)) if answer is not None]

    def _servable(self, code: int) -> str | None:
        return None if self.answers[code] in self.withdrawn else self.answers[code]

    def _shelves(self, scope: Scope) -> list[Shelf]:
        return [shelf for shelf in (self.pool, self.scopes.get(scope)) if shelf and shelf.size]

    def refit(self, swapping: Swapping = UNSHARED) -> None:
        """Trim the memory if it is over its limit, and fit the whitening again if a tenth of the items are new."""
        if self.size > self.limit:
            self._fit(self._trimmed(), swapping)
        elif self.unfitted >= max(_GROWTH * (self.size + self.pool.size), 25):
            self._fit(self.scopes, swapping)

    def _fit(self, scopes: dict[Scope, Shelf], swapping: Swapping = UNSHARED) -> None:
        scopes = {scope: shelf for scope, shelf in scopes.items() if shelf.size}
        shelves = [self.pool, *scopes.values()]
        codes = np.concatenate([shelf.items["code"] for shelf in shelves])
        step = len(codes) // _WHITENING_SAMPLE + 1
        starts = np.cumsum([0, *(shelf.size for shelf in shelves)])
        sample = np.concatenate(
            [one.vectors[-start % step :: step] for one, start in zip(shelves, starts, strict=False)]
        )
        has_answer = codes[::step] > 0
        whitening = Whitening.fit(sample[has_answer], codes[::step][has_answer])
        pool, *others = (shelf.whitened(whitening) for shelf in shelves)
        with swapping:
            self.whitening = whitening
            self.pool = pool
            self.scopes = dict(zip(scopes, others, strict=True))
        self.size = len(codes) - pool.size
        self.unfitted = 0
        self._release_answers()

    def _release_answers(self) -> None:
        used = {0}.union(*(shelf.centres for shelf in (self.pool, *self.scopes.values())))
        self.answers = {code: answer for code, answer in self.answers.items() if code in used}
        self.codes = {answer: code for code, answer in self.answers.items()}

    def _trimmed(self) -> dict[Scope, Shelf]:
        shelves = list(self.scopes.values())
        usefulness = np.concatenate([self._usefulness(shelf) for shelf in shelves])
        is_kept = np.zeros(len(usefulness), bool)
        is_kept[np.argsort(-usefulness, kind="stable")[: int(self.limit * _TRIMMED_TO)]] = True
        parts = np.split(is_kept, np.cumsum([one.size for one in shelves]))
        return {scope: shelf.only(part) for (scope, shelf), part in zip(self.scopes.items(), parts, strict=False)}

    def _usefulness(self, shelf: Shelf) -> Floats:
        """The log of each item's worth. It is higher if the item was a surprise, is new, or has few like it."""
        _, groups, sizes = np.unique(shelf.items["code"], return_inverse=True, return_counts=True)
        age = (self.position - shelf.items["position"]) / max(self.limit, 1)
        worth: Floats = np.log(0.1 + shelf.items["surprise"]) - np.log(sizes[groups]) / 2 - age
        return worth
