"""What a long-lived app does to a cache: other callables, changed arguments, deleted files and calls that hang."""

import asyncio
import dataclasses
import functools
import gc
import shutil
import subprocess
import sys
import threading
import tomllib
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import gatecal
from gatecal.caching.cache import Cache
from gatecal.caching.counts import Counts
from gatecal.caching.folder import CacheFolder
from gatecal.caching.functions import identity_of_function
from gatecal.caching.replies import Replies
from gatecal.caching.requests import Reply, Request
from gatecal.caching.teacher import Teacher
from tests.caching.talk import embed
from tests.helpers import wait_for

BEGIN = Cache.__init__  # The fixture that closes caches holds on to them.


def shout(text):
    return text.upper()


def whisper(text):
    return text.lower()


def greet(tenant, text):
    return tenant


def greeter(tenant):
    return lambda text: tenant


@dataclasses.dataclass
class Bot:
    tenant: str
    client: object = None

    async def __call__(self, text):
        self.client.append(text)
        return self.tenant

    def reply(self, text):
        return self.tenant


def test_two_functions_on_one_folder_keep_their_own_results(tmp_path):
    functions = map(gatecal.cached(tmp_path, embed=embed), [shout, whisper])
    assert [function("Bax a") for function in functions] == ["BAX A", "bax a"]


@pytest.mark.parametrize(
    "make", [greeter, Bot, lambda name: Bot(name, object()).reply, lambda name: functools.partial(greet, name)]
)
def test_what_is_bound_into_a_callable_tells_it_apart(make):
    assert identity_of_function(make("acme")) == identity_of_function(make("acme"))
    assert identity_of_function(make("acme")) != identity_of_function(make("globex"))


def test_an_object_with_an_async_call_is_cached(tmp_path):
    calls = []
    bot = gatecal.cached(tmp_path, embed=embed)(Bot("acme", calls))
    assert [asyncio.run(bot("bax a")) for _ in range(2)] == ["acme"] * 2
    assert calls == ["bax a"]


def test_an_argument_that_is_taken_away_gives_way_to_the_default_but_an_edit_stays(tmp_path):
    def made(name, **arguments):
        CacheFolder(tmp_path / name, **arguments).create()
        return tomllib.loads((tmp_path / name / "gatecal.toml").read_text())

    made("old", error=0.2, check_share=0.1, embed=lambda texts: texts)
    assert made("old") == made("new")
    file = tmp_path / "old" / "gatecal.toml"
    file.write_text(file.read_text().replace("0.05", "0.01"))
    assert made("old")["gates"]["cache"]["target"] == {"error": 0.01}


@pytest.mark.parametrize("deleted", ["the file", "the folder"])
def test_deleted_replies_are_gone_for_all_and_new_ones_are_kept(tmp_path, deleted):
    folder = tmp_path / "cache"
    folder.mkdir()
    one, other = (Replies(folder, None) for _ in range(2))
    old, new = (Request(text, {}, True) for text in ("old", "new"))
    one.add(old, Reply("body", "text"), None, None)
    assert other.exact(old.key)
    if deleted == "the file":
        (folder / "replies.db").unlink()
    else:
        shutil.rmtree(folder)
        folder.mkdir()
    one.add(new, Reply("body", "text"), None, None)
    assert not other.exact(old.key)
    assert Replies(folder, None).exact(new.key)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_call_that_hangs_does_not_hold_up_its_retry(tmp_path, monkeypatch, is_async):
    monkeypatch.setattr("gatecal.caching.flights._SECONDS_TO_SHARE", 0.3)
    begun = threading.Event()
    released = threading.Event()

    def hang_once(text):
        if begun.is_set():
            return "retried"
        begun.set()
        released.wait(20)
        return "late"

    async def awaiting(text):
        return hang_once(text)

    function = gatecal.cached(tmp_path, embed=embed)(awaiting if is_async else hang_once)
    call = (lambda text: asyncio.run(function(text))) if is_async else function
    with ThreadPoolExecutor() as threads:
        threads.submit(call, "bax a")
        begun.wait()
        retried = call("bax a")
        released.set()
    assert retried == "retried"


def test_a_flush_does_not_wait_for_later_calls(tmp_path, monkeypatch):
    teacher = Teacher(Replies(tmp_path, None), Counts(), None)
    ended = threading.Event()

    def learn(gate, id, judge):
        if not ended.wait(0.01):
            teacher.add(id + 1)

    monkeypatch.setattr(teacher, "_learn", learn)
    teacher.add(1)
    teacher.keep_up(None, has_a_judge=False)
    flushing = threading.Thread(target=teacher.wait)
    flushing.start()
    flushing.join(10)
    has_returned = not flushing.is_alive()
    ended.set()
    teacher.stop(5)
    assert has_returned


def test_a_dropped_cache_frees_its_threads_and_its_gate(tmp_path, monkeypatch):
    monkeypatch.setattr(Cache, "__init__", BEGIN)
    before = set(threading.enumerate())
    function = gatecal.cached(tmp_path, embed=embed)(shout)
    function("bax a")
    function.flush()
    gate = weakref.ref(function.flush.__self__._caches.get().gate)
    del function
    gc.collect()
    wait_for(lambda: set(threading.enumerate()) <= before, "the end of its threads")
    gc.collect()
    assert gate() is None


def test_another_embed_of_the_same_name_takes_over_at_the_start(tmp_path, close_caches, caplog, recwarn):
    for width in (24, 20):
        function = gatecal.cached(tmp_path, embed=lambda texts, width=width: embed(texts)[:, :width])(shout)
        function("bax " + "a" * width)
        function.flush()
        close_caches()
    assert len(function.project.history("cache").history) == 2
    assert (caplog.text, recwarn.list) == ("", [])


FORKING = """
import os, signal, sys, time
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
import gatecal.encoders.onnx.encoder
time.sleep(0.5)
if not (child := os.fork()):
    signal.alarm(20)
    sys.exit(0)
print(os.waitpid(child, 0)[1])
"""


def test_a_worker_that_was_forked_after_the_models_library_had_loaded_ends_well():
    assert subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True).stdout == "0\n"
