"""The threads that turn stored replies into the gate's feedback. No caller waits for them."""

import queue
import threading

from gatecal.base.digests import Json
from gatecal.base.faults import tolerating
from gatecal.caching import judging
from gatecal.caching.counts import Counts
from gatecal.caching.gate import CacheGate
from gatecal.caching.guarding import Guard
from gatecal.caching.judging import Judge, Merger, Verdicts, chance_of_judging
from gatecal.caching.replies import Lesson, Replies, Stored
from gatecal.learning.lines import CHECK, UNCOMPARED
from gatecal.serving.reuse import Prompt

_JUDGES_AT_ONCE = 8
_MOST_WAITING = 2000  # Beyond so many, only checks are judged.


class Teacher:
    """`judge` is for the replies that another process has left behind."""

    def __init__(self, replies: Replies, counts: Counts, judge: Judge | None) -> None:
        self._replies = replies
        self._counts = counts
        self._judge = judge
        self._merger = Merger()
        self._waiting = queue.Queue[tuple[int, Judge | None] | None]()
        self._unlearned: set[int] = set()
        self._progress = threading.Condition()
        self._threads: list[threading.Thread] = []
        self._is_stopping = False

    def add(self, reply: int, judge: Judge | None = None) -> None:
        with self._progress:
            self._unlearned.add(reply)
        self._waiting.put((reply, judge or self._judge))

    def keep_up(self, gate: CacheGate, has_a_judge: bool) -> None:
        """Begin, if it has not. Only a judge's calls are slow enough to need several threads."""
        for reply in self._replies.adopt(with_own=False):
            self.add(reply)
        while len(self._threads) < (_JUDGES_AT_ONCE if has_a_judge else 1) and not self._is_stopping:
            self._threads.append(threading.Thread(target=self._work, args=[gate], name="gatecal-teacher", daemon=True))
            self._threads[-1].start()

    def wait(self, timeout: float | None = None) -> None:
        """Return once all so far is learned, whatever comes meanwhile; or at once, if the gate is not open."""
        with self._progress:
            so_far = set(self._unlearned)
            self._progress.wait_for(lambda: not self._threads or so_far.isdisjoint(self._unlearned), timeout)

    def stop(self, timeout: float) -> None:
        """What is not learned by then stays stored, for the next process."""
        self.wait(timeout)
        self._is_stopping = True
        with self._progress:
            threads = self._threads
            self._threads = []
            self._progress.notify_all()
        for _ in threads:
            self._waiting.put(None)
        for thread in threads:
            thread.join(timeout / len(threads))

    def _work(self, gate: CacheGate) -> None:
        while (task := self._waiting.get()) and not self._is_stopping:
            with tolerating("The cache cannot learn from a reply"):
                self._learn(gate, *task)
            with self._progress:
                self._unlearned.discard(task[0])
                self._progress.notify_all()

    def _learn(self, gate: CacheGate, id: int, judge: Judge | None) -> None:
        if not (lesson := self._replies.lesson(id)):
            return
        reply = self._replies.with_id(id)
        logged = lesson.request or self._ask_now(gate, lesson)
        request = gate.process.request(logged) if logged else None
        said: Json | None = {"answer": reply and reply.own}
        if request and reply and not lesson.is_named:
            said = self._judged(gate, lesson, request, reply, judge)
        if request and said:
            gate.process.feedback({"about": request["id"], **said})
        self._replies.settle(id, said["answer"] if said else reply and reply.own)

    def _ask_now(self, gate: CacheGate, lesson: Lesson) -> str | None:
        """The request came before the gate was open."""
        guard = Guard(self._replies, lesson.scope, Prompt.of(lesson.text), lesson.is_named)
        return gate.ask_unless(lesson.text, lesson.scope, guard, held_back="learning").id

    def _judged(
        self, gate: CacheGate, lesson: Lesson, request: Json, reply: Stored, judge: Judge | None
    ) -> Json | None:
        """Return the feedback on a free text, or None if the judge has given no verdict."""
        sizes = gate.process.likeliest(request)
        rivals = self._rivals(lesson, request["proposed"], sizes)
        sizes = {answer: sizes.get(answer, 1) for answer in rivals}
        is_a_check = request["action"] == CHECK
        equal = [answer for answer, rival in rivals.items() if rival.own == reply.own]
        if equal and (equal[0] == request["proposed"] or not is_a_check):
            return {"answer": equal[0]}
        if is_a_check and request["proposed"] not in rivals:  # Another check has just found its reply to be wrong.
            rivals = {}
        if not rivals:
            return {"answer": reply.own}
        chance = 1.0 if is_a_check else self._chance(gate, request)
        if not (judge and judging.draws.random() < chance):
            return None if is_a_check else {"answer": reply.own, "also": UNCOMPARED}
        verdicts = Verdicts([], calls=1)
        with tolerating("The cache's judge has failed"):
            bodies = [rival.body for rival in rivals.values()]
            verdicts = judge(lesson.text, reply.body, bodies, self._merger.wants_all(lesson.scope, sizes))
        self._counts.add(judge_calls=verdicts.calls, judge_tokens=verdicts.tokens)
        same = dict(zip(rivals, verdicts.same, strict=False))
        if same.get(first := next(iter(rivals))) is None:
            return None
        if is_a_check and not same[first]:
            self._replies.retire(rivals[first].id)
        answer = next((answer for answer, is_same in same.items() if is_same), reply.own)
        merges = self._merger.merged(lesson.scope, answer, same, sizes) if answer in same else []
        self._replies.merge(lesson.scope, merges, answer)
        return {"answer": answer, "also": {"merges": merges, "weight": 1 / (chance * request["chance"])}}

    def _rivals(self, lesson: Lesson, proposed: str | None, likeliest: dict[str, int]) -> dict[str, Stored]:
        """Return a reply for each likely answer. For the proposed one, which is first, it is the one that was shown."""
        found = {}
        for answer in list(dict.fromkeys(filter(None, [proposed, *likeliest])))[:3]:
            if answer == proposed and lesson.shown:
                rival = self._replies.with_id(lesson.shown)
            else:
                rival = self._replies.standing_for(lesson.scope, answer)
            if rival:
                found[answer] = rival
        return found

    def _chance(self, gate: CacheGate, request: Json) -> float:
        if self._waiting.qsize() > _MOST_WAITING:
            return 0.0
        return chance_of_judging(request["probability"] or None, gate.recent_savings)
