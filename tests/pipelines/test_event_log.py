"""A run's instance keeps its connections, and writes the history that Dagster's own reads."""

import dagster as dg
from gatecal.pipelines.instance import dagster_home, open_instance

from gatecal.store.artifacts import Store


def test_another_process_sees_an_event_at_once_and_no_connection_outlasts_the_instance(tmp_path):
    store = Store(tmp_path / "store")
    home = dagster_home(store)
    with open_instance(store) as instance:
        instance.report_runless_asset_event(dg.AssetMaterialization("rows"))
        assert list(home.rglob("*.db-wal"))
        with dg.DagsterInstance.from_config(str(home)) as plain:
            assert plain.get_asset_keys() == [dg.AssetKey("rows")]
    assert not list(home.rglob("*.db-wal"))


def test_a_storage_that_the_user_has_named_is_used(tmp_path, monkeypatch):
    (tmp_path / "dagster.yaml").write_text(f"storage:\n  sqlite:\n    base_dir: {tmp_path / 'own'}\n")
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    with open_instance(Store(tmp_path / "store")) as instance:
        instance.report_runless_asset_event(dg.AssetMaterialization("rows"))
    with dg.DagsterInstance.from_config(str(tmp_path)) as plain:
        assert plain.get_asset_keys() == [dg.AssetKey("rows")]
    assert not (tmp_path / "history").exists()
