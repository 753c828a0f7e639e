"""Questions that name their topic in letters, so that no guard tells them apart, and an LLM that knows the topics."""

import itertools
import zlib

import numpy as np

TOPICS = ["".join(letters) for letters in itertools.product("bcdfg", "aeio", "x")]


def embed(texts):
    def vector(word):
        return np.random.default_rng(zlib.crc32(word.encode())).normal(size=24)

    return np.array([vector(topic_of(text)) + 0.5 * vector(text) for text in texts])


def topic_of(text):
    return text.partition(" ")[0]


def questions(count, name, topics=TOPICS):
    chosen = np.random.default_rng(zlib.crc32(name.encode())).choice(topics, count)
    endings = map("".join, itertools.product("klmnpqrs", repeat=5))
    return [f"{topic} {name}{ending}" for topic, ending in zip(chosen, endings, strict=False)]


class Llm:
    """Its replies are worded anew each time. `era` changes every answer."""

    def __init__(self):
        self.calls = 0
        self.judged = 0
        self.era = "old"

    def name(self, text, tenant="acme"):
        self.calls += 1
        return f"{self.era}_{tenant}_{TOPICS.index(topic_of(text))}"

    def reply(self, text, tenant="acme"):
        return f"{self.name(text, tenant)} wording {self.calls}"

    def same(self, one, other):
        self.judged += 1
        return topic_of(one) == topic_of(other)

    def is_right(self, text, given, tenant="acme"):
        return topic_of(given) == f"{self.era}_{tenant}_{TOPICS.index(topic_of(text))}"


def ask_all(function, texts, **arguments):
    given = []
    for number, text in enumerate(texts):
        if number % 20 == 0:
            function.flush()
        given.append(function(text, **arguments))
    function.flush()
    return given
