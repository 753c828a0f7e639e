"""`GateCache` in both its forms: no tenant gets another's reply, however LangChain is told of the tenant."""

import asyncio
import itertools
import json
import operator
import time
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from langchain_core.language_models import LLM, BaseChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult, Generation
from langchain_core.runnables import RunnableLambda, RunnablePassthrough

import gatecal
from gatecal.adapters.langchain import GateCache
from gatecal.base.digests import digest
from tests.adapters.test_cache import SAME, cache_of, gate  # noqa: F401

pytestmark = [pytest.mark.xdist_group("cache"), pytest.mark.filterwarnings("ignore:.*provisional")]

ASKED = "What is my balance?"
serials = itertools.count()


class Chat(BaseChatModel):
    _llm_type = property(lambda self: "chat")

    def _generate(self, messages, stop=None, run_manager=None, **_):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(f"reply {next(serials)}"))])


class Completer(LLM):
    _llm_type = property(lambda self: "llm")

    def _call(self, prompt, stop=None, run_manager=None, **_):
        return f"reply {next(serials)}"


def embed(texts):
    vectors = np.full((len(texts), 32), 0.01)
    for row, text in enumerate(texts):
        for word in text.lower().split():
            vectors[row, zlib.crc32(word.encode()) % 32] += 1
    return vectors


def said(reply):
    return getattr(reply, "content", reply)


def in_a_folder(path, **options):
    return GateCache(path / "cache", embed=embed, **options)


@pytest.fixture(scope="module")
def folder_cache(tmp_path_factory):
    return in_a_folder(tmp_path_factory.mktemp("tenants"))


@pytest.fixture
def store_cache(gate):  # noqa: F811
    return lambda **options: cache_of(gate, **options)


def in_a_thread(model, config):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(model.invoke, ASKED, config).result()


async def streamed(model, config):
    return [chunk async for chunk in (RunnablePassthrough() | model).astream(ASKED, config)][-1]


WAYS = {
    "invoke": lambda model, config: model.invoke(ASKED, config=config),
    "ainvoke": lambda model, config: asyncio.run(model.ainvoke(ASKED, config)),
    "with_config": lambda model, config: model.with_config(config).invoke(ASKED),
    "chain": lambda model, config: (RunnablePassthrough() | model).invoke(ASKED, config),
    "inside": lambda model, config: RunnableLambda(lambda text: model.invoke(text, {"metadata": {"a": 1}})).invoke(
        ASKED, config
    ),
    "batch": lambda model, config: model.batch(["Hello", ASKED], [{}, config])[1],
    "abatch": lambda model, config: asyncio.run(model.abatch(["Hello", ASKED], [{}, config]))[1],
    "chunks": lambda model, config: model.batch(["Hi", "Ho", ASKED], [{"max_concurrency": 2}, {}, config])[2],
    "thread": in_a_thread,
    "stream": lambda model, config: list(model.stream(ASKED, config))[-1],
    "astream": lambda model, config: asyncio.run(streamed(model, config)),
    "own": lambda model, config: model.model_copy(update={"metadata": next(iter(config.values()))}).invoke(ASKED),
}


@pytest.mark.parametrize("kind", [Chat, Completer])
@pytest.mark.parametrize("place", ["metadata", "configurable"])
@pytest.mark.parametrize("way", WAYS)
def test_each_tenant_gets_its_own_reply(store_cache, kind, place, way):
    model = kind(cache=store_cache())
    replies = [said(WAYS[way](model, {place: {"org": name}})) for name in "abab"]
    assert len({*replies[:2], said(model.invoke(ASKED))}) == 3
    assert replies[2:] == replies[:2]


@pytest.mark.parametrize("kind", [Chat, Completer])
def test_one_batch_of_one_prompt_keeps_its_tenants_apart(store_cache, kind):
    model = kind(cache=store_cache())
    configs = [{"metadata": {"org": name}} for name in "ab"]
    first = [said(model.invoke(ASKED, config)) for config in configs]
    again = [said(reply) for reply in model.batch([ASKED, ASKED], configs)]
    assert not {first[0], again[0]} & {first[1], again[1]}
    assert [said(model.invoke(ASKED, config)) for config in configs] == first


def test_a_model_inside_another_keeps_the_tenant(store_cache):
    inner = Chat(cache=store_cache())

    class Outer(Completer):
        def _call(self, prompt, stop=None, run_manager=None, **_):
            return inner.invoke(prompt).content

    replies = [Outer().invoke(ASKED, {"metadata": {"org": name}}) for name in "aba"]
    assert [reply == replies[0] for reply in replies] == [True, False, True]


def test_what_the_frameworks_add_for_a_run_parts_nothing(store_cache):
    model = Chat(cache=store_cache())
    added = ["langgraph_step", "langgraph_checkpoint_ns", "checkpoint_ns", "ls_run_depth", "run_id"]
    configs = [
        {"metadata": dict.fromkeys(added, uuid.uuid4().hex) | {"org": "a"}, "configurable": {"__pregel_send": object()}}
        for _ in SAME[0]
    ]
    assert len({model.invoke(text, config).content for text, config in zip(SAME[0], configs, strict=True)}) == 1


@pytest.mark.parametrize("tenant", ["org", ["org"], lambda metadata: metadata.get("org"), operator.itemgetter("org")])
def test_a_named_tenant_is_all_that_counts_and_is_required(store_cache, tenant):
    model = Chat(cache=store_cache(tenant=tenant))
    calls = [{"org": "a"}, {"org": "a"}, {"org": "b"}, {}, {}, {"org": None}, {"org": None}]
    replies = [model.invoke(ASKED, {"metadata": call | {"request": uuid.uuid4()}}).content for call in calls]
    assert [replies.index(reply) for reply in replies] == [0, 0, 2, 3, 4, 5, 6]


def test_fixed_tenants_can_share_a_store(gate, store_cache):  # noqa: F811
    store = store_cache()._cache.store
    replies = [Chat(cache=GateCache(gate, store, tenant={"org": name})).invoke(ASKED).content for name in "aba"]
    assert [replies.index(reply) for reply in replies] == [0, 1, 0]


def test_a_value_that_cannot_be_compared_is_not_cached(store_cache):
    model = Chat(cache=store_cache())
    assert len({model.invoke(ASKED, {"configurable": {"user": object()}}).content for _ in range(2)}) == 2


def test_an_entry_of_the_released_form_still_hits(store_cache):
    cache = store_cache()
    context = digest(str(sorted({"_type": "llm", "stop": None}.items())))
    metadata = {"context": context, "answers": json.dumps(["stored"])}
    cache._cache.store.add_texts([SAME[0][0]], [metadata], ids=[digest(SAME[0][0], context)])
    assert [Completer(cache=cache).invoke(text) for text in SAME[0]] == ["stored", "stored"]


def test_a_store_serves_a_cut_off_reply_only_to_its_own_prompt(store_cache):
    cache = store_cache()
    cache.update(SAME[0][0], "model", [Generation(text="At", generation_info={"finish_reason": "length"})])
    assert [cache.lookup(text, "model") is not None for text in SAME[0]] == [True, False]


@pytest.mark.parametrize("kind", [Chat, Completer])
def test_a_folder_keeps_tenants_apart_and_forgets_one(folder_cache, kind):
    def ask(way, name):
        return said(WAYS[way](kind(cache=folder_cache), {"metadata": {"org": name}}))

    first = [ask("invoke", name) for name in "ab"]
    assert first[0] != first[1]
    assert [ask("ainvoke", name) for name in "ab"] == first
    folder_cache.flush()
    folder_cache.forget(org="a")
    assert [ask("invoke", name) in first for name in "ab"] == [False, True]
    folder_cache.clear()
    assert ask("invoke", "b") not in first


@pytest.mark.parametrize(
    ("reply", "is_kept"),
    [
        (AIMessage("It is fine.", response_metadata={"finish_reason": "stop"}), True),
        (AIMessage("It is", response_metadata={"stop_reason": "max_tokens"}), False),
        (AIMessage("Wait.", tool_calls=[{"name": "pay", "args": {}, "id": "1"}]), False),
    ],
)
def test_a_folder_keeps_only_a_whole_text(folder_cache, reply, is_kept):
    model = GenericFakeChatModel(messages=iter([reply, "new"]), cache=folder_cache)
    replies = [model.invoke(f"Say '{reply.content}'").content for _ in range(2)]
    assert (replies[0] == replies[1]) == is_kept


def test_a_folder_keeps_a_streamed_reply_for_its_time(tmp_path, monkeypatch):
    cache = in_a_folder(tmp_path, ttl="1h")
    model = GenericFakeChatModel(messages=iter(["one and all", "two"]), cache=cache)
    assert [model.invoke(ASKED, stream=True).content for _ in range(2)] == ["one and all"] * 2
    assert cache.stats().answered == 1
    later = time.time() + 3601
    monkeypatch.setattr("gatecal.caching.replies.time", type("Clock", (), {"time": lambda: later}))
    assert model.invoke(ASKED).content == "two"


def test_a_folders_judge_is_given_the_texts_of_replies(tmp_path):
    pairs = []

    async def same(cached, new):
        pairs.append((cached, new))
        return True

    cache = in_a_folder(tmp_path, same=same)
    model = GenericFakeChatModel(messages=iter(["At nine.", "From nine."]), cache=cache)
    for text in SAME[0]:
        asyncio.run(model.ainvoke(text))
        cache.flush()
    assert pairs == [("At nine.", "From nine.")]


@pytest.mark.parametrize("options", [{"ttl": "1d"}, {"error": 0.1}, {"tenant": 7}, {"tenant": {"org": None}}])
def test_an_argument_that_would_do_nothing_is_refused(store_cache, options):
    with pytest.raises(gatecal.GatecalError, match=f"{next(iter(options))}="):
        store_cache(**options)
