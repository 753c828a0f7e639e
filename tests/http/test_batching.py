"""The batcher, with a gate whose calls can be held up."""

import asyncio
import threading

from gatecal.http import batching


class Echo:
    """Each call waits until two are under way."""

    def __init__(self):
        self.both = threading.Barrier(2, timeout=20)
        self.sizes = []

    def ask_many(self, questions, **_):
        self.sizes.append(len(questions))
        if len(self.sizes) <= 2:
            self.both.wait()
        return questions


def test_each_core_takes_its_share_of_what_waits(monkeypatch):
    monkeypatch.setattr(batching, "cores", lambda: 2)
    gate = Echo()
    batcher = batching.Batcher(gate)

    async def ask_all():
        return await asyncio.gather(*(batcher.ask([batching.Input(number, None, None)]) for number in range(32)))

    for _ in range(3):  # The threads have stopped in between.
        assert asyncio.run(ask_all()) == [[number] for number in range(32)]
    assert max(gate.sizes) <= 16
