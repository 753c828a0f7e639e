"""`gate.ask`: from a text to the decision that calibration counted."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest

from gatecal import Gate, GatecalError, Project, StaleGateWarning
from tests.helpers import example, letters, require_torch, wait_for

LETTERS = """
[models.own]
backend = "function"
name = "tests.helpers:letters"
query_prefix = "ask: "
document_prefix = "say: "

[pools.faq]
data = "faq.csv"

[gates.g]
kind = "pool"
pool = "faq"
data = "queries.csv"
"""
ODD = ["", "  ", "🐶🐱🐭", "where is my order " * 200, "  Where is my ORDER right now?\n", "cafe\u0301 opening hours"]


@pytest.fixture
def router(folder):
    folder.write("faq.csv", example("faq"))
    folder.write("queries.csv", example("queries")[-330:])
    return folder.configure(LETTERS)


def assert_asks_as_apply_decides(project, name, rows, **options):
    gate, applied = Gate.open(project.file, name), Project(project.file).apply(name, rows)
    texts = rows.filter(like="text").to_numpy().tolist()
    many = gate.ask_many(texts, **options)
    assert [(one.action, one.reason) for one in many] == list(zip(applied["action"], applied["reason"], strict=True))
    np.testing.assert_allclose(np.array([one.score for one in many], dtype=float), applied["score"], rtol=0, atol=1e-12)
    if "nearest" in applied:
        found = [[one.nearest or "", one.nearest_id or "", one.answer or ""] for one in many]
        assert found == applied[["nearest", "nearest_id", "nearest_answer"]].to_numpy().tolist()
    if not options:
        assert [gate.ask(*text)[:3] for text in texts] == [one[:3] for one in many]
    return many


@pytest.mark.parametrize(
    "keys",
    [
        *(f'statistic = "{name}"' for name in ("top1", "first_contact", "entropy", "ratio", "support")),
        'metric = "euclidean"',
        'metric = "dot"',
    ],
)
def test_every_score_is_applys(router, keys):
    router.add(keys).calibrate()
    assert (
        len({one.action for one in assert_asks_as_apply_decides(router, "g", example("queries")[-330:][["text"]])}) == 3
    )


@pytest.mark.parametrize("index", ["HNSW8", "SQ4"])
def test_an_approximate_index_is_the_calibrated_one(router, index):
    router.edit('data = "faq.csv"', f'data = "faq.csv"\nindex = "{index}"').calibrate()
    assert_asks_as_apply_decides(router, "g", example("queries")[-330:][["text"]])


def test_the_guards_of_the_real_model(text_project):
    import pandas as pd

    text_project.calibrate("router"), text_project.calibrate("dedup")
    asked = assert_asks_as_apply_decides(text_project, "router", pd.DataFrame({"text": ODD}))
    assert [one.reason for one in asked[:4]] == ["no score", "no score", "unreadable", "truncated"]
    paired = assert_asks_as_apply_decides(text_project, "dedup", pd.DataFrame({"text_a": ODD, "text_b": ODD}))
    assert [one.action for one in paired] == ["escalate"] * 4 + ["accept"] * 2
    assert Gate.open(text_project.file, "router").ask("half an emoji \ud83d").score is not None


@pytest.mark.slow
@pytest.mark.xdist_group("encoders")
def test_a_cross_encoder_is_asked_too(text_project, share_vectors):
    require_torch()
    share_vectors(text_project).write("pairs.csv", example("pairs"))
    second = 'second_stage = { model = "cross-encoder/nli-MiniLM2-L6-H768", label = "entailment" }'
    text_project.edit('kind = "pair"', f'kind = "pair"\n{second}').calibrate("dedup")
    asked = assert_asks_as_apply_decides(text_project, "dedup", example("pairs")[["text_a", "text_b"]][:20])
    assert "second stage" in {one.reason for one in asked}


def test_slices_get_their_own_cuts(router):
    rows = example("queries")[-330:].assign(slice=np.arange(330) % 2)
    router.write("queries.csv", rows)
    router.add("per_slice = true\ntarget = { far = 0.2, frr = 0.2 }").calibrate()
    by_slice = assert_asks_as_apply_decides(router, "g", rows[["text", "slice"]], slices=rows["slice"])
    assert by_slice != Gate.open(router.file, "g").ask_many(rows["text"])


def test_threads_see_one_whole_record_at_a_time_across_a_new_model(router):
    texts, stop, seen = example("queries")[-330:]["text"][:40].tolist(), Event(), set()
    first = router.calibrate()["id"]
    gate = Gate.open(router.file, "g")
    expected = {first: gate.ask_many(texts)}

    def keep_asking():
        found = []
        while not stop.is_set():
            found += [(position, gate.ask(text)) for position, text in enumerate(texts)]
            seen.add(found[-1][1].record)
        return found

    with ThreadPoolExecutor(3) as threads:
        running = [threads.submit(keep_asking) for _ in range(3)]
        try:
            wait_for(lambda: first in seen, "the first record")
            second = router.edit('"ask: "', '"other: "').add('statistic = "entropy"').calibrate()["id"]
            wait_for(lambda: second in seen, "the second record")
        finally:
            stop.set()
    expected[second] = Gate.open(router.file, "g").ask_many(texts)
    for position, outcome in (pair for future in running for pair in future.result()):
        wanted = expected[outcome.record][position]
        assert outcome.action == wanted.action
        assert outcome.score == pytest.approx(wanted.score, abs=1e-12)


def test_the_async_form(router):
    router.calibrate()
    gate = Gate.open(router.file, "g")
    assert asyncio.run(gate.ask_async("where is my order")) == gate.ask("where is my order")


def test_a_services_own_encoder_is_held_against_the_probes(router):
    router.calibrate()
    expected = Gate.open(router.file, "g").ask(text := "Where is my order right now?")
    for encoder in (letters, lambda texts: letters([f"ask: {text}" for text in texts])):
        assert Gate.open(router.file, "g", encoder=encoder).ask(text) == expected
    with pytest.warns(StaleGateWarning):
        other = Gate.open(router.file, "g", encoder=lambda texts: letters([text[::-1] for text in texts]))
        assert other.stale == ["model"]
        assert other.ask(text)[:2] == ("escalate", "stale")


@pytest.mark.parametrize("statistic", ["top1", "support", "first_contact"])
def test_a_services_own_search_serves_a_bare_record(router, statistic):
    record, pool = router.add(f'statistic = "{statistic}"').calibrate(), example("faq")
    vectors = letters("say: " + pool["text"])

    def search(query, k):
        scores = vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)
        return [{**pool.iloc[i], "score": scores[i], "vector": vectors[i]} for i in np.argsort(-scores)[:k]]

    texts = example("queries")[-330:]["text"][:30]
    own = Gate.load(record, encoder=lambda texts: letters([f"ask: {text}" for text in texts]), search=search)
    for found, expected in zip(own.ask_many(texts), Gate.open(router.file, "g").ask_many(texts), strict=True):
        assert found.score == pytest.approx(expected.score, abs=1e-5)
        assert found.answer == expected.answer


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda gate: gate.ask("a", "b"), "one text"),
        (lambda gate: gate.ask(0.8), "use decide"),
        (lambda gate: gate.ask_many("one text"), "use ask"),
        (lambda gate: Gate.load(gate.record).ask("a"), "holds no model"),
    ],
)
def test_a_wrong_question_is_explained(router, call, message):
    router.calibrate()
    with pytest.raises(GatecalError, match=message):
        call(Gate.open(router.file, "g"))
