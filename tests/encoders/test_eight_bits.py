"""An 8-bit model is close to its float32 self, and gives a text the same bits in any batch."""

import json
import re
import tomllib

import numpy as np
import pytest

import gatecal
from gatecal.encoders.backends import DEFAULT_MODEL, model_settings
from gatecal.encoders.onnx import eight_bits, fidelity, packing
from gatecal.errors import InputError
from gatecal.project.settings import SecondStageTable
from gatecal.record.probes import distance
from gatecal.store.artifacts import Store
from tests.helpers import PAIR_GATE, example, require_torch

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("encoders")]

TEXTS = ["Where is my parcel?", "ok", "no", "a long text that no small model reads to its end, " * 3, "Who are you?"]
PAIRS = example("pairs").groupby("label").head(20)


@pytest.fixture(scope="module", autouse=True)
def graphs(tmp_path_factory):
    """The folder in which 8-bit graphs are kept."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache := tmp_path_factory.mktemp("cache")))
        yield cache / "gatecal" / "int8"


@pytest.fixture(scope="module")
def tiny():
    require_torch()
    from tests.encoders import tiny_models

    return tiny_models


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    return located(DEFAULT_MODEL, tmp_path_factory.mktemp("default"), "int8")


@pytest.fixture
def pair_project(folder):
    folder.write("pairs.csv", PAIRS)
    return folder.configure(f'[models.m]\nname = "{DEFAULT_MODEL}"\nprecision = "int8"\n{PAIR_GATE}')


def located(name, base, precision):
    return model_settings({"name": str(name), "precision": precision}).locate(base).today(Store(base / "store"))


def one_by_one(encoder, texts):
    return np.concatenate([encoder.encode([text]).vectors for text in texts])


@pytest.mark.parametrize("threads", [1, 2])
def test_a_text_has_the_same_bits_in_any_batch(default, threads):
    texts = [*TEXTS, "", "word " * 600, *example("queries")["text"][:30]]
    encoder = default.settings.load(default, threads)
    alone = one_by_one(encoder, texts)
    np.testing.assert_array_equal(encoder.encode(texts).vectors, alone)
    np.testing.assert_array_equal(encoder.encode(texts[::-3]).vectors, alone[::-3])
    np.testing.assert_array_equal(encoder.encode(texts[:1] * 9).vectors, alone[[0] * 9])


def test_it_is_close_to_float32_under_another_version(default, tmp_path):
    exact = located(DEFAULT_MODEL, tmp_path, "float32")
    texts = list(example("queries")["text"][:30])
    assert 1e-6 < distance(*(model.load().encode(texts).vectors for model in (exact, default))) < 0.01
    assert default.version != exact.version


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")], ids=["lost", "cut"])
def test_a_harmed_graph_is_made_again(default, graphs, harm):
    path = graphs / eight_bits.file_name(default.traits[eight_bits.TRAIT])
    before = path.read_bytes()
    harm(path)
    assert len(default.load().encode(TEXTS).vectors) == len(TEXTS)
    assert path.read_bytes() == before


def test_export_says_that_a_store_must_use_the_same(pair_project):
    pair_project.add("target = { far = 0.3, frr = 0.3 }").calibrate()
    result = pair_project.cli("export", "g", "--to", "qdrant")
    assert result.code == 0, result.err
    assert "must use the same" in " ".join((result.out + result.err).split())


def test_the_command_compares_both_precisions(pair_project):
    pair_project.edit('precision = "int8"\n', "")
    printed = pair_project.cli("compare", "g", "--precisions", "int8").out
    assert re.findall(r"(float32|int8)\W+[1-9]", printed) == ["float32", "int8"]


def test_the_function_compares_both_precisions():
    rows = gatecal.compare(PAIRS, precisions="int8")
    assert rows["precision"].tolist() == ["float32", "int8"]
    assert rows["texts_per_second"].min() > 0
    assert rows["auc"][1] == pytest.approx(rows["auc"][0], abs=0.05)


@pytest.mark.parametrize("backend", ["sentence-transformers", "openai", "function", "vectors"])
def test_another_backend_refuses_a_precision(pair_project, backend):
    result = pair_project.edit(f'"{DEFAULT_MODEL}"', f'"own:model"\nbackend = "{backend}"').cli("run")
    assert result.code != 0
    assert "precision" in result.err


def test_a_cache_uses_eight_bits_by_default(tmp_path):
    assert gatecal.cached(tmp_path / "cache")(lambda text: text.upper())("hello") == "HELLO"
    assert tomllib.loads((tmp_path / "cache" / "gatecal.toml").read_text())["models"]["model"]["precision"] == "int8"


@pytest.mark.parametrize(
    ("family", "config", "exported", "is_fused"),
    [
        ("bert", {}, {}, True),
        ("bert", {}, {"weights_file": "weights.bin"}, True),
        ("bert", {}, {"whole": True}, True),
        ("bert", {"hidden_act": "relu"}, {}, False),
        ("roberta", {}, {}, True),
        ("mpnet", {}, {}, True),
    ],
    ids=str,
)
def test_each_family_gives_nearly_the_librarys_vectors(tiny, tmp_path, family, config, exported, is_fused):
    folder = tiny.export(tiny.deep_embedder(tmp_path / "model", family, **config), **exported)
    encoder = located(folder, tmp_path, "int8").load()
    found = encoder.encode(TEXTS).vectors
    assert 1e-7 < distance(tiny.SentenceTransformer(str(folder), device="cpu").encode(TEXTS), found) < 1e-3
    np.testing.assert_array_equal(found, one_by_one(encoder, TEXTS))
    assert (packing.TOKENS in [one.name for one in encoder.network.session.get_inputs()]) == is_fused


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("int8", 0.01)])
def test_a_cross_encoder_scores_nearly_as_predict_does(tiny, tmp_path, precision, tolerance):
    from sentence_transformers import CrossEncoder

    folder = tiny.exported_cross_encoder(tmp_path / "model")
    pairs = [[one, other] for one in TEXTS for other in TEXTS[:3]]
    expected = CrossEncoder(str(folder)).predict(pairs)
    assert np.ptp(expected) > 5 * tolerance
    model = SecondStageTable(model="model", precision=precision).locate(tmp_path).today(Store(tmp_path / "store"))
    assert (eight_bits.TRAIT in model.traits) == (precision == "int8")
    encoder = model.load()
    texts = list(map(json.dumps, pairs))
    found = encoder.encode(texts).vectors
    assert found[:, 0] == pytest.approx(expected, abs=tolerance)
    np.testing.assert_array_equal(found, one_by_one(encoder, texts))


def test_a_model_too_far_from_float32_is_refused_and_auto_goes_on_without(tiny, tmp_path):
    folder = tiny.export(tiny.deep_embedder(tmp_path / "model", "bert", outlier=1e4))
    for _ in range(2):  # The first try leaves its graph in the cache.
        with pytest.raises(InputError, match="cannot run with precision") as refusal:
            located(folder, tmp_path, "int8")
    assert float(re.search(r"reaches ([\d.]+),", str(refusal.value))[1]) > fidelity.MOST_DISTANCE
    exact, auto = (located(folder, tmp_path, one).load().encode(TEXTS).vectors for one in ("float32", "auto"))
    np.testing.assert_array_equal(auto, exact)


def test_a_cross_encoder_too_far_from_float32_is_refused(tiny, tmp_path):
    tiny.exported_cross_encoder(tmp_path / "model", initializer_range=1.0, num_hidden_layers=4)
    with pytest.raises(InputError, match=r"a score is \d\.\d+ from its float32 one"):
        SecondStageTable(model="model", precision="int8").locate(tmp_path).today(Store(tmp_path / "store"))
