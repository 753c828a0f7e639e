"""Every backend gives what sentence-transformers gives, on a small model of each kind."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from gatecal import Gate
from gatecal.encoders.backends import model_settings
from gatecal.encoders.local import hub
from gatecal.encoders.local.settings import LocalSettings
from gatecal.errors import InputError
from gatecal.project.settings import SecondStageTable
from gatecal.stages.engine import Engine
from gatecal.store.artifacts import Store
from tests.helpers import example, require_torch

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("encoders")]

TEXTS = ["Where is my parcel?", "ok", "a very long text that no small model reads to its end, " * 3 + "which differs"]
PROMPTS = {"query": "find: ", "document": "item: "}
KINDS = {
    "plain": {},
    "cls": {"pooling": "cls"},
    "prompts": {"prompts": PROMPTS},
    "default prompt": {"prompts": PROMPTS, "default_prompt_name": "query"},
    "prompt left out of the pooling": {"prompts": PROMPTS, "default_prompt_name": "query", "include_prompt": False},
    "truncate_dim": {"truncate_dim": 8},
    "left truncation": {"tokenizer": {"truncation_side": "left"}},
    "dense, in the graph": {"dense": True},
    "router": {"router": True, "prompts": PROMPTS},
}
METHODS = {"pair": "encode", "query": "encode_query", "document": "encode_document"}


@pytest.fixture(scope="module")
def tiny():
    require_torch()
    from tests.encoders import tiny_models

    return tiny_models


def located(folder, **settings):
    return model_settings({"name": str(folder), **settings}).locate(folder).today(Store(folder.parent / "store"))


def vectors(model, task):
    return model.load().encode([model.prefix(task) + text for text in TEXTS])


@pytest.mark.parametrize("kind", KINDS)
def test_each_backend_gives_the_librarys_vectors(tiny, tmp_path, kind):
    folder = tiny.embedder(tmp_path / "model", **KINDS[kind])
    reference = tiny.SentenceTransformer(str(folder), device="cpu")
    models = [
        located(folder, backend="sentence-transformers"),
        located(folder, backend="function", name="own:model", function=reference),
    ]
    if kind != "router":
        models.append(located(tiny.export(folder, whole="graph" in kind)))
    for model in models:
        for task, method in METHODS.items():
            found = vectors(model, task)
            np.testing.assert_allclose(
                found.vectors, getattr(reference, method)(TEXTS), atol=2e-5, err_msg=f"{model} {task}"
            )
            assert found.truncated.tolist() == [False, False, True]
    assert bool(models[-1].traits) == (kind not in ("plain", "cls", "router"))


@pytest.mark.parametrize("backend", ["onnx", "sentence-transformers"])
@pytest.mark.parametrize("prefix", ["mine: ", ""])
def test_a_prefix_takes_the_place_of_the_models_prompt(tiny, tmp_path, backend, prefix):
    folder = tiny.export(tiny.embedder(tmp_path / "model", **KINDS["prompt left out of the pooling"]))
    expected = tiny.SentenceTransformer(str(folder), device="cpu").encode(TEXTS, prompt=prefix)
    np.testing.assert_allclose(
        vectors(located(folder, backend=backend, query_prefix=prefix), "query").vectors, expected, atol=2e-5
    )


def test_a_bare_export_is_asked_about_unless_its_graph_pools(tiny, tmp_path):
    folder = tiny.embedder(tmp_path / "model", pooling="cls")
    expected = tiny.SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
    whole = tiny.stripped(tiny.export(shutil.copytree(folder, tmp_path / "whole"), whole=True))
    np.testing.assert_allclose(vectors(located(whole), "pair").vectors, expected, atol=2e-5)
    with pytest.raises(InputError, match="Set pooling"):
        located(tiny.stripped(tiny.export(folder)))
    tiny.edit(folder / "config.json", max_position_embeddings=None)
    tiny.edit(folder / "tokenizer_config.json", model_max_length=None)
    with pytest.raises(InputError, match="Set max_tokens"):
        located(folder, pooling="cls")
    np.testing.assert_allclose(
        vectors(located(folder, pooling="cls", max_tokens=64), "pair").vectors, expected, atol=2e-5
    )


def project_with(folder, keys):
    folder.write("faq.csv", example("faq")[["text"]][:60].assign(text=lambda rows: rows["text"].str[:40]))
    queries = folder.read("faq.csv").assign(text=lambda rows: rows["text"] + "!", label=1)
    folder.write(
        "queries.csv",
        queries.assign(
            text=[*queries["text"][:30], *(f"{i} zz {i * i}" for i in range(30))], label=[1] * 30 + [0] * 30
        ),
    )
    return folder.configure(
        f'[models.m]\nname = "model"\n{keys}\n[pools.p]\ndata = "faq.csv"\n'
        '[gates.g]\nkind = "pool"\npool = "p"\ndata = "queries.csv"\n'
    )


def test_prompts_and_external_weights_reach_the_record_and_the_service(tiny, folder):
    tiny.export(tiny.embedder(folder.path / "model", prompts=PROMPTS), weights_file="weights.bin")
    project, reference = (
        project_with(folder, '[project]\npublish = "out"'),
        tiny.SentenceTransformer(str(folder.path / "model")),
    )
    assert project.cli("run").code == 0
    texts = project.read("queries.csv")["text"][30:].tolist()
    expected = (
        reference.encode_query(texts)
        @ reference.encode_document(project.read("faq.csv")["text"].str.strip().tolist()).T
    ).max(axis=1)
    assert project.cli("show", "g", "--json").json["negative_set"]["mean"] == pytest.approx(expected.mean(), abs=1e-5)
    for encoder in (None, reference, reference.encode, reference.encode_query):
        gate = Gate.open(folder.path / "out/g", encoder=encoder)
        assert [outcome.score for outcome in gate.ask_many(texts)] == pytest.approx(expected, abs=1e-5)
        assert not gate.stale
    reference.max_seq_length = 48  # which no short text shows
    with pytest.warns(match="probe texts"):
        assert Gate.open(folder.path / "out/g", embed=reference.encode_query).stale == ["model"]
    (weights := folder.path / "model/onnx/weights.bin").write_bytes(b"\1" * 8 + weights.read_bytes()[8:])
    assert project.status()["reasons"] == ["model"]


@pytest.fixture
def first_release(monkeypatch):
    """Until it is undone, models are read and stored as the first release did."""
    describe, identify = Engine.describe, LocalSettings.identify
    with monkeypatch.context() as patch:
        patch.setattr("gatecal.encoders.onnx.settings.external_data", lambda _: [])
        patch.setattr("gatecal.encoders.onnx.settings.OnnxSettings.read_traits", lambda *_: {})
        patch.setattr(
            LocalSettings,
            "identify",
            lambda self, model, store, age: identify(self, model, Store.temporary(), age),
        )
        patch.setattr(
            Engine,
            "describe",
            lambda *given: {key: value for key, value in describe(*given).items() if key != "traits"},
        )
        yield patch


@pytest.mark.parametrize(
    ("kind", "cause"), [("default prompt", "prompts"), ("truncate_dim", "truncate_dim"), ("plain", None)]
)
def test_an_upgrade_makes_stale_only_what_it_corrects(tiny, folder, first_release, kind, cause):
    tiny.export(tiny.embedder(folder.path / "model", **KINDS[kind]), whole=not cause, weights_file="weights.bin")
    project_with(folder, "").calibrate()
    first_release.undo()
    status = folder.status()
    assert status["reasons"] == (["model"] if cause else [])
    assert folder.cli("verify", "--deep").code == 0


def test_a_bare_export_of_the_first_release_is_served_until_its_pooling_is_stated(tiny, folder, first_release):
    tiny.stripped(tiny.export(tiny.embedder(folder.path / "model")))
    project_with(folder, "").calibrate()
    first_release.undo()
    assert "Set pooling" in folder.status()["error"]
    assert folder.cli("verify", "--deep").code == 0
    assert Gate.open(folder.file, "g").ask(TEXTS[0]).score is not None


@pytest.mark.parametrize(
    ("build", "keys", "options", "is_as_before"),
    [
        (("cross_encoder", 1), {}, {}, True),
        (("cross_encoder", 1, "torch.nn.modules.linear.Identity"), {}, {}, False),
        (("cross_encoder", 1, "torch.nn.modules.activation.Tanh"), {}, {}, False),
        (("cross_encoder", 3), {"label": "Entailment"}, {}, False),
        (("cross_encoder", 3), {"label": "entailment", "activation": "softmax"}, {"apply_softmax": True}, True),
        (("causal_reranker",), {}, {}, True),
    ],
    ids=str,
)
def test_a_second_stage_scores_as_predict_does(tiny, tmp_path, build, keys, options, is_as_before):
    import json

    from sentence_transformers import CrossEncoder

    folder, pairs = getattr(tiny, build[0])(tmp_path / "model", *build[1:]), [TEXTS[:2], TEXTS[1::-1], ["a", "b"]]
    model = SecondStageTable(model="model", **keys).locate(tmp_path).today(Store(tmp_path))
    expected = CrossEncoder(str(folder)).predict(pairs, **options)
    found = model.load().encode(list(map(json.dumps, pairs))).vectors[:, 0]
    assert found == pytest.approx(expected[:, 1] if keys else expected, abs=1e-5)
    assert len(set(found)) == 3
    assert (not model.traits) == is_as_before


def test_a_chat_template_is_part_of_the_model(tiny, tmp_path):
    keys = [
        SecondStageTable(model=str(tiny.causal_reranker(tmp_path / "model", question)))
        .locate(tmp_path)
        .today(Store(tmp_path))
        .key
        for question in ("same?", "different?")
    ]
    assert keys[0] != keys[1]
    assert (tmp_path / "model/chat_template.jinja").exists()


@pytest.mark.parametrize("states_ids", [True, False], ids=["the hub", "a mirror"])
def test_a_commit_that_changes_only_the_readme_is_no_new_model(tiny, folder, tmp_path, monkeypatch, states_ids):
    from fnmatch import fnmatch

    first, commits, fetched = (
        tiny.export(tiny.embedder(tmp_path / "commits" / ("a" * 40)), weights_file="weights.bin"),
        ["a" * 40],
        [],
    )

    def commit(letter, name, content):
        (shutil.copytree(first, first.with_name(letter * 40)) / name).write_text(content)
        commits.append(letter * 40)

    def files(revision):
        root = first.with_name(revision or commits[-1])
        return root, {path.relative_to(root).as_posix(): path for path in root.rglob("*") if path.is_file()}

    def info(_, revision, **__):
        root, found = files(revision)
        siblings = [
            SimpleNamespace(rfilename=name, blob_id=hash(found[name].read_bytes()) * states_ids) for name in found
        ]
        return SimpleNamespace(sha=root.name, siblings=siblings)

    def download(_, revision, allow_patterns, **__):
        root, found = files(revision)
        for name in (name for name in found if any(fnmatch(name, pattern) for pattern in allow_patterns)):
            (copy := tmp_path / "cache" / root.name / name).parent.mkdir(parents=True, exist_ok=True)
            copy.exists() or fetched.append(shutil.copyfile(found[name], copy))
        return tmp_path / "cache" / root.name

    monkeypatch.setattr(hub, "_info", info)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    record = project_with(folder, "").edit('"model"', '"someone/model"').calibrate()["id"]
    assert "weights.bin" in [path.name for path in fetched]
    commit("b", "README.md", "A better model card.")
    assert folder.status()["state"] == "fresh"
    assert folder.calibrate()["id"] == record
    commit("c", "sentence_bert_config.json", '{"max_seq_length": 30}')
    assert folder.status()["reasons"] == ["model"]
