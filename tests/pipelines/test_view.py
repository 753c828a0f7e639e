"""What Dagster shows of a gate: its sources, the reason for its record, and checks that agree with the verdict."""

import hashlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import dagster as dg
import pandas as pd
import pytest
from gatecal.assets.metadata import in_full
from gatecal.pipelines.instance import open_instance

from gatecal import Project
from gatecal.sources.stores.qdrant import Qdrant
from gatecal.sources.stores.sql import Sql
from tests import stores, topics
from tests.helpers import LETTERS_MODEL, example, pool_rows, query_rows
from tests.pipelines.test_sensors import Daemon, by_hand, on_show, reasons_of

pytestmark = pytest.mark.slow

EVERY_OTHER_KIND = f"""{LETTERS_MODEL}
[pools.items]
data = {{ source = "sql", url = "sqlite:///rows.db", table = "faq" }}
{stores.COLUMNS}
[gates.context]
kind = "context"
pool = "items"
traffic = "log"
[gates.learning]
kind = "pool"
pool = "items"
labels_from = "fallback"
traffic = "decisions"
target.error = 0.05
[gates.table]
kind = "table"
rows = {{ source = "sql", url = "sqlite:///rows.db", table = "people" }}
against = "others.csv"
"""


@pytest.fixture
def watching(monkeypatch):
    monkeypatch.setattr("gatecal.pipelines.jobs._LONGEST_QUIET", 0.01)
    with dg.DagsterInstance.ephemeral() as instance:
        yield lambda project: Daemon(project, instance, monkeypatch)


def shown(daemon, key):
    event = daemon.instance.get_latest_materialization_event(dg.AssetKey.from_user_string(key))
    return event.asset_materialization.metadata


def sources(daemon, key):
    return {row.data["read as"]: row.data for row in shown(daemon, key)["sources"].records}


def text_of(entry):
    return " ".join(entry.value.split())


def failing(daemon, asset):
    return {name: one for name, one in daemon.checks(asset).items() if not one.passed}


def test_a_router_from_a_log_through_labels_a_new_prefix_and_an_audit(folder, watching):
    folder.write("pool.csv", topics.items(400))
    topics.with_a_log(folder, topics.ROUTER, rows=1200)
    daemon, log = watching(folder), folder.path / "log" / "first.csv"
    drawn_from = log.read_bytes()
    first = topics.give_labels(folder, 20)
    folder.calibrate()
    with log.open("a") as appended:
        appended.write("topic 001 later\n")
    more = topics.give_labels(folder, 240)
    assert daemon.execute(daemon.settle()[0]).success
    served = folder.cli("show", "g", "--json").json

    facts = shown(daemon, "gates/g/record")
    assert list(facts)[:2] == ["made_because", "promise"]
    counts = text_of(facts["made_because"])
    new = int(facts["labels"].value.split()[0]) - first
    assert 200 < new <= more
    assert counts == f"the labels changed: {new} new, and 0 of {first} corrected or withdrawn"
    checksum = hashlib.sha256(drawn_from).hexdigest()
    for asset in ("queue", "record"):
        found = sources(daemon, f"gates/g/{asset}")["log"]
        assert (found["name"], found["bytes"]) == ("log/first.csv", len(drawn_from))
        assert found["checksum"] == f"sha256:{checksum}"
    assert set(sources(daemon, "gates/g/record")) == {"log", "pool"}
    tree = folder.cli("lineage", "g").out
    assert f"log/first.csv, {len(drawn_from):,} bytes, sha256 {checksum[:12]}" in tree
    assert ".parquet" not in tree + json.dumps(served["positive_set"]) + folder.cli("show", "g").out

    audit = daemon.checks("drift")["audit"]
    assert (audit.passed, audit.severity.value) == (False, "WARN")
    assert audit.metadata["finding"].value.startswith("Not measured")
    topics.requests(300, "later").to_csv(folder.path / "log" / "later.csv", index=False)
    assert topics.give_labels(folder, 40, audit=True, judge=lambda rows: [True] * len(rows))
    assert by_hand(daemon, "drift").success
    assert daemon.checks("drift")["audit"].passed

    folder.edit('topics:embed"', 'topics:embed"\nquery_prefix = "topic 150 "')
    result = daemon.execute(daemon.settle()[0])
    assert result.success
    assert folder.status()["state"] == "holding"
    facts = shown(daemon, "gates/g/record")
    assert facts["record"].value == served["id"] != facts["not_promoted"].value
    assert facts["candidate_findings"]
    assert failing(daemon, "record") == {}
    checks = [*daemon.checks("record").values(), *daemon.checks("drift").values()]
    assert {one.metadata["about"].value for one in checks} == {f"record {served['id']}, the current one"}
    binding = daemon.checks("drift")["binding"]
    assert binding.severity.value == "WARN"
    assert """: the model's query_prefix changed from "" to "topic 150 ".""" in binding.metadata["finding"].value
    assert (folder.cli("prune").code, folder.cli("verify").code) == (0, 0)


def test_the_reason_names_the_setting_and_counts_the_labels(text_project):
    text_project.calibrate("dedup")
    pairs = text_project.read("pairs.csv")
    edited = pairs[2:].assign(label=pairs["label"].mask(pairs.index == 5, 1 - pairs["label"]))
    text_project.write("pairs.csv", pd.concat([edited, example("pairs")[100:110]]))
    text_project.edit("[models.minilm]", "[models.minilm]\nmax_tokens = 64").edit("far = 0.05", "far = 0.1")
    assert text_project.status("dedup")["checks"]["binding"]["message"].split("; ") == [
        "model: the model's max_tokens changed from unset to 64",
        "labels: the labelled rows changed: 11 new or edited, and 3 of 100 edited or removed",
        "settings: target.far changed from 0.05 to 0.1",
    ]


@pytest.mark.parametrize("kind", ["pair", "context", "table"])
def test_the_checks_are_about_the_served_record_while_another_waits(folder, watching, kind):
    name = {"pair": "pairs", "context": "questions", "table": "customers"}[kind]
    keys = {"pair": "data", "context": 'pool = "p"\ndata', "table": "rows"}[kind]
    folder.write("passages.csv", example("passages"))
    folder.write("rows.csv", example(name)[:150])
    pool = '[pools.p]\ndata = "passages.csv"\n' * (kind == "context")
    folder.configure(f'{LETTERS_MODEL}{pool}[gates.g]\nkind = "{kind}"\n{keys} = "rows.csv"\n')
    served = folder.calibrate()["id"]
    folder.add('promotion = "manual"').write("rows.csv", example(name)[:120])
    daemon = watching(folder)
    assert by_hand(daemon, "record").success
    assert on_show(daemon, "record")["not_promoted"] != served
    checks = [*daemon.checks("record").values(), *daemon.checks("drift").values()]
    assert {one.metadata["about"].value for one in checks} == {f"record {served}, the current one"}
    assert " 30 " in daemon.checks("drift")["binding"].metadata["finding"].value


def test_a_sentence_is_short_lines_of_code_whatever_it_quotes():
    lines = in_full("![](x)\n\n# Heading\r" + "word " * 40).value.splitlines()
    assert {line[:4] for line in lines} == {"    "}
    assert max(map(len, lines)) < 55


def test_a_refused_record_is_told_from_the_served_one(pool_project, watching):
    served, daemon = pool_project.calibrate()["id"], watching(pool_project)
    pool_project.write("queries.parquet", query_rows().assign(label=lambda rows: 1 - rows["label"], answer=""))
    assert not by_hand(daemon, "record").success
    (subject,) = {one.metadata["about"].value for one in daemon.checks("record").values()}
    assert subject.endswith("which was not promoted")
    assert served not in subject


def test_a_database_is_named_and_fails_a_check_for_as_long_as_it_is_gone(folder, watching):
    stores.Sqlite(folder.path).put(stores.faq())
    with closing(sqlite3.connect(database := folder.path / "rows.db")) as connection:
        example("customers")[:40].to_sql("people", connection, index=False)
    folder.write("others.csv", example("customers")[30:60])
    (folder.path / "log").mkdir()
    example("queries")[["text"]].to_csv(folder.path / "log" / "asked.csv", index=False)
    daemon = watching(folder.configure(EVERY_OTHER_KIND))
    assert daemon.execute(dg.RunRequest()).success

    found = {gate: sources(daemon, f"gates/{gate}/record") for gate in ("context", "learning", "table")}
    assert {gate: {role: row["name"] for role, row in rows.items()} for gate, rows in found.items()} == {
        "context": {"log": "log/asked.csv", "pool": "table faq in sqlite:///rows.db"},
        "learning": {"log": "decisions", "pool": "table faq in sqlite:///rows.db"},
        "table": {"rows": "table people in sqlite:///rows.db", "against": "others.csv"},
    }
    assert sources(daemon, "gates/table/rows") == found["table"]
    pool, key = found["context"]["pool"], Project(folder.file).show("context")["inputs"]["pool"]
    assert (pool["rows"], pool["checksum"]) == (180, f"rows_digest:{key}")
    assert f"table faq in sqlite:///rows.db, 180 rows, rows_digest {key[:12]}" in folder.cli("lineage", "context").out
    assert "── rows " in folder.cli("lineage", "table").out

    def view():
        checks = [daemon.checks(asset)["readable"].passed for asset in ("snapshot", "rows")]
        for gate in found:
            key = dg.AssetCheckKey(dg.AssetKey(["gates", gate, "drift"]), "binding")
            checks.append(daemon.instance.get_latest_asset_check_evaluation_record(key).evaluation.passed)
            assert text_of(shown(daemon, f"gates/{gate}/drift")["summary"]) == folder.status(gate)["summary"]
        return checks

    assert (daemon.settle(), view()) == ([], [True] * 5)
    away = database.rename(folder.path / "away.db")
    assert (daemon.settle(), view()) == ([], [False] * 5)
    gone = daemon.checks("snapshot")["readable"]
    assert (gone.severity.value, gone.metadata["finding"].value[:9]) == ("ERROR", "table faq")
    events = len(daemon.instance.all_logs(""))
    assert events
    assert (daemon.tick(), len(daemon.instance.all_logs(""))) == ([], events)
    away.rename(database)
    (request,) = daemon.settle()
    assert "beyond the fields" in request.tags["gatecal/details"]  # SQLite's file has been touched
    assert view() == [True] * 5


def test_a_pool_that_is_too_large_for_a_tick_recovers_too(folder, watching, monkeypatch):
    store = stores.Sqlite(folder.path)
    store.put(stores.faq())
    stores.project_on(folder, store.data).calibrate()
    daemon = watching(folder)
    monkeypatch.setattr("gatecal.stages.snapshots.MOST_ROWS_FOR_A_TICK", 100)
    store.execute("ALTER TABLE faq RENAME TO away")
    assert daemon.settle_with_looks() == []
    assert not daemon.checks("snapshot", "readable")["readable"].passed
    store.execute("ALTER TABLE away RENAME TO faq")
    for request in daemon.settle_with_looks():
        assert reasons_of([request]) == ["verdict"]
        assert daemon.execute(request).success
    assert daemon.checks("snapshot", "readable")["readable"].passed
    assert daemon.checks("drift", "binding")["binding"].passed
    assert on_show(daemon, "drift")["health"] == folder.status()["health"]


@pytest.mark.parametrize(
    ("source", "address"),
    [
        (Sql(url="postgresql://ann:s3cret@db/shop", table="faq"), "postgresql://ann:***@db/shop"),
        (Sql(url="mysql://db/shop?password=s3cret", query="SELECT 1"), "mysql://db/shop?password=***"),
        (Sql(url="${DATABASE_URL}", table="faq"), "${DATABASE_URL}"),
        (Qdrant(url="http://127.0.0.1:6333", collection="faq", api_key="s3cret"), "http://127.0.0.1:6333"),
    ],
)
def test_a_database_is_named_without_its_password(source, address, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgresql://ann:s3cret@db/shop")
    assert source.describe() == {"database": address}


def test_a_rollback_is_one_event_although_a_sensor_sees_it_too(pool_project, monkeypatch):
    first = pool_project.calibrate()["id"]
    pool_project.write("pool.parquet", pool_rows(seed=5))
    pool_project.calibrate()
    with pool_project.workspace() as workspace, open_instance(workspace.store, keeps_connections=False) as instance:
        daemon, report = Daemon(pool_project, instance, monkeypatch), dg.DagsterInstance.report_runless_asset_event
        daemon.tick()
        ticks = []

        def with_a_tick_first(self, event):
            """The command has found that Dagster lacks the rollback, and has not written it yet."""
            if not ticks:
                ticks.append(thread.submit(daemon.tick))
                wait(ticks, timeout=1.5)
            report(self, event)

        monkeypatch.setattr(dg.DagsterInstance, "report_runless_asset_event", with_a_tick_first)
        with ThreadPoolExecutor(1) as thread:
            assert pool_project.cli("promote", "g", first).code == 0
            assert ticks[0].result() == []
        for name in ("record", "drift"):
            assert len(instance.fetch_materializations(dg.AssetKey(["gates", "g", name]), 9).records) == 1
