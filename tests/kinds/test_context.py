"""The context gate, from files to `select`. Its passages are made of random words, and a question has some of one's."""

import asyncio
import json
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode

import gatecal
from gatecal import Gate, Project
from gatecal.adapters.langchain import GateCompressor
from gatecal.adapters.llama_index import GatePostprocessor
from gatecal.encoders.base import Encoded, Encoder
from gatecal.errors import InputError, StaleGateWarning
from gatecal.http.catalogue import Catalogue
from gatecal.http.service import application
from gatecal.kinds.context.certifier import QuestionQueueTest
from gatecal.kinds.context.questions import Question, split_draws
from gatecal.kinds.context.relevant import RelevantIds
from gatecal.kinds.context.retrieval import Retriever
from gatecal.record.settings import Settings
from tests import stores
from tests.helpers import assert_at_most_five_percent, letters

MODEL = '[models.m]\nbackend = "function"\nname = "tests.helpers:letters"\n'
PROJECT = MODEL + '[pools.p]\ndata = "passages.csv"\n[gates.g]\nkind = "context"\npool = "p"\n'
RANDOM = np.random.default_rng(0)
WORDS = ["".join(RANDOM.choice(list("abcdefghiklmnop"), 6)) for _ in range(300)]
PASSAGES = pd.DataFrame({"id": range(1, 81), "text": [" ".join(RANDOM.choice(WORDS, 12)) for _ in range(80)]})
TEXTS = dict(zip(PASSAGES["id"], PASSAGES["text"], strict=True))


def questions(count=240, seed=1):
    random = np.random.default_rng(seed)
    ids = random.choice(PASSAGES["id"], count)
    texts = [" ".join([*random.choice(TEXTS[one].split(), 4, replace=False), random.choice(WORDS)]) for one in ids]
    return pd.DataFrame({"text": texts, "relevant": ids})


def calibrated(rows, **keys):
    return gatecal.calibrate(rows, **{"pool": PASSAGES, "embed": letters} | keys)


@pytest.fixture(scope="module")
def result():
    return calibrated(questions())


@pytest.fixture
def project(folder):
    folder.write("passages.csv", PASSAGES)
    folder.write("questions.csv", questions())
    return folder.configure(PROJECT + 'data = "questions.csv"\n')


@pytest.mark.parametrize(
    ("cell", "ids"),
    [
        *(
            (cell, ["a", "b"])
            for cell in ('["a", "b"]', "['a', 'b']", "['a' 'b']", "a,b", "a; b", "a|b", "a b", "[a, b]")
        ),
        *((cell, []) for cell in ("", "[]", "nan", "None", " , ")),
        ("12.0", ["12"]),
        ("[12.0, 7]", ["12", "007"]),
        ("x, y", ["x, y"]),
        ("a; x, y | b", ["a", "x, y", "b"]),
        ("a, old page", ["a", "old page"]),
        ('{"a": 2, "b": 0}', ["a"]),
    ],
)
def test_relevant_is_read_as_people_write_it(cell, ids):
    assert RelevantIds({"a", "b", "12", "007", "x, y"})(cell) == ids


def test_new_questions_keep_their_passage_among_few(result):
    fresh = questions(200, seed=2)
    kept = [result.gate.select(text) for text in fresh["text"]]
    served = [str(one) in [passage.id for passage in own] for one, own in zip(fresh["relevant"], kept, strict=True)]
    assert result.verdict == "certified"
    assert np.mean(served) >= 0.93
    assert np.mean(list(map(len, kept))) < 2


def test_the_gate_serves_the_scores_that_were_certified(result):
    rows = result.rows.dropna(subset="score").query("left_out != 'not_retrieved'")[:30]
    for row in rows.itertuples():
        scores = {one.id: one.score for one in result.gate.judge_passages(row.text)[1]}
        assert scores[str(row.relevant)] == pytest.approx(row.score)


def test_documents_get_the_scores_of_the_pool_and_their_places(result):
    question = questions()["text"][0]
    every = result.gate.judge_passages(question)[1]
    documents = [one.text for one in reversed(every)]
    kept = asyncio.run(result.gate.select_async(question, documents))
    assert [documents[one.index] for one in kept] == [one.text for one in result.gate.select(question)]
    assert kept[0].score == pytest.approx(every[0].score, abs=1e-4)


def test_what_cannot_be_judged_is_kept(result):
    assert len(result.gate.select("")) == 10
    assert 1 in [one.index for one in result.gate.select(TEXTS[1], [TEXTS[1], "", TEXTS[2]])]


def test_each_layout_of_the_same_labels_gives_the_same_cut(result, tmp_path):
    rows = questions()
    named = rows.assign(_id=[f"q{row}" for row in rows.index])
    named[["_id", "text"]].to_json(tmp_path / "queries.jsonl", orient="records", lines=True)
    PASSAGES.rename(columns={"id": "_id"}).to_json(tmp_path / "corpus.jsonl", orient="records", lines=True)
    qrels = pd.DataFrame({"query-id": named["_id"], "corpus-id": rows["relevant"], "score": 1})
    qrels = pd.concat([qrels, qrels.assign(**{"corpus-id": rows["relevant"] % 80 + 1, "score": 0})])
    qrels.to_csv(tmp_path / "qrels.tsv", sep="\t", index=False)
    (tmp_path / "trec.txt").write_text("".join(f"{q}\t0\t{d}\t{grade}\n" for q, d, grade in qrels.to_numpy()))
    found = [
        calibrated(rows.assign(relevant=[[one] if one % 2 else float(one) for one in rows["relevant"]])),
        calibrated(pd.concat([rows, rows])),
        calibrated(tmp_path, pool=tmp_path / "corpus.jsonl"),
        calibrated(tmp_path / "queries.jsonl", qrels=tmp_path / "trec.txt"),
    ]
    assert [one.record["context"]["cut"] for one in found] == pytest.approx([result.record["context"]["cut"]] * 4, 1e-3)


def test_a_grade_that_is_no_number_is_refused_with_its_file_and_row(tmp_path):
    pd.DataFrame({"_id": ["q0"], "text": [TEXTS[1]]}).to_json(tmp_path / "queries.jsonl", orient="records", lines=True)
    (tmp_path / "qrels.tsv").write_text("query-id\tcorpus-id\tscore\nq0\t1\t1,0\nq0\t2\thigh\n")
    with pytest.raises(InputError, match=r"qrels\.tsv: row 3: the grade 'high' is no number"):
        calibrated(tmp_path / "queries.jsonl", qrels=tmp_path / "qrels.tsv")


def test_a_label_beside_a_pool_still_gives_a_pool_gate():
    rows = questions().assign(label=[0, 1] * 120)
    assert calibrated(rows).record["kind"] == "pool"


def test_ids_of_another_pool_are_refused():
    with pytest.raises(InputError, match="No question names a passage of the pool"):
        calibrated(questions().assign(relevant="doc-1"))


def test_a_split_parts_no_group_and_no_repeat():
    asked = [("a", "1"), ("b", "1"), ("B ", "2"), ("c", "2"), ("d", ""), ("e", "")]
    draws = split_draws([Question(0, text, group, frozenset()) for text, group in asked], seed=0)
    assert list(pd.factorize(draws)[0]) == [0, 0, 0, 0, 1, 2]


def test_a_group_counts_once():
    record = calibrated(questions().assign(group=np.arange(240) // 8)).record
    assert (record["positive_set"]["n"], record["verdict"]) == (30, "provisional")


@pytest.mark.parametrize("sign", [1, -1])
def test_ones_own_retriever_needs_no_pool(sign):
    random = np.random.default_rng(3)
    rows = pd.DataFrame(
        {"text": row.text, "document": TEXTS[one], "label": int(one == row.relevant)}
        for row in questions(150).itertuples()
        for one in {row.relevant, *random.choice(PASSAGES["id"], 4)}
    )
    rows["score"] = sign * (rows["label"] + random.normal(0, 0.3, len(rows)))
    gate = calibrated(rows, pool=None, kind="context", lower_is_better=sign < 0).gate
    documents = [TEXTS[2], TEXTS[1], TEXTS[3]]
    question = " ".join(TEXTS[1].split()[:5])
    assert [one.index for one in gate.select(question, documents, scores=[0, 2 * sign, 0])] == [1]
    assert gate.select(question, documents)[0].index == 1
    with pytest.raises(InputError, match="has no pool"):
        gate.select(question)


class ShortSighted(Encoder):
    def encode(self, texts):
        return Encoded(letters([text[:200] for text in texts]), np.array([len(text) > 200 for text in texts]))


def test_a_long_document_is_as_near_as_its_best_window():
    long = " ".join([*(TEXTS[one] for one in range(2, 9)), TEXTS[1]])
    hits = Retriever(ShortSighted(), "", "").among(TEXTS[1], [TEXTS[20], TEXTS[21], long])
    assert hits.places[0] == 2
    assert hits.cosines[0] > 0.7


def test_a_long_passage_is_found_by_its_end(tmp_path):
    filler = "The committee met again and approved the minutes of its last meeting. " * 40
    others = ["Cats sleep for most of the day.", "Lava lamps are popular toys.", "Granite is a hard rock."]
    pool = pd.DataFrame({"id": list("abcd"), "text": [filler + "Basalt forms when lava cools quickly. " * 6, *others]})
    rows = pd.DataFrame({"text": ["How does basalt form?"], "relevant": ["a"]})
    gatecal.calibrate(rows, pool=pool, k=1).save(tmp_path / "gate")
    with pytest.warns(StaleGateWarning, match="provisional"):
        assert [one.id for one in Gate.open(tmp_path / "gate").select("How does basalt form?")] == ["a"]


def test_a_withdrawn_passage_is_not_served_and_its_id_is_reported(project):
    project.calibrate()
    gate = Gate.open(project.file, "g")
    assert gate.select(TEXTS[1])[0].id == "1"
    project.write("passages.csv", PASSAGES[2:])
    project.look()
    with warnings.catch_warnings(action="ignore"):
        gate = Gate.open(project.file, "g")
        assert "1" not in [one.id for one in gate.select(TEXTS[1])]
        assert (gate.select(TEXTS[9])[0].id, gate.select(TEXTS[9])[0].reason) == ("9", "past the cut")
    assert project.calibrate()["context"]["gone_ids"] == ["1", "2"]
    first, second = (entry["record"] for entry in project.history())
    for command in (["verify"], ["lineage", "g"], ["diff", "g", first, second], ["show", "g"], ["status"], ["check"]):
        assert project.cli(*command).code == 0, command


def test_a_stale_gate_keeps_every_candidate(project):
    project.calibrate()
    with pytest.warns(StaleGateWarning):
        kept = Gate.open(project.file, "g", space_version="another").select(TEXTS[1])
    assert [one.reason for one in kept] == ["stale"] * 10


def test_other_commands_and_calls_refuse_with_the_cause(project):
    project.calibrate()
    out = project.path / "out.csv"
    for command in (
        ["apply", "g", project.path / "questions.csv", "-o", out],
        ["explain", "g", "0.5"],
        ["explain", "g", "a text"],
        ["export", "g", "--to", "qdrant"],
        ["compare", "g"],
        ["mine", "g", "-o", out],
    ):
        assert "keeps passages" in project.cli(*command).err, command
    gate = Gate.open(project.file, "g")
    for call in (lambda: gate.ask("a text"), lambda: gate.decide(0.5)):
        with pytest.raises(InputError, match="keeps passages"):
            call()


def test_the_service_selects_reranks_logs_and_counts(project):
    project.calibrate()
    log = project.path / "log"
    with Catalogue([str(project.file)], str(log), print) as catalogue:
        client = TestClient(application(catalogue, "t"), headers={"Authorization": "Bearer t"})
        own = {"text": TEXTS[1], "documents": [TEXTS[2], {"text": TEXTS[1], "id": 7}]}
        assert client.post("/v1/gates/g/select", json={"text": TEXTS[1]}).json()["passages"][0]["id"] == "1"
        assert client.post("/v1/gates/g/select", json=own).json()["passages"][0]["id"] == "7"
        ranked = client.post("/v1/rerank", json={"model": "g", "query": TEXTS[1], "documents": [TEXTS[2], TEXTS[1]]})
        assert [one["index"] for one in ranked.json()["results"]] == [1]
        assert 'gatecal_passages_kept_count{gate="g"} 2.0' in client.get("/metrics").text
    lines = [json.loads(line) for path in log.rglob("*.jsonl") for line in path.read_text().splitlines()]
    assert [line["text"] for line in lines] == [TEXTS[1]] * 3
    project.add('traffic = "log"').calibrate()
    assert "could not" not in project.status()["checks"]["traffic"]["message"]


def test_the_frameworks_keep_what_select_keeps(result):
    documents = [TEXTS[2], TEXTS[1], TEXTS[3]]
    kept = GateCompressor(gate=result.gate).compress_documents(list(map(Document, documents)), TEXTS[1])
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in documents]
    found = GatePostprocessor(gate=result.gate).postprocess_nodes(nodes, query_str=TEXTS[1])
    assert [one.page_content for one in kept] == [one.text for one in found] == [TEXTS[1]]


class SharedWords(Encoder):
    """A cross-encoder, which keeps the pairs that it is asked about."""

    def __init__(self):
        self.pairs = set()

    def encode(self, texts):
        self.pairs |= set(texts)
        shares = [np.isin(a.split(), b.split()).mean() for a, b in map(json.loads, texts)]
        return Encoded(np.array(shares, dtype=np.float32)[:, None], np.zeros(len(texts), dtype=bool))


def test_a_cross_encoder_reads_only_the_passages_in_doubt(result):
    plain = result.gate._follower.for_texts()[1].retriever
    retriever = replace(plain, cross_encoder=SharedWords())
    found = retriever.from_the_pool(questions(30)["text"].tolist(), 10)
    model = result.gate.serving().record.context.model
    asked = ~np.isnan(retriever.with_cross(model, found, retriever.signals(found)).cross)
    assert len(retriever.cross_encoder.pairs) == asked.sum()
    assert 0 < asked.mean() < 0.8


def test_the_page_grades_the_users_floor(project):
    project.calibrate()
    done = project.cli("report", "g", "-o", project.path / "page.html", "--current", "0.99")
    assert "100.0% of the questions lose" in (project.path / "page.html").read_text()
    assert done.code == 0


@pytest.mark.parametrize(("store", "keys"), [("sqlite", ""), ("pgvector", 'index = "store"')], indirect=["store"])
def test_a_live_store_is_the_pool(folder, store, keys):
    store.put(stores.embedded(PASSAGES.rename(columns={"text": "question"}).assign(answer="")))
    folder.write("questions.csv", questions())
    pool = f"data = {stores.inline(store.data).as_string()}\n{stores.COLUMNS}\n{keys}"
    folder.configure(PROJECT.replace('data = "passages.csv"', pool) + 'data = "questions.csv"\n').calibrate()
    assert Gate.open(folder.file, "g").select(TEXTS[5])[0].id == "5"


def test_a_log_is_labelled_until_a_cut_is_certified(folder):
    asked = questions(400)
    answers = {row.text: TEXTS[row.relevant] for row in asked.itertuples()}

    def number(shown):
        return next((name.removeprefix("passage_") for name in shown if shown[name] == answers[shown["text"]]), "0")

    folder.write("passages.csv", PASSAGES)
    folder.write("log.csv", asked[["text"]])
    folder.configure(PROJECT + 'traffic = "log.csv"\n').calibrate()
    with pytest.warns(StaleGateWarning, match="provisional"):
        assert len(Gate.open(folder.file, "g").select(TEXTS[1])) == 10
    assert "gatecal label g" in folder.status()["next_step"]
    project = Project(folder.file)
    assert not project.label("g", count=2, ask=lambda shown, _: number(shown)).certified
    sheet = project.label("g", count=220)
    with pytest.raises(InputError, match="row 1: '11' is no label"):
        project.label("g", take=sheet.assign(label=11))
    assert project.label("g", take=sheet.assign(label=list(map(number, sheet.to_dict("records"))))).certified
    project.label("g", export=folder.path / "labels.csv")
    assert project.label("g", take=folder.path / "labels.csv").taken == 0
    record = folder.calibrate()
    assert (record["verdict"], record["selection"]["rows"]) == ("certified", 100)
    assert len(Gate.open(folder.file, "g").select(TEXTS[1])) < 3
    for command in (["verify"], ["status"], ["report", "g", "-o", folder.path / "page.html"]):
        assert folder.cli(*command).code == 0, command
    folder.write("passages.csv", PASSAGES[8:])
    assert folder.calibrate()["verdict"] == "provisional"
    assert folder.cli("show", "g", "--json").json["id"] == record["id"]
    sheet = project.label("g", count=60)
    assert project.label("g", take=sheet.assign(label=list(map(number, sheet.to_dict("records"))))).certified


def test_labelling_may_stop_whenever_the_result_looks_good():
    test = QuestionQueueTest(None, Settings(kind="context"))
    allowed = np.array([-1 if (most := test.allowed_misses(size)) is None else most for size in range(1, 801)])
    misses = (np.random.default_rng(0).random((4000, 800)) < 0.05).cumsum(axis=1)
    assert allowed[-1] > 10
    assert_at_most_five_percent((misses <= allowed).any(axis=1), "a cut that loses 5% of the questions")


def test_a_target_that_a_context_has_not_is_named_as_the_cause():
    questions = pd.DataFrame({"text": ["where?"], "relevant": ["a"]})
    with pytest.raises(gatecal.GatecalError, match="frr"):
        gatecal.calibrate(questions, pool=pd.DataFrame({"id": ["a"], "text": ["here"]}), far=0.05)
