"""The sensors' decisions, tick by tick, on a clock that the test moves."""

import hashlib
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import dagster as dg
import pandas as pd
import pytest
from gatecal.assets.history import latest_versions
from gatecal.pipelines import build_definitions

from gatecal import Gate, Project
from tests.helpers import LETTERS_MODEL, SCORES_GATE, example, letters, pool_rows, query_rows, score_rows, wait_for

pytestmark = pytest.mark.slow


class Daemon:
    def __init__(self, project, instance, monkeypatch):
        self.definitions, self.instance = build_definitions(project.file), instance
        self.project, self.cursors, self.ahead, clock = project, {}, 0, time.time
        monkeypatch.setattr("gatecal.pipelines.watch.time.time", lambda: clock() + self.ahead)

    def tick(self, after=30):
        self.ahead += after
        requests, self.skips = [], ""
        for sensor in self.definitions.sensors:
            context = dg.build_sensor_context(
                self.instance, self.cursors.get(sensor.name), definitions=self.definitions
            )
            result = sensor.evaluate_tick(context)
            self.cursors[sensor.name] = result.cursor
            requests, self.skips = requests + result.run_requests, self.skips + (result.skip_message or "")
        return requests

    def settle(self):
        first = self.tick()
        # Nothing here launches a request, and one that has no run after 30 seconds is made again.
        return first + self.tick(after=1 if first else 30)

    def settle_with_looks(self):
        while reasons_of(requests := self.settle()) == ["look"]:
            assert self.execute(requests[0]).success
        return requests

    def checks(self, asset, only=None):
        """The result that is on show for each of the asset's checks."""
        keys = (key for one in self.definitions.assets for key in one.check_keys if key.asset_key.path[-1] == asset)
        keys = (key for key in keys if only in (None, key.name))
        return {key.name: self.instance.get_latest_asset_check_evaluation_record(key).evaluation for key in keys}

    def execute(self, request):
        job = build_definitions(self.project.file).resolve_job_def(request.job_name or "recalibrate_gates")
        return job.execute_in_process(
            instance=self.instance, asset_selection=request.asset_selection, tags=request.tags, raise_on_error=False
        )


@pytest.fixture
def daemon(pool_project, monkeypatch):
    pool_project.calibrate()
    monkeypatch.setattr("gatecal.pipelines.jobs._LONGEST_QUIET", 0.01)
    with dg.DagsterInstance.ephemeral() as instance:
        yield Daemon(pool_project, instance, monkeypatch)


@pytest.mark.filterwarnings("error::dagster.BetaWarning")
def test_the_definitions_load_without_a_warning(pool_project):
    assert build_definitions(pool_project.file).get_repository_def().has_job("look_at_gates")


def test_three_sensors_run_by_default_and_say_what_they_looked_at(daemon):
    assert [sensor.default_status.value for sensor in daemon.definitions.sensors] == ["RUNNING"] * 3
    assert daemon.settle() == []
    assert "clusters@1" in daemon.skips
    assert "pool size 400" in daemon.skips


def test_a_change_that_all_three_notice_gives_one_run(daemon, pool_project):
    pool_project.edit('revision = "1"', 'revision = "2"').write("pool.parquet", pool_rows(600, seed=5))
    (request,) = daemon.settle()
    assert (request.tags["gatecal/gate"], request.tags["gatecal/reasons"]) == ("g", "model,corpus,growth")
    assert daemon.execute(request).success
    assert daemon.settle() == []


def test_a_file_that_keeps_changing_is_left_alone(daemon, pool_project):
    for size in (500, 600, 700):
        pool_project.write("pool.parquet", pool_rows(size))
        assert daemon.tick() == []
        assert "stopped changing" in daemon.skips
    assert len(daemon.tick()) == 1


def test_a_quiet_tick_reads_no_file(daemon, monkeypatch):
    daemon.settle()
    monkeypatch.setattr("gatecal.sources.read.read_table", lambda *_: pytest.fail("a table was read"))
    monkeypatch.setattr("gatecal.stages.snapshots.LiveTable._at_one_moment", lambda *_: pytest.fail("a file was read"))
    monkeypatch.setattr("gatecal.stages.snapshots.load_rows", lambda *_: pytest.fail("a snapshot was read"))
    assert daemon.tick() == []
    assert "fresh" in daemon.skips


def test_failures_back_off_end_and_show_in_status(daemon, pool_project):
    pool_project.write("queries.parquet", query_rows().assign(label=1))
    gaps = []
    for tick in range(25):
        for request in daemon.tick():
            assert not daemon.execute(request).success
            gaps.append(tick)
    assert len(gaps) == 4
    assert gaps[3] - gaps[2] > gaps[1] - gaps[0] > 1
    assert "gave up" in daemon.skips
    assert "no negative rows" in pool_project.status()["notes"][0]
    pool_project.write("queries.parquet", query_rows(seed=3))
    (request,) = daemon.settle()
    assert daemon.execute(request).success
    assert pool_project.status()["notes"] == []


@pytest.mark.parametrize(
    "setting", ['promotion = "manual"', 'statistic = "ratio"\ntarget = { far = 0.001 }\nrequire_certified = true']
)
def test_a_candidate_or_a_refusal_is_not_run_again(daemon, pool_project, setting):
    pool_project.add(setting).write("queries.parquet", query_rows(seed=3))
    daemon.definitions = build_definitions(pool_project.file)  # `ratio` adds an asset
    (request,) = daemon.settle()
    daemon.execute(request)
    assert pool_project.status()["state"] == "stale"
    assert [request for _ in range(6) for request in daemon.tick()] == []


def test_no_sensor_undoes_a_rollback(daemon, pool_project):
    first = pool_project.status()["record"]
    pool_project.write("pool.parquet", pool_rows(seed=5))
    pool_project.calibrate()
    pool_project.cli("promote", "g", first)
    assert daemon.settle() == []
    assert "by hand" in daemon.skips
    (event,) = daemon.instance.fetch_materializations(dg.AssetKey(["gates", "g", "record"]), 9).records
    assert event.asset_materialization.tags["dagster/data_version"] == first


@pytest.mark.parametrize(
    ("setting", "rows"),
    [
        ("", query_rows().assign(label=1)),
        ("", query_rows().assign(label=lambda rows: 1 - rows["label"], answer="")),
        ("require.max_auc_drop = 0.01", query_rows().assign(label=lambda rows: rows["label"].mask(rows.index < 60, 1))),
    ],
    ids=["failed", "refused", "held back"],
)
def test_restoring_a_file_after_a_failed_run_gives_one_good_run(daemon, pool_project, setting, rows):
    pool_project.add(setting).write("queries.parquet", rows)
    daemon.definitions = build_definitions(pool_project.file)
    assert not daemon.execute(daemon.settle()[0]).success
    assert pool_project.status()["notes"]
    pool_project.write("queries.parquet", query_rows())
    assert (pool_project.status()["state"], pool_project.status()["notes"]) == ("fresh", [])
    (request,) = daemon.settle()
    assert request.tags["gatecal/reasons"] == "recovery"
    assert daemon.execute(request).success
    assert daemon.settle() == []
    assert len(pool_project.history()) == 1


def test_a_broken_project_file_is_reported(daemon, pool_project):
    pool_project.add("statistc = 1")
    assert daemon.tick() == []
    assert "Did you mean 'statistic'" in daemon.skips


def test_the_schedules(daemon, pool_project):
    def requests(name):
        repository = daemon.definitions.get_repository_def()
        context = dg.build_schedule_context(daemon.instance, datetime.now(UTC), repository_def=repository)
        return repository.get_schedule_def(name).evaluate_tick(context).run_requests

    (request,) = requests("recalibrate_all")
    assert daemon.execute(request).success
    assert requests("check_drift") == []
    pool_project.write("pool.parquet", pd.concat([pool_rows(), pool_rows(10, seed=5)]))
    (request,) = requests("check_drift")
    assert daemon.execute(request).success
    assert len(pool_project.history()) == 1
    assert daemon.execute(requests("recalibrate_all")[0]).success
    assert pool_project.history()[-1]["trigger"] == "schedule"


def test_dead_runs_are_failed_but_not_one_that_is_starting_nor_those_of_another_project(daemon, pool_project):
    job, status = daemon.definitions.resolve_job_def("recalibrate_gates"), dg.DagsterRunStatus
    runs = [
        daemon.instance.create_run_for_job(job, status=state, tags=tags).run_id
        for state, tags in (
            (status.STARTED, job.run_tags),
            (status.STARTING, job.run_tags),
            (status.STARTED, {"gatecal/store": "elsewhere"}),
        )
    ]
    daemon.tick(after=600)
    assert [daemon.instance.get_run_by_id(run).is_failure for run in runs] == [True, False, False]


def test_new_labels_from_a_queue_start_one_run(folder, monkeypatch):
    folder.write("log.csv", score_rows(1500, shift=4).rename(columns={"label": "truth"}))
    project = Project(folder.configure('[gates.g]\nkind = "scores"\ntraffic = "log.csv"\ntarget.error = 0.05').file)
    with dg.DagsterInstance.ephemeral() as instance:
        daemon = Daemon(folder, instance, monkeypatch)
        (first,) = daemon.settle()
        assert daemon.execute(first).success
        assert daemon.settle() == []
        for _ in range(3):
            rows = project.label("g")
            project.label("g", take=rows.assign(label=rows["truth"]))
        (request,) = daemon.settle()
        assert request.tags["gatecal/reasons"] == "labels"
        assert daemon.execute(request).success
        assert project.show("g")["verdict"] == "certified"
        assert daemon.settle() == []


def test_a_failed_promise_starts_one_recalibration(daemon, pool_project):
    lures = query_rows().query("label == 0")[:20].assign(vector=lambda rows: rows["vector"] + 0.01, answer="new")
    pool_project.write("pool.parquet", pd.concat([pool_rows(), lures.drop(columns="label")]))
    assert not pool_project.status()["checks"]["promise"]["passed"]
    (request,) = daemon.settle()
    assert request.tags["gatecal/reasons"] == "promise"
    assert daemon.execute(request).success
    assert pool_project.status()["code"] == 0
    assert daemon.settle() == []


def test_a_withdrawn_answer_starts_a_run_whatever_churn_says(daemon, pool_project):
    pool_project.edit('data = "pool', 'churn = 0.2\ndata = "pool')
    pool_project.write("pool.parquet", pool_rows().query("answer != 'topic 3'"))
    (request,) = daemon.settle()
    assert request.tags["gatecal/reasons"] == "withdrawn"
    assert daemon.execute(request).success
    assert daemon.settle() == []


@pytest.mark.parametrize("can_hold", [False, True])
def test_a_record_waits_only_for_as_long_as_the_current_one_is_served(daemon, pool_project, can_hold):
    if not can_hold:
        pool_project.edit('data = "pool.parquet"', 'data = "pool.parquet"\nturnover = true').calibrate()
    promotions = len(pool_project.history())
    pool_project.write("pool.parquet", pd.concat([pool_rows(), pool_rows(90, seed=7)]))
    pool_project.write("queries.parquet", query_rows(40))
    (request,) = daemon.settle_with_looks()
    assert daemon.execute(request).success
    assert len(pool_project.history()) == promotions
    assert daemon.settle_with_looks() == []
    pool_project.write("pool.parquet", pd.concat([pool_rows(), pool_rows(90, seed=7), pool_rows(15, seed=8)]))
    if can_hold:
        assert reasons_of(daemon.settle_with_looks()) == ["verdict"]
        assert pool_project.status()["state"] == "holding"
    else:
        (request,) = daemon.settle_with_looks()
        assert daemon.execute(request).success
        assert len(pool_project.history()) == promotions + 1


def test_a_table_that_grows_gets_one_run(daemon, pool_project):
    pool_project.configure('[gates.g]\nkind = "table"\nrows = "rows.csv"').write("rows.csv", example("customers")[:80])
    daemon.definitions = build_definitions(pool_project.file)
    assert daemon.execute(daemon.settle()[0]).success
    assert daemon.settle() == []
    pool_project.write("rows.csv", example("customers")[:90])
    (request,) = daemon.settle()
    assert daemon.execute(request).success
    assert daemon.settle() == []
    assert Project(pool_project.file).show("g")["table"]["rows"] == 90


def by_hand(daemon, name):
    return daemon.execute(dg.RunRequest(asset_selection=[dg.AssetKey(["gates", "g", name])]))


@pytest.mark.parametrize("name", ["labels", "record"])
def test_a_missing_file_fails_one_check_with_its_cause(daemon, pool_project, name):
    (pool_project.path / "queries.parquet").unlink()
    checks = by_hand(daemon, name).get_asset_check_evaluations()
    (error,) = (check for check in checks if check.severity == dg.AssetCheckSeverity.ERROR)
    assert not error.passed
    assert "queries.parquet" in error.metadata["finding"].value


@pytest.mark.parametrize("is_unattended", [True, False])
def test_an_asset_that_failed_by_hand_recovers_once_its_file_is_mended(daemon, pool_project, is_unattended):
    assert by_hand(daemon, "record").success
    pool_project.write("queries.parquet", query_rows().rename(columns={"label": "lable"}))
    assert not by_hand(daemon, "labels").success
    pool_project.write("queries.parquet", query_rows())
    result = daemon.execute(daemon.settle()[0]) if is_unattended else by_hand(daemon, "record")
    checks = [check for check in result.get_asset_check_evaluations() if check.asset_key.path[-1] == "labels"]
    assert checks
    assert all(check.passed for check in checks)
    assert daemon.settle() == []


def test_a_rollback_without_the_labels_file_holds_when_that_is_back(daemon, pool_project):
    first = pool_project.status()["record"]
    file = pool_project.write("queries.parquet", query_rows(seed=7))
    assert daemon.execute(daemon.settle()[0]).success
    (event,) = daemon.instance.fetch_materializations(dg.AssetKey(["gates", "g", "record"]), 1).records
    facts = {name: entry.value for name, entry in event.asset_materialization.metadata.items()}
    assert facts["replaced"] == first
    assert "label" in facts["made_because"]
    away = file.rename(file.with_name("away"))
    assert not daemon.execute(daemon.settle()[0]).success
    assert pool_project.cli("promote", "g", first).code == 0
    away.rename(file)
    for request in daemon.settle():
        daemon.execute(request)
    assert pool_project.status()["record"] == first
    assert "gatecal run" not in pool_project.cli("status").out


def test_after_a_rollback_the_checks_describe_the_served_record(daemon, pool_project):
    first = pool_project.status()["record"]
    pool_project.write("pool.parquet", pool_rows(seed=5))
    assert daemon.execute(daemon.settle()[0]).success
    pool_project.cli("promote", "g", first)
    daemon.tick()
    checks = {(asset, name): one for asset in ("record", "drift") for name, one in daemon.checks(asset).items()}
    assert {one.metadata["about"].value for one in checks.values()} == {f"record {first}, the current one"}
    assert not checks["drift", "binding"].passed
    assert f"{first} holds on its own pool" in checks["drift", "binding"].metadata["finding"].value
    assert all(check.passed for (asset, _), check in checks.items() if asset == "record")


def on_show(daemon, name):
    (event,) = daemon.instance.fetch_materializations(dg.AssetKey(["gates", "g", name]), 1).records
    return {key: entry.value for key, entry in event.asset_materialization.metadata.items()}


def test_dagster_shows_the_verdict_of_status_through_a_hold_that_is_undone(daemon, pool_project):
    for pool, queries, state in ((pool_rows(seed=5), query_rows(30), "holding"), (pool_rows(), query_rows(), "fresh")):
        pool_project.write("pool.parquet", pool)
        pool_project.write("queries.parquet", queries)
        (request,) = daemon.settle()
        assert daemon.execute(request).success
        status, shown = pool_project.status(), on_show(daemon, "drift")
        assert (shown["state"], shown["health"], shown["record"]) == (state, status["health"], status["record"])
        assert daemon.settle() == []


def test_a_verdict_that_changes_with_no_run_due_is_shown_all_the_same(daemon, pool_project):
    pool_project.add('promotion = "manual"').write("queries.parquet", query_rows(seed=3))
    assert daemon.execute(daemon.settle()[0]).success
    assert on_show(daemon, "drift")["health"] == "attention"
    pool_project.write("queries.parquet", query_rows())
    (request,) = daemon.settle()
    assert reasons_of([request]) == ["verdict"]
    assert daemon.execute(request).success
    assert (on_show(daemon, "drift")["health"], daemon.settle()) == ("ok", [])


def test_after_a_rollback_the_drift_and_the_merged_asset_name_the_served_record(daemon, pool_project):
    pool_project.configure('[gates.g]\nkind = "table"\nrows = "rows.csv"')
    daemon.definitions = build_definitions(pool_project.file)
    for size in (80, 90):
        pool_project.write("rows.csv", example("customers")[:size])
        assert daemon.execute(daemon.settle()[0]).success
    earlier = pool_project.history()[-2]["record"]
    pool_project.cli("promote", "g", earlier)
    daemon.tick()
    assert [on_show(daemon, name)["record"] for name in ("record", "drift", "merged")] == [earlier] * 3


def test_damaged_facts_start_a_run_that_mends_them(daemon, pool_project):
    (pool_project.store / "gates/g/facts.json").write_text("")
    (request,) = daemon.settle()
    assert reasons_of([request]) == ["damaged"]
    assert daemon.execute(request).success
    assert (pool_project.status()["health"], daemon.settle()) == ("ok", [])


def test_an_auditor_sees_facts_and_no_hashes_in_the_tags(daemon, pool_project):
    file = pool_project.write("queries.parquet", query_rows(seed=7))
    result = daemon.execute(daemon.settle()[0])
    (facts,) = (event.metadata for event in result.asset_materializations_for_node("gates__g__record"))
    assert facts["model"].value.startswith("clusters@1")
    assert "At 95% confidence".lower() in " ".join(facts["promise"].value.lower().split())
    assert facts["sources"].records[0].data == {
        "read as": "labels",
        "name": "queries.parquet",
        "rows": 600,
        "bytes": file.stat().st_size,
        "checksum": f"sha256:{hashlib.sha256(file.read_bytes()).hexdigest()}",
    }
    assert not [tag for tag in result.dagster_run.tags.values() if re.search("[0-9a-f]{12}", tag)]


def reasons_of(requests):
    return [request.tags["gatecal/reasons"] for request in requests]


def test_a_tick_leaves_a_large_pool_to_a_run_that_looks(daemon, pool_project, monkeypatch):
    monkeypatch.setattr("gatecal.stages.snapshots.MOST_ROWS_FOR_A_TICK", 100)
    pool_project.write("pool.parquet", pd.concat([pool_rows(), pool_rows(10, seed=7)]))
    (look,) = daemon.settle()
    assert reasons_of([look]) == ["look"]
    assert daemon.execute(look).success
    assert daemon.settle() == []
    assert "pool size 410" in daemon.skips
    assert len(pool_project.history()) == 1
    pool_project.write("pool.parquet", pd.concat([pool_rows(), pool_rows(200, seed=7)]))
    assert daemon.execute(daemon.settle()[0]).success
    pool_project.write("pool.parquet", pd.concat([pool_rows(), pool_rows(201, seed=7)]))  # it never rests for long
    (request,) = daemon.settle()
    assert "growth" in reasons_of([request])[0]
    assert daemon.execute(request).success
    assert daemon.settle() == []
    assert pool_project.status()["state"] == "fresh"


def test_one_look_is_enough_where_the_tick_shares_no_memory_with_it(daemon, pool_project, monkeypatch):
    monkeypatch.setattr("gatecal.stages.snapshots.MOST_ROWS_FOR_A_TICK", 100)
    monkeypatch.setattr("gatecal.store.memos.Memos.recall", lambda *_: None)
    assert daemon.execute(daemon.settle()[0]).success
    before = Gate.open(pool_project.file, "g").looked_at
    assert [request for _ in range(6) for request in daemon.tick()] == []
    assert "fresh" in daemon.skips
    assert Gate.open(pool_project.file, "g").looked_at > before  # services hear that the sensors live


def test_a_tick_embeds_and_publishes_nothing(daemon, pool_project, monkeypatch):
    pool_project.write("faq.csv", example("faq")[:160]), pool_project.write("queries.csv", example("queries")[-330:])
    gate = (
        '[pools.faq]\ndata = "faq.csv"\nturnover = true\n[gates.g]\nkind = "pool"\npool = "faq"\ndata = "queries.csv"'
    )
    pool_project.configure(LETTERS_MODEL + gate).publishing_to("out").calibrate()
    daemon.definitions = build_definitions(pool_project.file)
    for size in (160, 170):
        pool_project.write("faq.csv", example("faq")[:size])
        before = set(pool_project.path.glob("out/g/files/*")) | set(pool_project.store.glob("cache/vectors/*/*"))
        (look,) = daemon.settle()
        after = set(pool_project.path.glob("out/g/files/*")) | set(pool_project.store.glob("cache/vectors/*/*"))
        assert after == before
        assert daemon.execute(look).success
        assert daemon.settle() == []
    newest = example("faq")["text"][169]
    assert Gate.open(pool_project.path / "out/g", encoder=letters).ask(newest).nearest == newest


def test_no_more_runs_are_launched_or_work_at_once_than_the_project_allows(daemon, pool_project):
    pool_project.write("scores.csv", score_rows())
    gates = "".join(SCORES_GATE.replace("gates.g", f"gates.{name}") for name in "abc")
    daemon.definitions = build_definitions(pool_project.configure(f"[project]\nmax_runs = 1\n{gates}").file)
    (request,) = daemon.settle()
    with pool_project.workspace() as workspace, ThreadPoolExecutor(1) as thread:
        with workspace.store.claim("turn-0"):
            run = thread.submit(daemon.execute, request)
            wait_for(lambda: workspace.store.claimed("run-*"), "the run to start")
            time.sleep(1.5)
            assert not workspace.store.gate("a").ids()
        assert run.result().success


def test_the_merged_assets_follow_a_column_that_is_no_field(daemon, pool_project):
    pool_project.configure('[gates.g]\nkind = "table"\nrows = "rows.csv"\nfields = ["first_name", "surname"]')
    daemon.definitions = build_definitions(pool_project.file)
    key = dg.AssetKey(["gates", "g", "merged_rows"])
    versions = set()
    for city in ("Oslo", "Rome"):
        pool_project.write("rows.csv", example("customers")[:40].assign(city=city))
        (request,) = daemon.settle()
        assert daemon.execute(request).success
        versions.add(latest_versions(daemon.instance, [key])[key])
    assert len(versions) == 2
    assert daemon.settle() == []
