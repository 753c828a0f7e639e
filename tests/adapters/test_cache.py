"""`GateCache`: nobody gets the answer to another's prompt, and an exact repeat always hits."""

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, Generation
from langchain_core.vectorstores import InMemoryVectorStore

import gatecal
from gatecal.adapters.langchain import GateCache, GateCompressor
from tests.helpers import example

pytestmark = [pytest.mark.xdist_group("cache"), pytest.mark.filterwarnings("ignore:.*provisional")]

SAME = [
    ("When does the shop open?", "What time does the shop open?"),
    ("How do I pump up a tyre?", "How can I pump up a tyre?"),
    ("Where can I leave my bike?", "Where can I leave my bicycle?"),
    ("My bell is broken.", "My bell has broken."),
]
DIFFERENT = [
    ("When does the shop open?", "Who owns the shop?"),
    ("How do I pump up a tyre?", "How much is a new tyre?"),
    ("Where can I leave my bike?", "Where can I sell my car?"),
    ("My bell is broken.", "My saddle is too high."),
]
RULES = "You answer questions for a bike shop. Be brief and kind, never promise a refund, and never guess a price."
TEMPLATES = [
    "{}",
    RULES + "\n\nQuestion: {}\nAnswer:",
    "as the friendly assistant of a small bike shop in the old town please answer {} in a few plain words and no more",
    RULES * 20 + " {}",  # past the model's token limit
    "<question>\n{}\n</question>\n" + RULES,
]


@pytest.fixture(scope="module")
def gate():
    rows = [{"text_a": a, "text_b": b, "label": (a, b) in SAME} for a, b in SAME + DIFFERENT]
    return gatecal.calibrate(rows).gate


class WithoutIds(InMemoryVectorStore):
    def get_by_ids(self, ids):
        raise NotImplementedError


def cache_of(gate, store=InMemoryVectorStore, **options):
    return GateCache(gate, store(DeterministicFakeEmbedding(size=8)), **options)


def shares_the_answer(cache, first, second):
    model = (FakeListLLM if isinstance(first, str) else FakeListChatModel)(responses=["1", "2", "3"], cache=cache)
    answers = [getattr(reply := model.invoke(prompt), "content", reply) for prompt in (first, second, first, second)]
    assert answers[:2] == answers[2:], "an exact repeat has missed"
    return answers[0] == answers[1]


@pytest.mark.parametrize("template", TEMPLATES, ids=range(len(TEMPLATES)))
def test_a_template_makes_no_two_questions_alike(gate, template):
    hits = [shares_the_answer(cache_of(gate), *map(template.format, pair)) for pair in SAME + DIFFERENT]
    assert hits == [True] * len(SAME) + [False] * len(DIFFERENT)


@pytest.mark.parametrize(
    "template",
    ["Member: {}\n" + RULES + "\nQuestion: What do I owe?", "Member {} asks this.\n" + RULES + "\nQuestion: {}"],
)
def test_nobody_gets_the_answer_for_another_member(gate, template):
    prompts = (template.format(member, question) for member, question in zip((1041, 1042), SAME[0], strict=True))
    assert not shares_the_answer(cache_of(gate), *prompts)


def test_the_compared_part_can_be_named(gate):
    def hits(*names):
        cache = cache_of(gate, question=lambda prompt: prompt.rpartition("|")[2])
        return shares_the_answer(cache, *(f"{name}|{text}" for name, text in zip(names, SAME[0], strict=True)))

    assert hits("Alice", "Alice")
    assert not hits("Alice", "Alicia")


def block(text, **more):
    return {"type": "text", "text": text, **more}


def image(name):
    return {"type": "image_url", "image_url": {"url": f"https://example.com/{name}.png"}}


@pytest.mark.parametrize(
    "content",
    [
        lambda text: [block(text)],
        lambda text: [text],
        lambda text: [block(text, id=text)],
        lambda text: [block(RULES, cache_control={"type": "ephemeral"}), block(text)],
    ],
)
def test_text_blocks_are_compared_as_their_text(gate, content):
    chats = [[[HumanMessage(content(text))] for text in pair] for pair in (SAME[1], DIFFERENT[1])]
    assert [shares_the_answer(cache_of(gate), *pair) for pair in chats] == [True, False]


def test_a_string_and_a_text_block_share_an_answer(gate):
    assert shares_the_answer(cache_of(gate), [HumanMessage(SAME[1][0])], [HumanMessage([block(SAME[1][1])])])


@pytest.mark.parametrize("template", TEMPLATES, ids=range(len(TEMPLATES)))
def test_a_hit_needs_the_same_numbers_in_the_same_order(gate, template):
    first, reworded, swapped = (
        template.format(f"How {verb} I move the money from account {source} to account {target}?")
        for verb, source, target in [("do", 1041, 1042), ("can", 1041, 1042), ("do", 1042, 1041)]
    )
    assert gate.ask(first.replace(RULES, ""), swapped.replace(RULES, "")).action == "accept"
    assert [shares_the_answer(cache_of(gate), first, other) for other in (reworded, swapped)] == [True, False]


def test_an_entry_with_other_numbers_hides_none_that_fits(gate):
    cache = cache_of(gate)
    for number in range(10):
        cache.update(f"How do I pay invoice {number}?", "model", [Generation(text=f"reply {number}")])
    found = [cache.lookup(f"How can I pay invoice {number}?", "model")[0].text for number in range(10)]
    assert found == [f"reply {number}" for number in range(10)]


def test_an_equal_free_text_for_two_numbers_is_not_served_for_a_third(gate):
    cache = cache_of(gate)
    for number in (1009, 1013):
        cache.update(f"Please tell me whether {number} is a prime number.", "model", [Generation(text="Yes.")])
    assert cache.lookup("Please tell me whether 1011 is a prime number.", "model") is None


@pytest.mark.parametrize(
    ("reply", "is_shared"),
    [
        (AIMessage("Of course. Use the pump by the door."), True),
        (AIMessage("Of course, Zoë. Use the pump by the door."), False),
        (AIMessage([block("Of course, Zoë.")]), False),
        (AIMessage("", tool_calls=[{"name": "lend", "args": {"to": "Zoë"}, "id": "1"}]), False),
    ],
)
def test_a_reply_with_a_name_is_served_only_to_that_name(gate, reply, is_shared):
    prompt = "How do I pump up a flat bicycle tyre for {}?"
    cache = cache_of(gate)
    cache.update(prompt.format("Zoë"), "model", [ChatGeneration(message=reply)])
    other = prompt.format("Zoey").replace(" do ", " can ")
    assert (cache.lookup(other, "model") is not None) == is_shared
    assert cache.lookup(other.replace("Zoey", "Zoë"), "model") is not None


def test_all_of_a_chat_but_a_users_last_words_must_be_equal(gate):
    start = [HumanMessage("What do I owe?"), AIMessage("", tool_calls=[{"name": "fees", "args": {}, "id": "1"}])]
    a, b = SAME[0]
    different = [
        ([*start, ToolMessage(a, tool_call_id="1")], [*start, ToolMessage(b, tool_call_id="1")]),
        ([HumanMessage(a, name="first")], [HumanMessage(a, name="second")]),
        ([HumanMessage(a, additional_kwargs={"user": 1})], [HumanMessage(a, additional_kwargs={"user": 2})]),
        ([SystemMessage(a)], [SystemMessage(b)]),
        ([HumanMessage([block(a), image("cat")])], [HumanMessage([block(a), image("dog")])]),
        ([HumanMessage([block(a), image("cat")])], [HumanMessage(a)]),
        ([HumanMessage([block(a, extras={"user": 1})])], [HumanMessage([block(a, extras={"user": 2})])]),
    ]
    assert not any(shares_the_answer(cache_of(gate), *chats) for chats in different)
    assert shares_the_answer(cache_of(gate), [HumanMessage(a, name="first")], [HumanMessage(b, name="first")])


@pytest.mark.parametrize("store", [InMemoryVectorStore, WithoutIds])
@pytest.mark.parametrize("question", [SAME[0][0], "🐶🐱", "why " * 400, " "])
def test_an_exact_repeat_hits_among_many_contexts(gate, store, question):
    cache = cache_of(gate, store)
    for number in range(50):
        cache.update(question, f"model {number}", [Generation(text=str(number))])
    assert [cache.lookup(question, f"model {number}")[0].text for number in range(50)] == list(map(str, range(50)))
    assert question != SAME[0][0] or cache.lookup(SAME[0][1], "model 49")[0].text == "49"


def test_clear_removes_what_another_process_has_cached_and_nothing_else(gate, tmp_path):
    from langchain_chroma import Chroma

    store = Chroma("prompts", DeterministicFakeEmbedding(size=8), persist_directory=str(tmp_path))
    store.add_texts([f"another document {number}" for number in range(600)])
    for number in range(30):
        GateCache(gate, store).update(f"question {number}", "model", [Generation(text="old")])
    GateCache(gate, store).clear()
    assert GateCache(gate, store).lookup("question 0", "model") is None
    assert len(store.get()["ids"]) == 600


@pytest.mark.parametrize("setting", [{"statistic": "support"}, {"statistic": "learned"}, {"statistic": "ratio"}])
def test_a_score_of_the_whole_pool_accepts_no_document_but_its_own_match(setting):
    gate = gatecal.calibrate(example("queries"), pool=example("faq"), error=0.05, **setting).gate
    with pytest.raises(gatecal.GatecalError, match="against its own pool"):
        cache_of(gate)
    found = [Document("How long do I boil an egg?"), Document("Where is my order right now?")]
    (kept,) = GateCompressor(gate=gate, keep="accepted").compress_documents(found, "Where is my order?")
    assert kept.page_content == found[1].page_content
    assert [one.action for one in gate.ask_about("Where is my order?", [found[0].page_content])] == ["escalate"]
