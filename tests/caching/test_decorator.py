"""`gatecal.cached` as a caller meets it: arguments, results, errors and concurrency."""

import asyncio
import dataclasses
import enum
import inspect
import operator
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pydantic
import pytest

import gatecal
from gatecal.base.identities import identity_of
from gatecal.caching.folder import seconds_of
from gatecal.caching.values import Results
from gatecal.errors import InputError
from tests.caching.talk import Llm, embed
from tests.helpers import wait_for


@pytest.fixture
def cached(tmp_path):
    return lambda **options: gatecal.cached(tmp_path / "cache", **{"embed": embed} | options)


def test_an_exact_repeat_hits_from_the_first_request_and_only_in_its_scope(cached):
    llm = Llm()
    name = cached()(llm.name)
    given = [name("bax a"), name("bax a", "acme"), name(tenant="acme", text="bax a"), name("bax a", "globex")]
    assert given == ["old_acme_0"] * 3 + ["old_globex_0"]
    assert llm.calls == 2
    assert name.stats().items() >= {"requests": 4, "answered": 2, "checks": 0, "error_bound": 1}.items()
    assert inspect.signature(name) == inspect.signature(llm.name)


def test_an_error_comes_back_as_it_is_and_is_not_stored(cached):
    outcomes = [KeyError("down"), "up"]

    @cached()
    def flaky(text):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    error = outcomes[0]
    with pytest.raises(KeyError) as raised:
        flaky("bax a")
    assert raised.value is error
    assert [flaky("bax a"), flaky("bax a")] == ["up", "up"]
    with pytest.raises(TypeError, match="missing 1 required"):
        flaky()


@pytest.mark.parametrize("first_fails", [False, True])
def test_identical_calls_in_flight_share_one_unless_it_fails(cached, first_fails):
    calls = []
    everyone_waits = threading.Event()

    @cached()
    def slow(text):
        calls.append(text)
        if len(calls) == 1:
            everyone_waits.wait()
            if first_fails:
                raise OSError
        return [text]

    with ThreadPoolExecutor(6) as threads:
        first = threads.submit(slow, "bax a")
        wait_for(lambda: calls, "the first call")
        others = [threads.submit(slow, "bax a") for _ in range(5)]
        time.sleep(0.2)
        everyone_waits.set()
    assert [one.result() for one in others] == [["bax a"]] * 5
    assert len({id(one.result()) for one in others}) == 5
    assert (first.exception() is not None, len(calls) > 1) == (first_fails, first_fails)


def test_an_async_function_shares_calls_and_survives_a_cancelled_caller(cached):
    calls = []

    @cached()
    async def slow(text):
        calls.append(text)
        await asyncio.sleep(0.3)
        return text.upper()

    async def main():
        shared = [asyncio.create_task(slow("bax a")) for _ in range(5)]
        leader = asyncio.create_task(slow("bex b"))
        while len(calls) < 2:
            await asyncio.sleep(0.01)
        follower = asyncio.create_task(slow("bex b"))
        await asyncio.sleep(0.01)
        leader.cancel()
        return await asyncio.gather(*shared, follower)

    assert inspect.iscoroutinefunction(slow)
    assert asyncio.run(main()) == ["BAX A"] * 5 + ["BEX B"]
    assert sorted(calls) == ["bax a", "bex b", "bex b"]


def test_a_function_that_retries_by_calling_itself_does_not_wait_for_itself(cached):
    tries = []

    @cached()
    def retrying(text):
        tries.append(text)
        return retrying(text) if len(tries) < 3 else "done"

    assert retrying("bax a") == "done"


@pytest.mark.parametrize("ends_with", ["the loop running", "a flush in the loop", "the loop gone"])
def test_an_async_judge_gives_its_verdict_whatever_becomes_of_the_loop(cached, ends_with):
    loops = []

    async def same(one, other):
        await asyncio.sleep(0.05)
        loops.append(asyncio.get_running_loop())
        return True

    @cached(same=same)
    async def reply(text):
        return f"reply to {len(text)} letters"

    async def main():
        await reply("bax a")
        await asyncio.to_thread(reply.flush)
        await reply("bax ab")
        while ends_with == "the loop running" and not loops:
            await asyncio.sleep(0.01)
        if ends_with == "a flush in the loop":
            reply.flush()
        return asyncio.get_running_loop()

    loop = asyncio.run(main())
    reply.flush()
    assert (loops[0] is loop) == (ends_with == "the loop running")
    assert reply.stats()["judge_calls"] == 1


def test_a_caller_does_not_wait_for_the_judge(cached):
    is_asked = threading.Event()
    may_answer = threading.Event()

    def same(one, other):
        is_asked.set()
        return may_answer.wait()

    reply = cached(same=same)(Llm().reply)
    reply("bax a")
    reply.flush()
    second = reply("bax b")
    assert is_asked.wait(60)
    assert (reply("bax b"), reply("bex c")[:10]) == (second, "old_acme_1")
    may_answer.set()


def failing(texts):
    raise RuntimeError("no model")


@pytest.mark.parametrize("fault", ["model", "hanging model", "folder", "replies", "log", "gatecal"])
def test_a_call_goes_through_whatever_fails(tmp_path, monkeypatch, caplog, fault):
    monkeypatch.setattr("gatecal.base.faults._logged_at", {})
    monkeypatch.setenv("GATECAL_DEADLINE", "0.2")
    folder = tmp_path / "cache"
    has_hung = threading.Event()
    released = threading.Event()

    def hanging(texts):
        if texts == ["bax a"] or has_hung.is_set():
            has_hung.set()
            released.wait()
        return embed(texts)

    if fault == "folder":
        folder.write_text("a file")
    llm = Llm()
    name = gatecal.cached(folder, embed={"model": failing, "hanging model": hanging}.get(fault, embed))(llm.name)
    if fault in ("replies", "log"):
        (folder / {"replies": "replies.db", "log": "log"}[fault]).write_text("damaged " * 100)
    if fault == "gatecal":
        monkeypatch.setattr("gatecal.learning.learner.Learner.propose", lambda *_: 1 / 0)
    name.flush()
    assert [name("bax a"), name("bex b"), name("bax a")] == ["old_acme_0", "old_acme_1", "old_acme_0"]
    if fault == "hanging model":
        assert name.flush.__self__._caches.get().gate.health == "broken"
    released.set()
    name.flush()
    assert llm.calls == (3 if fault in ("folder", "replies") else 2)
    assert name.stats()["requests"] == 3
    assert "The cache" in caplog.text


class Mood(enum.Enum):
    GOOD = 1


@dataclasses.dataclass
class Ticket:
    mood: Mood
    tags: tuple[str, ...]


class Order(pydantic.BaseModel):
    order_id: int = pydantic.Field(alias="orderId")


def declared(text) -> list[Ticket]: ...


@pytest.mark.parametrize(
    "result",
    [None, True, 1, 1.5, "", "007", "\ud83d", {"a": [1]}, (1, "a"), {1, 2}, Mood.GOOD, Order(orderId=1), b"raw"],
    ids=ascii,
)
def test_a_result_comes_back_equal_and_of_its_type(result):
    results = Results(lambda text: None)
    again = results.result(results.reply(result).body)
    assert (again, type(again)) == (result, type(result))


def test_a_declared_result_is_read_by_a_new_process_and_one_that_json_would_change_is_refused():
    tickets = [Ticket(Mood.GOOD, ("a",))]
    assert Results(declared).result(Results(declared).reply(tickets).body) == tickets
    for result in (tickets, {1: "a"}, object(), float("nan")):
        with pytest.raises(InputError, match="Declare the function's return type"):
            Results(lambda text: None).reply(result)


def test_results_that_differ_are_different_answers():
    results = ["1", 1, "1.0", "true", "True", True, "a", "a ", "A", None, "None", "null", "", [], "[]"]
    replies = list(map(Results(declared).reply, results))
    assert len({reply.name or reply.text for reply in replies}) == len(results)


def test_arguments_are_told_apart_by_all_that_they_hold():
    secrets = [pydantic.SecretStr("a"), pydantic.SecretStr("b")]
    values = [1, "1", None, "None", [1], ["1"], {"a": 1}, {"a": 2}, Ticket(Mood.GOOD, ()), Order(orderId=1), *secrets]
    assert len({str(identity_of("x", value)) for value in values}) == len(values)
    assert identity_of("x", {"a": 1, "b": {2, 3}}) == identity_of("x", {"b": {3, 2}, "a": 1})


def test_a_call_with_an_argument_that_has_no_identity_goes_through_and_says_why(cached, monkeypatch, caplog):
    monkeypatch.setattr("gatecal.base.faults._logged_at", {})

    class Bot:
        def __init__(self, tenant):
            self.tenant = tenant

        @cached()
        def reply(self, text):
            return self.tenant

    assert [Bot("acme").reply("bax a"), Bot("globex").reply("bax a")] == ["acme", "globex"]
    assert "the argument 'self' holds a Bot" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"error": 5}, "error"),
        ({"check_share": 0}, "check_share"),
        ({"ttl": "soon"}, "ttl is a time"),
        ({"ttl": 0}, "ttl is a time"),
        ({"same": "judge"}, "same= is a function"),
        ({"model": "some/model"}, "either embed="),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_written(cached, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        cached(**options)
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_cached_is_refused_with_the_cause(cached, scores_project):
    with pytest.raises(InputError, match="yields"):
        cached()(lambda text: (yield))
    with pytest.raises(InputError, match="first argument"):
        cached()(lambda: 1)
    with pytest.raises(InputError, match="needs a folder"):
        gatecal.cached(len)
    with pytest.raises(InputError, match="another project"):
        gatecal.cached(scores_project.path)
    with pytest.raises(InputError, match=r"beside the text \(tenant\), and not 'tennant'"):
        cached(same=operator.eq)(Llm().name).forget(tennant="acme")


def test_a_time_to_live_is_read_as_people_write_it():
    written = ["1d", "1 d", "24h", "23h60m", "1440min", "86400", 86400, 86400.0, timedelta(days=1)]
    assert set(map(seconds_of, written)) == {86400}


def test_the_project_file_follows_the_arguments_and_keeps_its_owners_edits(cached, tmp_path):
    cached(error=0.02)(Llm().name)
    file = tmp_path / "cache" / "gatecal.toml"
    file.write_text("# Mine.\n" + file.read_text().replace('kind = "pool"', 'kind = "pool"\nmax_memory = 500'))
    name = cached(error=0.02, check_share=0.1)(Llm().name)
    name.flush()
    settings = name.project.show("cache")["settings"]
    assert (settings["target"]["error"], settings["budget"]["check_share"], settings["max_memory"]) == (0.02, 0.1, 500)
    assert file.read_text().startswith("# Mine.")
