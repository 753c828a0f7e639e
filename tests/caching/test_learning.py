"""A cache that is left alone: what it learns, what it never serves, and what it says of itself."""

import os
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

import gatecal
from gatecal.caching.judging import Merger, chance_of_judging
from gatecal.caching.replies import FREE_REPEATS, Replies
from gatecal.caching.requests import Reply, Request
from gatecal.record.learning import Savings
from gatecal.store.artifacts import Store
from tests.caching.talk import TOPICS, Llm, ask_all, embed, questions, topic_of
from tests.helpers import ROOT, cli


def cache_of(folder, llm, is_named, **options):
    same = None if is_named else llm.same
    return gatecal.cached(folder, embed=embed, same=same, **options)(llm.name if is_named else llm.reply)


@pytest.fixture(scope="module")
def taught_folders():
    return {}


@pytest.fixture(params=["names", "free text"])
def is_named(request):
    return request.param == "names"


@pytest.fixture
def taught(taught_folders, tmp_path_factory, tmp_path, is_named, close_caches):
    """The folder of a cache that has answered 400 questions, and whose process has ended."""
    if is_named not in taught_folders:
        folder = tmp_path_factory.mktemp("taught") / "cache"
        ask_all(cache_of(folder, Llm(), is_named), questions(400, "taught"))
        close_caches()
        taught_folders[is_named] = folder
    return shutil.copytree(taught_folders[is_named], tmp_path / "cache")


def test_a_restart_answers_other_words_at_once_and_only_in_their_scope(taught, is_named):
    llm = Llm()
    function = cache_of(taught, llm, is_named)
    texts = questions(100, "later")
    assert all(llm.is_right(text, function(text)) for text in texts)
    assert llm.calls < 20
    assert all(llm.is_right(text, function(text, "globex"), "globex") for text in texts)
    assert function.stats()["requests"] == 600


@pytest.mark.parametrize("traffic", ["other words", "exact repeats"])
def test_the_promise_holds_when_every_answer_changes(taught, is_named, traffic):
    llm = Llm()
    function = cache_of(taught, llm, is_named)
    texts = questions(1200, "later", TOPICS[:4]) if traffic == "other words" else questions(4, "popular") * 300
    ask_all(function, texts[:200])
    llm.era = "new"
    before = llm.calls
    is_right = np.array(list(map(llm.is_right, texts[200:], ask_all(function, texts[200:]))))
    assert 0 < (~is_right).sum() < 0.05 * 1000 + 290
    assert is_right[-100:].all()
    assert llm.calls - before < 700
    stats = function.stats()
    assert (~is_right).sum() / stats["answered"] < stats["error_bound"]


def test_only_the_first_repeats_of_a_caches_life_go_unchecked(tmp_path, close_caches):
    for _ in range(2):
        function = cache_of(tmp_path, Llm(), True)
        ask_all(function, ["bax a"] * 300)
        close_caches()
    assert function.stats()["unchecked"] == FREE_REPEATS
    assert 10 < function.stats()["checks"] < 50


def test_a_reply_is_not_served_after_its_time_and_the_next_request_renews_it(taught, is_named, monkeypatch):
    llm = Llm()
    function = cache_of(taught, llm, is_named, ttl="1d")
    monkeypatch.setattr("gatecal.caching.replies.time", SimpleNamespace(time=lambda: time.time() + 86_400))
    for text in [questions(1, "taught")[0], *questions(1, "later", TOPICS[:1])]:
        before = llm.calls
        ask_all(function, [text])
        assert llm.calls == before + 1
    ask_all(function, questions(30, "renewed", TOPICS[:1]))
    assert llm.calls < 10


def test_numbers_and_names_keep_a_sure_answer_from_other_prompts(taught, is_named):
    def echo(text, tenant="acme"):
        return f"about_{text.split()[-1]}"

    function = gatecal.cached(taught, embed=embed, same=None if is_named else str.__eq__)(echo)
    endings = [*map(str, range(5512040, 5512060)), *(f"Priy{letter}" for letter in "abcdefghijklmnopqrst")]
    for ending in endings:
        texts = [f"{'zux' if ending.isdigit() else 'zyx'} {words} {ending}" for words in ("for", "as for", "and for")]
        assert {ask_all(function, [text])[0] for text in texts} == {f"about_{ending}"}


def test_the_number_guard_lapses_for_a_name_that_was_given_to_different_numbers(taught, is_named):
    llm = Llm()
    ask_all(cache_of(taught, llm, is_named), [f"bax order {number}" for number in range(100, 200)])
    assert llm.calls < 40 if is_named else llm.calls == 100
    assert llm.judged == 0


def test_forget_removes_a_tenant_for_good_and_keeps_the_others(taught, is_named, close_caches):
    llm = Llm()
    function = cache_of(taught, llm, is_named)
    ask_all(function, texts := questions(60, "secret"), tenant="globex")
    function.forget(tenant="globex")
    close_caches()
    kept = [path for path in taught.rglob("*") if path.is_file() and "log" not in path.relative_to(taught).parts]
    assert [path for path in kept if b"globex" in path.read_bytes() or b"secret" in path.read_bytes()] == []
    llm = Llm()
    function = cache_of(taught, llm, is_named)
    ask_all(function, one_of_each := {topic_of(text): text for text in texts}.values(), tenant="globex")
    assert llm.calls == len(one_of_each)
    ask_all(function, questions(50, "later"))
    assert llm.calls < len(one_of_each) + 15


def test_the_folder_is_a_project_that_shows_what_it_saves(taught, is_named, tmp_path):
    function = cache_of(taught, Llm(), is_named)
    ask_all(function, questions(1000, "later"))
    stats = function.stats()
    (status,) = cli("status", "-p", taught, "--json").json["gates"]
    assert (status["health"], status["savings"]) == ("ok", stats)
    assert stats.calls_saved == stats.answered - stats.judge_calls > 700
    assert (stats.judge_calls == 0) == is_named
    said = f"As a cache, it has answered {stats.answered:,} of 1,400 requests."
    assert said in " ".join(cli("status", "-p", taught).out.split())
    function.project.report("cache", tmp_path / "page.html")
    assert said in (tmp_path / "page.html").read_text()
    assert len(function.project.history("cache").history) > 1
    assert (function.project.verify().ok, cli("lineage", "cache", "-p", taught).code) == (True, 0)


@pytest.mark.parametrize("verdict", [lambda: None, lambda: 1 / 0, lambda: "no"])
def test_a_judge_that_fails_gives_no_verdict(tmp_path, verdict):
    llm = Llm()
    function = gatecal.cached(tmp_path, embed=embed, same=lambda one, other: verdict())(llm.reply)
    ask_all(function, questions(1, "first"))
    ask_all(function, questions(40, "later"))
    assert llm.calls == 41
    assert function.project.status().gates[0].budget["feedback"] == 1


def test_equal_replies_need_no_judge(tmp_path):
    llm = Llm()
    function = gatecal.cached(tmp_path, embed=embed, same=llm.same)(llm.name)
    for text in questions(30, "equal", TOPICS[:1]):
        ask_all(function, [text])
    assert llm.judged == 0


def test_a_cache_that_saves_nothing_says_so_and_judges_less(tmp_path, monkeypatch):
    monkeypatch.setattr("gatecal.record.learning._JUDGE_CALLS_TO_BEGIN", 100)
    function = gatecal.cached(tmp_path, embed=embed, same=lambda one, other: False)(Llm().reply)
    ask_all(function, questions(1020, "first"))
    before = function.stats().judge_calls
    ask_all(function, questions(300, "later"))
    assert function.stats().judge_calls - before < 45
    status = function.project.status().gates[0]
    assert "more calls in the last week than it has saved" in status.summary
    assert "more calls than it saves" in status.notes[0]


def test_unlikely_matches_are_only_sampled():
    thriving = Savings(answered=5000, judge_calls=3000)
    losing = Savings(answered=0, judge_calls=9000)
    assert [chance_of_judging(chance, thriving) for chance in (None, 0.5, 0.05)] == [1, 1, 0.1]
    assert [chance_of_judging(chance, losing) for chance in (None, 0.5, 0.95)] == [0.02, 0.02, 1]


def test_one_slip_of_the_judge_merges_no_large_answers():
    merger = Merger()
    sizes = {"a": 50, "b": 50, "c": 1}
    assert merger.merged("scope", "a", {"a": True, "c": True}, sizes) == ["c"]
    found = [merger.merged("scope", "a", {"b": said}, sizes) for said in (True, True, False, True, True, True)]
    assert found == [[]] * 5 + [["b"]]


def test_the_replies_stay_bounded(tmp_path):
    replies = Replies(tmp_path, None)
    requests = [Request(text, {"tenant": text}, True) for text in questions(1500, "many")]
    for request in requests:
        replies.add(request, Reply("body", "text"), None, None)
    replies.trim(200)
    assert 200 <= sum(bool(replies.exact(request.key)) for request in requests) <= 400
    assert replies.exact(requests[-1].key)
    assert 800 <= len(replies.scopes_of([])) <= 1000


def test_it_leaves_the_looks_to_the_daemon_while_that_runs(taught, is_named):
    function = cache_of(taught, Llm(), is_named)
    function.flush()
    before = len(function.project.history("cache").history)
    with Store(taught / ".gatecal").claim("serve"):
        ask_all(function, questions(1020, "later", TOPICS), tenant="globex")
        ask_all(function, questions(200, "more", TOPICS), tenant="initech")
    assert len(function.project.history("cache").history) == before
    assert function.project.status().gates[0].state == "fresh"


FORKING = """
import os, signal, sys, gatecal
from tests.caching.talk import Llm, ask_all, embed, questions

llm = Llm()
name = gatecal.cached(sys.argv[1], embed=embed)(llm.name)
name("bax first")
children = []
for worker in "abc":
    if not (child := os.fork()):
        ask_all(name, questions(120, worker))
        name("bax last" + worker)
        os.kill(os.getpid(), signal.SIGKILL)
    children.append(child)
statuses = [os.waitpid(child, 0)[1] for child in children]
name.flush()
llm.calls = 0
texts = [*questions(50, "parent"), "bax lasta", "bax lastb", "bax lastc"]
assert all(map(llm.is_right, texts, ask_all(name, texts)))
print(*statuses, llm.calls, int(not name.project.verify().ok))
"""


@pytest.mark.slow
def test_forked_workers_that_are_killed_teach_their_parent(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", FORKING, tmp_path], cwd=ROOT, env=os.environ, capture_output=True, text=True, timeout=300
    )
    *statuses, calls, exit_status = map(int, done.stdout.split() or pytest.fail(done.stderr))
    assert (statuses, exit_status, done.returncode, done.stderr) == ([signal.SIGKILL] * 3, 0, 0, "")
    assert calls < 15


SHORT = """
import sys, gatecal
print(gatecal.cached(sys.argv[1])(lambda text: sys.argv[2])("Where is my order?"))
"""


@pytest.mark.slow
def test_a_program_that_ends_at_once_leaves_a_gate_and_says_nothing(tmp_path):
    for reply in ("first", "second"):
        done = subprocess.run([sys.executable, "-c", SHORT, tmp_path, reply], capture_output=True, text=True)
        assert (done.stdout, done.stderr, done.returncode) == ("first\n", "", 0)
    (status,) = gatecal.Project(tmp_path).status().gates
    assert (status.state, status.budget["feedback"]) == ("fresh", 1)
