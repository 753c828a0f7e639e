"""The time that the one-line cache adds to a request, with the default model.

python -m benchmarks.cache_costs decorator    against `Gate.ask` on a copy of its folder
python -m benchmarks.cache_costs proxy        the same, less a direct call to its upstream; and against `gatecal http`
python -m benchmarks.cache_costs scopes       100,000 items in 10,000 scopes, against 10,000 in 1,000

All sides take turns on each text, so that a busy machine slows them alike.
"""

import http.client
import json
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing, contextmanager

import httpx
import numpy as np

import gatecal
from benchmarks import streams
from benchmarks.projects import scratch, unit_vectors
from gatecal.caching.cache import Cache
from gatecal.caching.folder import GATE, CacheFolder
from gatecal.caching.functions import identity_of_function
from gatecal.caching.proxy.chats import chat_of
from gatecal.caching.requests import Reply, Request
from gatecal.learning.lines import scope_mark
from tests.caching.proxies import CHAT, DONE, asking, completion, event, mock_upstream, started
from tests.helpers import GATECAL, wait_for

INTENTS = 8
BEFORE = 400  # requests that the cache learns from before any is timed
TIMED = 300
ITEMS_IN_A_SCOPE = 10


def questions():
    """Return texts with their intents. Those with digits would have scopes of their own."""
    table = streams.table("banking77").drop_duplicates("text")
    table = table[table["answer"].isin(table["answer"].unique()[:INTENTS]) & ~table["text"].str.contains(r"\d")]
    return table.sample(BEFORE + TIMED, random_state=0).set_index("text")["answer"].to_dict()


def timed(function, *arguments, **options):
    begun = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - begun


def copy_of(folder):
    """Asks that get no feedback must not spend the cache's own budget."""
    return shutil.copytree(folder, folder.with_name("copy"), ignore=shutil.ignore_patterns("replies.db*", ".*.tmp"))


def say(seconds, less=0.0):
    ask = np.percentile(seconds["ask"], [50, 99])
    for name, times in (seconds | {"hit or miss": seconds["hit"] + seconds["miss"]}).items():
        own = np.percentile(times, [50, 99]) - (less if "hit" in name or "miss" in name else 0)
        print(
            f"{name:12} n={len(times):4}  median {own[0] * 1e3:6.2f} ms, {own[0] / ask[0]:.2f} of ask's;  p99 "
            f"{own[1] * 1e3:6.2f} ms, {own[1] / ask[1]:.2f} of ask's, {own[1] / ask[0]:.2f} of its median"
        )


def decorator(place):
    intents = questions()
    called_at = []

    @gatecal.cached(place / "cache")
    def classify(text: str) -> str:
        called_at.append(time.perf_counter())
        return intents[text]

    classify.flush()
    for text in list(intents)[:BEFORE]:
        classify(text)
    classify.flush()
    gate = gatecal.Gate.open(copy_of(place / "cache") / "gatecal.toml", GATE)
    scope = Request("", {"()": identity_of_function(classify.__wrapped__)}, has_named_answers=True).scope
    assert gate.ask(next(iter(intents)), scope=scope).answer
    seconds = defaultdict(list)
    for text in list(intents)[BEFORE:]:
        seconds["ask"].append(timed(gate.ask, text, scope=scope))
        called_at.clear()
        begun = time.perf_counter()
        classify(text)
        seconds["miss" if called_at else "hit"].append((called_at[0] if called_at else time.perf_counter()) - begun)
    say(seconds)
    classify.flush()
    gate.flush()


def first_byte(connection, path, body):
    """Return the seconds until the body's first byte, and the response."""
    content = json.dumps(body).encode()
    begun = time.perf_counter()
    connection.request("POST", path, content, {"Authorization": "Bearer key", "Content-Type": "application/json"})
    response = connection.getresponse()
    response.read(1)
    seconds = time.perf_counter() - begun
    rest = response.read()
    assert response.status == 200, rest
    return seconds, response


@contextmanager
def over_http(folder):
    with subprocess.Popen([*GATECAL, "http", folder, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(found[1] for line in server.stderr if (found := re.search(r"127\.0\.0\.1:(\d+)", line)))
            wait_for(lambda: httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).is_success, "its gate")
            yield http.client.HTTPConnection("127.0.0.1", int(port))
        finally:
            server.kill()


def proxy(place):
    intents = questions()
    names = list(dict.fromkeys(intents.values()))

    def reply(call):
        page = names.index(intents[call.json["messages"][0]["content"]])
        call.stream([event(content=f"See page {page}."), event("stop"), DONE])

    def judge(call):
        data = json.loads(call.json["messages"][1]["content"])
        call.reply(completion(json.dumps({"same": [one == data["new"] for one in data["earlier"]]})))

    folder = place / "cache"
    with (
        mock_upstream() as upstream,
        started([*GATECAL, "proxy", folder, "--upstream", upstream.url, "--port", "0"], folder) as running,
    ):
        upstream.callers["key"].script = reply
        upstream.callers["key"].judge = judge
        through = http.client.HTTPConnection("127.0.0.1", running.once_ready().base_url.port)
        direct = http.client.HTTPConnection("127.0.0.1", upstream.server_port)
        for text in list(intents)[:BEFORE]:
            first_byte(through, CHAT, asking(text, stream=True))
        wait_for(lambda: not running.unlearned(), "the lessons")
        gate = gatecal.Gate.open((copy := copy_of(folder)) / "gatecal.toml", GATE)
        asked = json.dumps(asking()).encode(), {"authorization": "Bearer key"}, f"{upstream.url}/chat/completions"
        scope = chat_of(*asked).request.scope
        assert gate.ask(text, scope=scope).answer
        seconds = defaultdict(list)
        with over_http(copy) as service:
            first_byte(service, path := f"/v1/gates/{GATE}/ask", {"text": text, "scope": scope})
            for text in list(intents)[BEFORE:]:
                seconds["ask"].append(timed(gate.ask, text, scope=scope))
                seconds["http's ask"].append(first_byte(service, path, {"text": text, "scope": scope})[0])
                seconds["direct call"].append(first_byte(direct, CHAT, asking(text, stream=True))[0])
                taken, response = first_byte(through, CHAT, asking(text, stream=True))
                seconds["hit" if response.headers["X-Gatecal"] == "hit" else "miss"].append(taken)
        say(seconds, less=np.median(seconds["direct call"]))
        gate.flush()


def request_of(text, tenant):
    return Request(text, {"tenant": tenant}, has_named_answers=True)


def filled(folder, tenants):
    """Return a cache whose items were put straight into its memory. Its upkeep, which would drop them, is stopped."""
    cache = Cache(CacheFolder(folder), None, None, has_a_judge=False)
    cache.flush()
    cache._keeper.stop(60)
    memory = cache.gate.process.memory.learner.memory
    rows = []
    for tenant in range(tenants):
        scope = request_of("", tenant).scope
        for number, vector in enumerate(unit_vectors(ITEMS_IN_A_SCOPE, tenant)):
            memory.add(vector, answer := f"answer {number % 3}", scope_mark(scope), 0.5)
            rows.append((f"{scope}{number}", scope, answer, answer, time.time(), json.dumps(answer)))
    print(f"a refit of {memory.size:,} items: {timed(memory.refit):.2f} s")
    with closing(sqlite3.connect(folder / "replies.db")) as database, database:
        columns = "key, scope, own, answer, at, body, owners, literals, echoed, tokens"
        database.executemany(f"INSERT INTO replies ({columns}) VALUES (?, ?, ?, ?, ?, ?, '', '', '', 0)", rows)
    return cache


def scopes(place):
    caches = {tenants: filled(place / str(tenants), tenants) for tenants in (1000, 10_000)}
    seconds = defaultdict(list)

    def miss(cache, request):
        cache.keep(request, found := cache.lookup(request), Reply('"answer 0"', "answer 0", name="answer 0"))
        cache._teacher.wait()
        assert found.logged

    for number, text in enumerate(list(questions())[:200]):
        for tenants, cache in caches.items():
            seconds[tenants].append(timed(miss, cache, request_of(text, number * 37 % tenants)))
    for tenants, cache in caches.items():
        median, slow = np.percentile(seconds[tenants], [50, 99]) * 1e3
        print(f"{tenants:,} scopes: median {median:.2f} ms, 99th percentile {slow:.2f} ms to look up, store and learn")
        cache.close()


if __name__ == "__main__":
    with scratch() as folder:
        {"decorator": decorator, "proxy": proxy, "scopes": scopes}[sys.argv[1]](folder)
