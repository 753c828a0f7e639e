"""One suite over every encoder, then what is particular to each."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from gatecal.encoders.backends import BACKENDS, DEFAULT_MODEL, model_settings
from gatecal.encoders.endpoint.settings import EndpointSettings
from gatecal.encoders.onnx.settings import OnnxSettings
from gatecal.errors import InputError
from gatecal.project.settings import SecondStageTable
from gatecal.store.artifacts import Store
from tests.helpers import json_server, onnx_encoder, pool_rows, require_torch

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("encoders")]

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "How do I reset my password?",
    "I forgot my password",
    "The harbour froze over",
    "naïve 東京 🙂",
    "and so on " * 200 + "end",
]
KEY = "sk-test-0123456789"


def model_of(tmp_path, **settings):
    if settings.get("backend") in ("sentence-transformers", "function"):
        require_torch()
    return model_settings(settings).locate(tmp_path).today(Store(tmp_path))


@pytest.fixture
def endpoint(model_folder, monkeypatch):
    """A loopback server with the real model behind it, which answers out of order."""
    state = SimpleNamespace(encoder=onnx_encoder(OnnxSettings(name="m"), model_folder), requests=[], status=lambda: 200)

    def respond(_path, headers, body):
        if (status := state.status()) != 200:
            return status, {"error": {"message": f"refused {headers['Authorization']}"}}
        state.requests.append(body["input"])
        vectors = state.encoder.encode(body["input"]).vectors.tolist()
        return 200, {"data": [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)][::-1]}

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with json_server(respond) as state.url:
        yield state


MODELS = [
    ("onnx", DEFAULT_MODEL),
    ("openai", "served"),
    ("function", "own:model"),
    ("sentence-transformers", "sentence-transformers/all-mpnet-base-v2"),
    ("sentence-transformers", "intfloat/e5-small-v2"),
]


def test_the_suite_covers_every_backend():
    assert set(dict(MODELS)) == {option.model_fields["backend"].default for option in BACKENDS if option.embeds_texts}


@pytest.mark.parametrize(("backend", "name"), MODELS)
def test_every_encoder(tmp_path, endpoint, backend, name):
    (tmp_path / "own.py").write_text(f"import sentence_transformers as st\nmodel = st.SentenceTransformer({MINILM!r})")
    encoder = model_of(
        tmp_path, backend=backend, name=name, base_url=endpoint.url if backend == "openai" else None
    ).load()
    vectors, truncated = encoder.encode(TEXTS)
    assert vectors.dtype == np.float32
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.05
    assert truncated.tolist() == [False] * 4 + [backend != "openai"]
    alone = np.concatenate([encoder.encode([text]).vectors for text in TEXTS])
    assert list(encoder.unreadable(["hello", "𓀀𓀁"])) == [False, backend != "openai"]
    np.testing.assert_allclose(alone, vectors, atol=0 if backend in ("onnx", "openai") else 1e-5, rtol=0)


@pytest.mark.parametrize(
    "settings",
    [{}, {"pooling": "cls", "max_tokens": 8}, {"pooling": "max", "normalize": False}, {"pooling": "last"}],
    ids=str,
)
def test_onnx_and_sentence_transformers_agree(tmp_path, settings):
    reference = model_of(tmp_path, backend="sentence-transformers", name=MINILM, **settings).load().encode(TEXTS)
    found = model_of(tmp_path, name=DEFAULT_MODEL, **settings).load().encode(TEXTS)
    np.testing.assert_allclose(found.vectors, reference.vectors, atol=1e-5)
    assert found.truncated.tolist() == reference.truncated.tolist()


def test_onnx_takes_pooling_and_limit_from_the_models_files(tmp_path, model_folder):
    folder = shutil.copytree(model_folder, tmp_path / "model")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}')
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 6}')
    expected = onnx_encoder(OnnxSettings(name="m", pooling="cls", max_tokens=6), model_folder).encode(TEXTS).vectors
    assert (onnx_encoder(OnnxSettings(name="m"), folder, threads=1).encode(TEXTS).vectors == expected).all()


def test_e5_gets_its_two_prefixes(text_project):
    require_torch()
    from sentence_transformers import SentenceTransformer

    text_project.edit(
        f'"{DEFAULT_MODEL}"',
        '"intfloat/e5-small-v2"\nbackend = "sentence-transformers"\ndevice = "cpu"\n'
        'query_prefix = "query: "\ndocument_prefix = "passage: "',
    )
    model = SentenceTransformer("intfloat/e5-small-v2")
    queries = model.encode(("query: " + text_project.read("queries.csv").query("label == 0")["text"]).tolist())
    items = model.encode(("passage: " + text_project.read("faq.csv")["text"]).tolist())
    assert text_project.calibrate("router")["negative_set"]["mean"] == pytest.approx(
        (queries @ items.T).max(axis=1).mean(), abs=1e-5
    )


def test_a_models_own_code_is_never_run(tmp_path):
    folder = shutil.copytree(
        (model := model_of(tmp_path, backend="sentence-transformers", name=MINILM)).settings.folder(model),
        tmp_path / "model",
    )
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "auto_map": {"AutoModel": "custom.Model"}}))
    model_of(tmp_path, backend="sentence-transformers", name="model").load()
    (folder / "modules.json").write_text('[{"idx": 0, "name": "0", "path": "", "type": "custom.Module"}]')
    with pytest.raises(InputError, match="its own code"):
        model_of(tmp_path, backend="sentence-transformers", name="model").load()
    assert not (tmp_path / "ran").exists()


def test_a_cross_encoder_on_a_pool_gate_scores_only_the_band_and_only_once(text_project):
    require_torch()
    result = text_project.add('second_stage = { model = "cross-encoder/ms-marco-MiniLM-L6-v2" }').cli(
        "run", "router", "--json"
    )
    assert result.code == 0
    assert 0 < result.json["embedded"] - 180 - 120 < 120
    assert text_project.add("target = { far = 0.051 }").cli("run", "router", "--json").json["embedded"] == 0
    with text_project.workspace() as workspace, pytest.raises(InputError, match="several outputs"):
        workspace.engine.describe(
            workspace.models.identified(
                SecondStageTable(model="cross-encoder/nli-MiniLM2-L6-H768").locate(text_project.path)
            )
        )


def served_project(project, endpoint):
    return project.edit(f'"{DEFAULT_MODEL}"', f'"served"\nbackend = "openai"\nbase_url = "{endpoint.url}"')


def test_an_endpoint_is_retried_keeps_what_was_paid_for_and_never_shows_the_key(text_project, endpoint, monkeypatch):
    expected = text_project.calibrate("router")["auc"]
    monkeypatch.setattr("gatecal.encoders.endpoint.options._REQUEST_TEXTS", 50)
    failures = iter([200, 429, 503])
    endpoint.status = lambda: next(failures, 200 if len(endpoint.requests) < 12 else 401)
    failed = served_project(text_project, endpoint).cli("run", "router")
    assert failed.code == 2
    assert "refused" in failed.err
    assert KEY not in failed.err
    paid = sum(len(texts) - 1 for texts in endpoint.requests[9:])  # after the probes
    endpoint.status = lambda: 200
    assert text_project.cli("run", "router", "--json").json["embedded"] == 300 - paid < 300
    assert text_project.cli("show", "router", "--json").json["auc"] == expected
    text_project.cli("report", "router", "-o", text_project.store / "report.html")
    assert not any(KEY.encode() in content for content in text_project.stored_files().values())
    assert text_project.cli("verify", "--deep").code == 0


def test_an_endpoint_that_swaps_its_model_turns_the_gate_stale(text_project, endpoint, model_folder):
    from gatecal.project.workspace import Workspace
    from gatecal.release.looking import look_at

    first, original = served_project(text_project, endpoint).calibrate("dedup"), endpoint.encoder
    endpoint.encoder = SimpleNamespace(
        encode=lambda texts: original.encode(texts)._replace(vectors=original.encode(texts).vectors + 1e-4)
    )
    assert text_project.status("dedup")["state"] == "fresh"
    endpoint.encoder, asked = onnx_encoder(OnnxSettings(name="m", pooling="cls"), model_folder), len(endpoint.requests)
    look_at(Workspace(text_project.workspace().project, is_a_tick=True), "dedup")
    assert len(endpoint.requests) == asked  # a sensor does not probe on every tick
    assert text_project.status("dedup")["reasons"] == ["model"]
    assert text_project.cli("run", "dedup", "--json").json["embedded"] == 200
    endpoint.encoder = original
    assert text_project.calibrate("dedup")["id"] == first["id"]


def test_a_swap_in_the_middle_of_a_run_is_caught(tmp_path, endpoint, model_folder):
    encoder = model_of(tmp_path, backend="openai", name="served", base_url=endpoint.url).load()
    endpoint.encoder = onnx_encoder(OnnxSettings(name="m", pooling="cls"), model_folder)
    with pytest.raises(InputError, match="changed during the run"):
        encoder.encode(TEXTS)


def test_requests_keep_to_the_documented_limits():
    texts = ["short"] * 5000 + ["é" * 20_000] * 40
    parts = [texts[part] for part in EndpointSettings(name="m").chunks(texts)]
    assert [text for part in parts for text in part] == texts
    assert all(len(part) < 2048 and len("".join(part).encode()) < 300_000 for part in parts)


@pytest.mark.parametrize(
    ("vector", "message"),
    [
        (np.ones(23), "the vector has dimension 23"),
        (np.full(24, np.nan), "the vector holds NaN"),
        (np.zeros(24), "the vector is all zeros"),
        (None, "it has no vector"),
    ],
)
def test_a_bad_given_vector_is_named_by_row(pool_project, vector, message):
    vectors = [row.astype(float) for row in pool_rows()["vector"]]
    vectors[6] = vector
    pool_project.write("pool.parquet", pd.DataFrame({"vector": vectors}))
    result = pool_project.cli("run")
    assert result.code == 2
    assert f"pool.parquet: row 7: {message}" in result.err


def test_given_pair_vectors_give_the_same_cuts_as_the_model(text_project, model_folder):
    expected, pairs = text_project.calibrate("dedup"), text_project.read("pairs.csv")
    encoder = onnx_encoder(OnnxSettings(name="m"), model_folder)
    vectors = {f"vector_{side}": list(encoder.encode(pairs[f"text_{side}"].tolist()).vectors) for side in "ab"}
    text_project.write("pairs.parquet", pairs[["label"]].assign(**vectors))
    text_project.edit("pairs.csv", "pairs.parquet").edit("[models.minilm]", '[models.minilm]\nbackend = "vectors"')
    assert text_project.calibrate("dedup")["operating_point"] == expected["operating_point"]
