import random

import pytest

from gatecal.serving import learning
from tests import topics
from tests.learning.serving import ROUTER, SCORES, decide, started


@pytest.fixture(autouse=True)
def seeded_draws(monkeypatch):
    monkeypatch.setattr(learning, "draws", random.Random(0))


@pytest.fixture
def router(folder):
    folder.write("pool.csv", topics.items(200))
    return folder.configure(ROUTER)


@pytest.fixture
def scores(folder):
    """A scores gate that serves, and whose budget is full."""
    decide(started(folder, SCORES), 200)
    folder.calibrate()
    return folder
