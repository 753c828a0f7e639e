import random

import pytest

from gatecal.caching import judging
from gatecal.caching.cache import Cache
from gatecal.serving import learning


@pytest.fixture(autouse=True)
def seeded_draws(monkeypatch):
    monkeypatch.setattr(learning, "draws", random.Random(0))
    monkeypatch.setattr(judging, "draws", random.Random(1))


@pytest.fixture(autouse=True)
def close_caches(monkeypatch):
    """Gives a function that ends the caches which the test has made so far, as the end of a process would."""
    made = []
    begin = Cache.__init__

    def noting(self, *arguments, **options):
        begin(self, *arguments, **options)
        made.append(self)

    def close():
        while made:
            made.pop().close()

    monkeypatch.setattr(Cache, "__init__", noting)
    yield close
    close()
