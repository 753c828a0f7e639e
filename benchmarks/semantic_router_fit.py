"""semantic-router's confidences after its own `fit`. Its dependencies clash with ours, so it runs by itself."""

import sys

import numpy as np
from semantic_router import IndexedRouter, Route
from semantic_router.encoders import DenseEncoder

given = dict(np.load(sys.argv[1]))
vectors = given["vectors"]
items = len(given["item_answers"])
texts = np.arange(len(vectors)).astype(str)  # each stands for its vector


class Lookup(DenseEncoder):
    def __call__(self, docs):
        return vectors[list(map(int, docs))].tolist()


class Remembering(IndexedRouter):
    """Searches once for each query, however many seeds there are."""

    async def _scores(self, query):
        return (await self._scores_many([query]))[0]

    async def _scores_many(self, queries):
        if new := [query for query in queries if query not in known]:
            known.update(zip(new, await super()._scores_many(new), strict=True))
        return [known[query] for query in queries]


known = {}
queries = texts[items:]
answers = given["item_answers"]
routes = [Route(name=name, utterances=texts[:items][answers == name].tolist()) for name in np.unique(answers)]
router = Remembering(Lookup(name="given"), routes)
confidences = []
for rows in given["fitting"]:
    router.fit(queries[rows].tolist(), [answer or None for answer in given["answers"][rows].tolist()])
    choices = [router(query) for query in queries.tolist()]
    confidences.append([choice.confidence for choice in choices])
np.savez(sys.argv[2], confidences=confidences, served=[choice.name for choice in choices])
