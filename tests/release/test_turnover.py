"""A cache, whose items come and go all the time."""

import shutil
import time

import pandas as pd
import pytest

from gatecal import Gate, Project
from tests import topics
from tests.helpers import Folder
from tests.topics import asked, give_labels, requests, texts

pytestmark = [
    pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning"),
    pytest.mark.xdist_group("turnover"),
]


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    project = topics.with_a_log(Folder(tmp_path_factory.mktemp("cache")), topics.CACHE).publishing_to("out")
    project.write("pool.csv", texts(400, "first").to_frame())
    give_labels(project, 300)
    assert project.calibrate()["verdict"] == "certified"
    project.look()
    return project


@pytest.fixture
def cache(certified, tmp_path):
    return Folder(shutil.copytree(certified.path, tmp_path / "project"))


def fill(project, *parts):
    project.write("pool.csv", pd.concat(parts).to_frame())
    project.look()


@pytest.mark.parametrize("place", [("gatecal.toml", "g"), ("out/g",)])
def test_a_pool_that_is_replaced_whole_keeps_its_record_and_serves_nothing_expired(cache, place):
    gate = Gate.open(cache.path / place[0], *place[1:], encoder=topics.embed)
    record, first = gate.record["id"], len(asked(gate))
    for week in range(4):
        fill(cache, cache.read("pool.csv")["text"][100:], texts(100, f"week {week}"))
        served = asked(gate)
        assert served["nearest"].isin(cache.read("pool.csv")["text"]).all()
        assert gate.stale == []
        assert len(served) > 0.85 * first
        assert served["right"].mean() > 0.95
    status = cache.status()
    assert (status["state"], status["code"], status["labels_needed"]) == ("fresh", 0, 0)
    assert cache.calibrate()["id"] == record
    assert cache.cli("verify", "--deep").code == 0
    assert Project(cache.file).apply("g", requests(50).to_frame())["nearest"].str.contains("week").all()
    assert "while the pool and the traffic stay alike" in " ".join(cache.cli("show", "g").out.split())


@pytest.mark.parametrize("size", [500, 320])
def test_growing_or_shrinking_past_the_factor_takes_a_record_on_that_size(cache, size):
    gate = Gate.open(cache.file, "g")
    fill(cache, texts(size, "resized"))
    assert cache.status()["reasons"] == ["growth"]
    assert asked(gate).empty
    give_labels(cache, 300)
    assert cache.calibrate()["pool_size"] == size
    cache.look()
    assert len(asked(gate)) > 300
    assert cache.status()["state"] == "fresh"


def test_a_service_stops_when_it_cannot_know_what_has_expired(cache, monkeypatch):
    gate = Gate.open(cache.path / "out" / "g", encoder=topics.embed)
    assert len(asked(gate))
    now = time.time()
    with monkeypatch.context() as later:
        later.setattr("time.time", lambda: now + 3600)
        assert asked(gate).empty
    before = set((cache.path / "out" / "g" / "files").iterdir())
    fill(cache, texts(400, "next"))
    for path in set((cache.path / "out" / "g" / "files").iterdir()) - before:
        path.unlink()
    assert asked(gate).empty


def test_a_new_model_is_stale_also_for_a_service_that_keeps_the_old_one(cache):
    gate = Gate.open(cache.path / "out" / "g", encoder=topics.embed)
    cache.edit("topics:embed", "topics:embed_anew")
    fill(cache, texts(400, "next"))
    assert cache.status()["reasons"] == ["model"]
    assert asked(gate).empty


def test_a_logged_request_is_judged_with_the_item_that_it_had_then(cache):
    """Each request joins the pool afterwards, as in a real cache. Matched again, it would find itself."""
    gate, logged = Gate.open(cache.file, "g", log=cache.path / "log"), requests(2500, "logged")
    then = dict(zip(logged, gate.ask_many(logged), strict=True))
    gate.flush()
    (cache.path / "log" / "first.csv").unlink()
    fill(cache, logged[:400])
    project = Project(cache.file)
    audited = project.label("g", audit=True, count=200)
    assert len(audited) == 200
    assert all(then[row.text][::5] == ("accept", row.nearest) for row in audited.itertuples())
    assert cache.status()["checks"]["traffic"]["passed"]
    rows = project.label("g", restart=True)
    assert list(rows["nearest"]) == [then[text].nearest for text in rows["text"]]
    give_labels(cache, 300)
    record = cache.calibrate()
    scores = pd.Series([one.score for one in then.values()])
    assert record["coverage"] == (scores >= record["operating_point"]["t_high"]).mean() > 0.3
    fill(cache, texts(400, "later"))
    assert cache.calibrate()["id"] == record["id"]
    assert cache.cli("verify").code == 0


def test_with_the_stores_own_index_an_expired_row_is_gone_at_once(folder, pgvector):
    from tests.stores import COLUMNS, embedded, inline

    def rows(name, first_id):
        return embedded(
            pd.DataFrame({"id": range(first_id, first_id + 400), "question": texts(400, name)}), topics.embed
        )

    source = f'{inline(pgvector.put(rows("first", 0)).data).as_string()}\n{COLUMNS}\nindex = "store"'
    topics.with_a_log(folder, topics.CACHE.replace('"pool.csv"', source))
    give_labels(folder, 300)
    record = folder.calibrate()["id"]
    folder.look()
    gate = Gate.open(folder.file, "g")
    pgvector.put(rows("next", 1000)).delete(range(400))
    served = asked(gate, requests(200, "fresh"))
    assert len(served) > 60
    assert served["nearest"].str.contains("next").all()
    assert folder.status()["state"] == "fresh"
    assert folder.calibrate()["id"] == record


def test_a_labelled_file_follows_its_pool_too(folder):
    queries = requests(600).to_frame()
    folder.write("queries.csv", queries.assign(label=(queries["text"].map(topics.topic_of) < 100) * 1))
    folder.write("pool.csv", topics.items(400))
    folder.configure(topics.CACHE.replace('traffic = "log"', 'data = "queries.csv"\nstatistic = "support"')).calibrate()
    gate = Gate.open(folder.file, "g")
    folder.write("pool.csv", topics.items(400, "next"))
    folder.look()
    assert folder.status()["state"] == "fresh"
    assert asked(gate)["nearest"].str.contains("next").sum() > 500
