"""A router that nobody looks after, with the real daemon."""

import itertools
import time

import dagster as dg
import pytest
from gatecal.pipelines import runs

from gatecal import Project
from gatecal.store.artifacts import Store
from tests.helpers import ROOT, wait_for
from tests.learning.serving import NO_POOL, intent, opened, serve, wrong_share
from tests.pipelines.test_serve import Service

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning")]


def changed(text):
    return intent(text).replace("answer 1", "new answer 1")


@pytest.mark.xdist_group("serve")
def test_it_starts_with_nothing_and_gets_through_every_change_with_no_human_step(folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    folder.configure(f"[project]\nsensor_interval = 2\n{NO_POOL}feedback_minutes = 0.02\n")
    assert folder.cli("run").code == 0
    gate, service, names, days = opened(folder), Service(folder), map(str, itertools.count()), []

    def live(count, answer=changed, among=range(30), **options):
        days.append(serve(gate, count, next(names), answer, among, **options))
        return days[-1]

    service.start()
    try:
        live(600, intent, range(20))
        wait_for(lambda: gate.record["learning"]["remembered"], "a record with a memory", seconds=300)
        live(800, intent)
        live(1500)
        folder.edit("topics:embed", "topics:embed_anew")
        wait_for(lambda: "embed_anew" in gate.record["space_version"], "the new model", seconds=300)
        live(600, gives_feedback=False)
        wait_for(lambda: "without feedback" in gate.health.summary, "the daemon to see the outage", seconds=60)
        assert not live(50, gives_feedback=False)["served"].any()
        live(2500)
        last = live(1000)
        wait_for(lambda: gate.health == "ok", "the daemon to see the recovery")
        assets = {key.to_user_string() for key in service.instance.get_asset_keys()}
    finally:
        service.kill()
    assert last["served"].mean() > 0.7
    assert wrong_share(last) < 0.05
    assert sum((day["served"] & ~day["right"]).sum() for day in days) < 290 + 0.05 * sum(map(len, days))
    assert {entry["trigger"].partition(":")[0] for entry in folder.history()[1:]} == {"sensor"}
    assert assets >= {"gates/g/feedback", "gates/g/memory", "gates/g/budget"}
    assert Project(folder.file).verify().problems == []
    Project(folder.file).report("g", folder.path / "g.html")
    page = (folder.path / "g.html").read_text()
    assert [name for name in ("What it served", "Its errors", "Its budget", "Day by day") if name not in page] == []


def test_dagsters_old_runs_are_deleted_and_those_of_the_user_stay(folder, monkeypatch):
    @dg.job
    def nothing():
        pass

    store = Store(folder.store)
    (home := folder.store / "dagster").mkdir(parents=True)
    with dg.DagsterInstance.from_config(str(home)) as instance:
        tags = [{}, *[runs.project_tags(store.place)] * 3]
        ids = [nothing.execute_in_process(instance=instance, tags=one).run_id for one in tags]
        monkeypatch.setattr(runs, "_RUNS_KEPT", 1)
        runs.prune_history(instance, store)
        assert len(instance.get_run_ids()) == 4
        now = time.time()
        monkeypatch.setattr(time, "time", lambda: now + 31 * 24 * 3600)
        runs.prune_history(instance, store)
        assert set(instance.get_run_ids()) == {ids[0], ids[3]}
    assert list(home.rglob(f"{ids[1]}*")) == []
