"""The one-line cache on BANKING77's month, beside the fixed thresholds that gateways use.

python -m benchmarks.cache [SEEDS] [CASE...]

The model's vectors are read from a file, and the clock is the stream's. The proxy is called in this process, and a
stand-in for its upstream words each reply anew and judges by the published intent.
"""

import asyncio
import json
import random
import sys
import time
from types import SimpleNamespace
from unittest import mock

import httpx
import numpy as np
import pandas as pd

import gatecal
from benchmarks import streams
from benchmarks.fallback import first
from benchmarks.projects import scratch
from gatecal.caching import judging
from gatecal.caching.cache import Cache
from gatecal.caching.folder import CacheFolder
from gatecal.caching.proxy.service import application
from gatecal.caching.proxy.upstream import Upstream
from gatecal.serving import learning

DAY = 86_400
IN_FLIGHT = 10  # These requests may come before the others of them are learned.
CASES = {"named": (1, None), "pairwise": (1, None), "proxy": (1, None), "tenants": (3, 5 * DAY)}


class Month:
    """A reply is "Reply N", which says nothing of its intent. N is the request that it was written for."""

    def __init__(self, seed, tenants, ttl):
        self.stream = streams.named("banking-month", seed)
        self.texts = list(streams.table("banking77")["text"].iloc[self.stream.rows])
        self.tenants = np.random.default_rng(seed).integers(tenants, size=len(self.texts))
        self.moments = time.time() + np.arange(len(self.texts)) * streams.DAYS * DAY / len(self.texts)
        self.ttl = ttl
        self.row = 0
        self.called = np.zeros(len(self.texts), bool)

    def reply(self):
        self.called[self.row] = True
        return f"Reply {self.row}"

    def same(self, one, other):
        return bool(self.stream.answers[int(one.split()[1])] == self.stream.answers[int(other.split()[1])])

    def upstream(self, request):
        asked = json.loads(request.content)
        if asked["model"] == "judge":
            data = json.loads(asked["messages"][-1]["content"])
            content = json.dumps({"same": [self.same(data["new"], one) for one in data["earlier"]]})
        else:
            content = self.reply()
        choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"}
        return httpx.Response(200, json={"choices": [choice]})

    def rows(self, flush):
        with mock.patch("gatecal.caching.replies.time", SimpleNamespace(time=lambda: self.moments[self.row])):
            for row, (text, tenant) in enumerate(zip(self.texts, self.tenants, strict=True)):
                self.row = row
                if row % IN_FLIGHT == 0:
                    flush()
                yield text, str(tenant)
            flush()

    def figures(self, sources):
        """`sources` has, for each request, the one whose reply it got."""
        answered = sources != np.arange(len(sources))
        return streams.figures(self.stream, answered, self.stream.answers[sources]) | {
            "across tenants": (self.tenants[sources] != self.tenants).sum(),
            "too old": (self.moments - self.moments[sources] > (self.ttl or np.inf)).sum(),
        }


def named(month, folder):
    @gatecal.cached(folder, embed=first)
    def classify(text):
        month.reply()
        return month.stream.answers[month.row]

    answers = np.array([classify(text) for text, _ in month.rows(classify.flush)], object)
    return streams.figures(month.stream, ~month.called, answers), classify.stats()


def pairwise(month, folder):
    reply = gatecal.cached(folder, embed=first, same=month.same)(lambda text: month.reply())
    sources = [int(reply(text).split()[1]) for text, _ in month.rows(reply.flush)]
    return month.figures(np.array(sources)), reply.stats()


async def through_the_proxy(month, folder):
    upstream = Upstream("http://upstream.test/v1")
    upstream.client = httpx.AsyncClient(transport=httpx.MockTransport(month.upstream))
    upstream.judges_client = httpx.Client(transport=httpx.MockTransport(month.upstream))
    cache = Cache(CacheFolder(folder, embed=first), month.ttl, None, has_a_judge=True)
    transport = httpx.ASGITransport(application(cache, upstream, "judge", None))
    sources = []
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost/v1") as client:
        for text, tenant in month.rows(cache.flush):
            asked = {"model": "llm", "user": tenant, "messages": [{"role": "user", "content": text}]}
            completion = (await client.post("/chat/completions", json=asked)).json()
            sources.append(int(completion["choices"][0]["message"]["content"].split()[1]))
    stats = cache.stats()
    cache.close()
    return month.figures(np.array(sources)), stats


def fixed(month, threshold):
    """Serve the nearest stored prompt of the tenant if it is near enough, and else store this one."""
    vectors = streams.vectors("banking77")[month.stream.rows]
    sources = np.arange(len(vectors))
    for start in range(0, len(vectors), 1000):
        for row, near in enumerate(vectors[start : start + 1000] @ vectors[: start + 1000].T, start):
            is_stored = (sources[:row] == np.arange(row)) & (month.tenants[:row] == month.tenants[row])
            is_fresh = month.moments[:row] > month.moments[row] - (month.ttl or np.inf)
            near = np.where(is_stored & is_fresh, near[:row], -1)
            sources[row] = near.argmax() if row and near.max() >= threshold else row
    return month.figures(sources)


def figures(case, seed):
    learning.draws = random.Random(seed)
    judging.draws = random.Random(seed + 1000)
    month = Month(seed, *CASES[case])
    with scratch() as folder:
        in_python = {"named": named, "pairwise": pairwise}.get(case)
        found, stats = in_python(month, folder) if in_python else asyncio.run(through_the_proxy(month, folder))
    return found | {"judge's calls": 100 * stats.judge_calls / stats.requests, "its own estimate": 100 * stats.error}


def show(name, runs):
    runs = pd.DataFrame(runs)
    medians = ", ".join(f"{column} {value:.1f}" for column, value in runs.median().items())
    print(f"{name}: {medians}, most wrong {runs['wrong'].max():.1f}", flush=True)


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 3)
    for name in sys.argv[2:] or [*CASES, "fixed"]:
        if name != "fixed":
            show(name, [figures(name, seed) for seed in seeds])
        for case in ("proxy", "tenants") if name == "fixed" else ():
            for cut in (0.8, 0.9, 0.95):
                show(f"{case}, fixed at {cut}", [fixed(Month(seed, *CASES[case]), cut) for seed in seeds])
