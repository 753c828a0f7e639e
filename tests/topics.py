"""A router and a cache on texts that name their own topic, with models that need no files."""

import zlib
from functools import lru_cache

import numpy as np
import pandas as pd

from gatecal import Project

TOPICS = 20
CENTRES = np.random.default_rng(99).normal(size=(200, 24))
MODEL = '[models.m]\nbackend = "function"\nname = "tests.topics:embed"\n'
QUEUE = '[gates.g]\nkind = "pool"\npool = "items"\ntraffic = "log"\ntarget = { error = 0.05 }\n'
ROUTER = MODEL + '[pools.items]\ndata = "pool.csv"\n' + QUEUE
CACHE = ROUTER.replace('"pool.csv"', '"pool.csv"\nturnover = true')


def topic_of(text):
    return int(text.split()[1]) if text.startswith("topic ") else 199


@lru_cache(2**15)
def _noise(seed):
    return np.random.default_rng(seed).normal(size=24)


def embed(texts, salt=0):
    noise = [_noise(zlib.crc32(text.encode()) + salt) for text in texts]
    return CENTRES[list(map(topic_of, texts))] + 0.75 * np.array(noise)


def embed_anew(texts):
    """Another space, in which texts have much the same neighbours."""
    return (0.9 * embed(texts) + 0.1 * embed(texts, salt=1))[:, ::-1]


def texts(count, name, topics=range(TOPICS)):
    chosen = np.random.default_rng(zlib.crc32(name.encode())).choice(list(topics), count)
    return pd.Series([f"topic {topic:03} {name:_<12} {i:05}" for i, topic in enumerate(chosen)], name="text")


def items(count, name="item"):
    found = texts(count, name)
    return pd.DataFrame({"text": found, "answer": [f"answer {topic_of(text)}" for text in found]})


def requests(count, name="request"):
    """A fifth of them are about something that the pool does not know."""
    return texts(count, name, [*range(TOPICS)] * 4 + [*range(100, 120)])


def is_right(rows):
    return rows["text"].map(topic_of) == rows["nearest"].map(topic_of)


def with_a_log(folder, configuration, rows=3000):
    (folder.path / "log").mkdir()
    requests(rows).to_csv(folder.path / "log" / "first.csv", index=False)
    return folder.configure(configuration)


def give_labels(folder, count, judge=is_right, **options):
    """Returns how many were given."""
    project, left = Project(folder.file), count
    while left > 0 and len(rows := project.label("g", count=min(left, 120), **options)):
        project.label("g", take=rows.assign(label=judge(rows)))
        left -= len(rows)
    return count - left


def asked(gate, questions=None):
    """The accepted ones, with whether each is right."""
    questions = requests(1500, "fresh") if questions is None else questions
    rows = pd.DataFrame(gate.ask_many(questions)).assign(text=list(questions)).query("action == 'accept'")
    return rows.assign(right=is_right(rows))
