"""A table gate, from its first label through a month of changes."""

import io
import re
import shutil

import dagster as dg
import numpy as np
import pandas as pd
import pytest
from gatecal.pipelines import build_definitions

import gatecal
from benchmarks import people, tables
from benchmarks.datasets import Table
from gatecal import Gate, GatecalError, Project
from gatecal.errors import GatecalWarning
from tests.helpers import Folder, assert_no_step_is_miswired, example

pytestmark = [pytest.mark.filterwarnings("ignore::gatecal.errors.StaleGateWarning"), pytest.mark.xdist_group("tables")]

PEOPLE = people.made_up(1000)
FIRST = Table(PEOPLE.rows[:900], PEOPLE.fields)
THINGS = PEOPLE.rows.set_index("id")["thing"]
GATE = f'[gates.g]\nkind = "table"\nrows = "people.csv"\nfields = {PEOPLE.fields}\n'


def give_labels(folder, count, **options):
    project = Project(folder.file)
    while count > 0 and len(rows := project.label("g", count=count, **options)):
        done = project.label("g", take=rows.assign(label=rows["id_a"].map(THINGS) == rows["id_b"].map(THINGS)))
        count -= len(rows)
    return done


def merged(folder):
    return Project(folder.file).apply("g").set_index("id")


def wrong_share(rows):
    accepted = rows[rows["action"] == "accept"]
    return (accepted["survivor"].map(THINGS) != THINGS[accepted.index]).mean()


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("table")).configure(GATE)
    folder.write("people.csv", FIRST.rows)
    assert folder.cli("run").code == 0
    assert merged(folder)["action"].value_counts().to_dict().keys() == {
        "accept",
        "escalate",
    }  # exact copies, and the rest
    assert give_labels(folder, 220).certified
    assert folder.cli("run").code == 0
    return folder


@pytest.fixture
def table(labelled, tmp_path):
    return Folder(shutil.copytree(labelled.path, tmp_path / "project"))


def test_a_table_is_merged_as_it_came_and_every_command_takes_it(table):
    assert table.cli("apply", "g", "-o", table.path / "out.csv").code == 0
    rows = table.read("out.csv")
    assert rows.drop(columns=["survivor", "score", "action"]).equals(table.read("people.csv"))
    removed, wrong, _ = tables.quality(FIRST, rows["survivor"])
    assert removed > 0.93
    assert wrong < 0.05
    assert (rows["survivor"] != rows["id"]).equals(rows["action"] == "accept")
    filled = rows.set_index("id")[PEOPLE.fields].notna().sum(axis=1)
    assert (rows["survivor"].map(filled) >= rows["id"].map(filled)).all()
    figures = table.cli("show", "g", "--json").json["table"]
    assert figures["merged"] == (rows["action"] == "accept").sum()
    assert figures["remaining"] < 30
    assert "merged rows are not the same thing as their survivor" in " ".join(table.cli("show", "g").out.split())
    for command in (
        ["status"],
        ["lineage", "g"],
        ["diff", "g"],
        ["check"],
        ["prune", "--keep", 1],
        ["verify", "--deep"],
    ):
        assert table.cli(*command).code == 0, command
    for command in (
        ["explain", "g", "Ann"],
        ["export", "g", "--to", "faiss"],
        ["mine", "g", "-o", table.path / "m.csv"],
    ):
        assert "merges the rows of a table" in table.cli(*command).err
    assert "needs no audit" in table.cli("label", "g", "--audit").err


def test_the_page_shows_clusters_merges_and_fields_and_texts_stay_text(table):
    table.write("people.csv", FIRST.rows.assign(city=FIRST.rows["city"] + "<script>"))
    give_labels(table, 250), table.calibrate()
    changes = " ".join(table.cli("diff", "g").out.split())
    assert re.search(r"table [\d,]+ rows added", changes)
    assert re.search(r"labels \d+ added", changes)
    assert table.cli("report", "g", "-o", table.path / "a.html").code == 0
    page = (table.path / "a.html").read_text()
    assert all(part in page for part in ("Largest clusters", "Weakest merges", "Which fields carry", "&lt;script&gt;"))
    assert "a row that stays as it is" in page
    assert table.cli("report", "-o", table.path / "all.html").code == 0
    counts = table.cli("show", "g", "--json").json["table"]
    assert f'"accepted">{counts["merged"] / counts["rows"]:.1%}<' in (table.path / "all.html").read_text()


def test_the_report_of_a_merge_never_replaces_its_table(tmp_path):
    FIRST.rows.to_csv(path := tmp_path / "people.csv", index=False)
    before = path.read_bytes()
    result = gatecal.deduplicate(path, embed=False, budget=0)
    with pytest.raises(gatecal.GatecalError, match="would be overwritten"):
        result.report(path)
    assert path.read_bytes() == before


def test_the_order_of_the_rows_changes_nothing():
    one, other = (tables.run(FIRST._replace(rows=rows), budget=200) for rows in (FIRST.rows, FIRST.rows[::-1]))
    assert one.record["id"] == other.record["id"]
    assert one.rows.equals(other.rows[::-1])


def test_the_review_is_short_and_its_labels_settle_those_rows(folder):
    table = folder.configure(GATE)
    table.write("people.csv", FIRST.rows)
    while not give_labels(table, 5).certified:
        pass
    table.calibrate()
    project = Project(table.file)
    before = project.apply("g", review=table.path / "review.csv").set_index("id")
    sheet = table.read("review.csv")
    assert list(sheet)[:5] == ["queue_id", "id_a", "id_b", "first_name_a", "first_name_b"]
    assert 0 < len(sheet) < 150
    doubts = before["score"][before["action"] == "escalate"].sort_values(ascending=False)
    assert len(doubts) == len(sheet)
    assert doubts.index[0] in sheet.loc[0, ["id_a", "id_b"]].tolist()
    is_same = sheet["id_a"].map(THINGS) == sheet["id_b"].map(THINGS)
    project.label("g", take=sheet.assign(label=is_same))
    table.calibrate()
    survivors = merged(table)["survivor"]
    assert (sheet["id_a"].map(survivors) == sheet["id_b"].map(survivors)).equals(is_same)


def test_a_label_that_certifies_trains_nothing(table):
    project, before = Project(table.file), table.calibrate()
    project.label("g", take=project.label("g", count=10).assign(label=0))
    after = table.calibrate()
    assert after["queue"]["labelled"] == before["queue"]["labelled"] + 10
    assert after["learned"] == before["learned"]


def test_a_merge_that_is_labelled_wrong_is_undone(table):
    project = Project(table.file)
    row = project.label("g", count=500).iloc[[-1]]
    pair = row[["id_a", "id_b"]].to_numpy()[0]
    assert merged(table)["survivor"][pair].nunique() == 1
    project.label("g", take=row.assign(label=0))
    assert merged(table)["survivor"][pair].nunique() == 2


def test_a_month_of_changes_scores_only_new_rows_and_renames_nothing(table):
    rows, before, asked = FIRST.rows, merged(table), 0
    for day in range(5):
        new = PEOPLE.rows[900 + 20 * day :][:20]
        rows = pd.concat([rows, new]).sample(frac=1, random_state=day)
        table.write("people.csv", rows)
        assert table.status()["reasons"] == ["corpus"]
        record = table.calibrate()
        while (status := table.status())["state"] == "holding":
            today = merged(table)
            assert status["code"] == 0
            assert status["items_waiting"] == 20
            assert wrong_share(today) < 0.05
            assert set(today["action"][new["id"]]) == {"escalate"}
            asked += status["labels_needed"]
            give_labels(table, status["labels_needed"])
            record = table.calibrate()
        (version,) = (
            node for node in nodes(table.cli("lineage", "g", "--json").json) if node.get("name") == "candidates"
        )
        assert status["state"] == "fresh"
        assert version["scored"] == 20
        assert record["table"]["rows"] == len(rows)
        today = merged(table)
        stayed = before.index[(before["action"] == "accept") & (today["action"][before.index] == "accept")]
        assert today["survivor"][stayed].equals(before["survivor"][stayed])
        assert len(stayed) > 0.9 * (before["action"] == "accept").sum()
        rightly_merged = before[
            (before["action"] == "accept") & (before["survivor"].map(THINGS) == THINGS[before.index])
        ]
        assert today["survivor"][rightly_merged.index].equals(rightly_merged["survivor"])
        assert set(today["survivor"][before.index]) <= set(before.index)
        before = today
    assert asked < 100
    assert wrong_share(today) < 0.05
    assert Project(table.file).verify(deep=True).ok


def nodes(tree):
    return [tree, *(node for child in tree["inputs"] for node in nodes(child))]


def test_a_survivor_that_is_gone_is_never_served(table):
    before = merged(table)
    gone = before["survivor"].value_counts().index[0]
    members = before.index[(before["survivor"] == gone) & (before.index != gone)]
    gate = Gate.open(table.file, "g")
    question = FIRST.rows.set_index("id").loc[members[0]].to_dict()
    assert gate.ask(question).answer == gone
    table.write("people.csv", FIRST.rows.query("id != @gone")), table.look()
    assert gone not in set(merged(table)["survivor"])
    assert gate.ask(question).reason == "withdrawn"
    give_labels(table, 30), table.calibrate(), table.look()
    assert merged(table)["survivor"][members].nunique() == 1
    assert gate.ask(question).answer in members


def test_ask_gives_a_new_row_its_match_also_when_published(table):
    table.publishing_to("out").cli("run")
    new = PEOPLE.rows[900:]
    has_match = new["thing"].isin(FIRST.rows["thing"]).to_numpy()
    for gate in (Gate.open(table.file, "g"), Gate.open(table.path / "out" / "g")):
        found = pd.DataFrame(gate.ask_many(new))
        is_accepted = (found["action"] == "accept").to_numpy()
        assert (found["answer"].map(THINGS).to_numpy() == new["thing"])[is_accepted].mean() > 0.95
        assert is_accepted[has_match].mean() > 0.85
        assert (found["action"][~has_match] == "reject").mean() > 0.85
        assert [gate.ask(row) for row in new[:5].to_dict("records")] == gate.ask_many(new[:5])
    assert gate.ask({"city": ""}).action == "reject"
    with pytest.raises(GatecalError, match="a dict, or a list, of first_name"):
        gate.ask("Ann Lee")


def test_a_users_asset_takes_the_tables_that_the_figures_describe(table):
    @dg.asset(ins={"rows": dg.AssetIn(["gates", "g", "merged"]), "kept": dg.AssetIn(["gates", "g", "merged_rows"])})
    def customers(rows, kept):
        return rows, kept

    definitions = dg.Definitions.merge(build_definitions(table.file), dg.Definitions([customers]))
    result = definitions.resolve_implicit_global_asset_job_def().execute_in_process()
    rows, kept = result.output_for_node("customers")
    assert set(kept["id"]) == set(rows["survivor"]) == set(merged(table)["survivor"])
    figures = {
        event.asset_key.path[-1]: event.materialization.metadata for event in result.get_asset_materialization_events()
    }
    assert figures["merged"]["to_review"].value == (rows["action"] == "escalate").sum()
    assert figures["merged"]["merged"].value == len(rows) - len(kept)
    assert figures["merged_rows"]["rows"].value == len(kept)


def test_teaching_again_uses_every_label_and_two_people_get_other_pairs(table):
    project = Project(table.file)
    first = project.show("g")
    ana, ben = (project.label("g", count=15, by=name, teach=name == "ana") for name in ("ana", "ben"))
    assert len(ana) == len(ben) == 15
    assert not set(ana["queue_id"]) & set(ben["queue_id"])
    give_labels(table, 15, by="ana"), give_labels(table, 150, by="ben")
    assert table.calibrate()["queue"]["teaching"] > 2 * first["queue"]["teaching"] * 0.8
    assert wrong_share(merged(table)) < 0.05


@pytest.mark.parametrize("one_to_one", [True, False])
def test_linking_two_tables_with_other_names_and_forms(one_to_one, tmp_path):
    rows = PEOPLE.rows
    known = rows.drop_duplicates("thing")[:500]
    new = rows.drop(known.index)
    new = new.drop_duplicates("thing") if one_to_one else new
    other = known.rename(columns={"id": "ref", "surname": "last"})
    other["dob"] = pd.to_datetime(other["dob"], errors="coerce").dt.strftime("%d %b %Y")
    names = {"id": "ref", "surname": "last"}
    result = tables.run(Table(new, PEOPLE.fields, other), against_columns=names, one_to_one=one_to_one)
    found, wrong, _ = tables.quality(Table(new, [], known), result.rows["survivor"])
    matches = result.rows["survivor"].dropna()
    assert found > 0.9
    assert wrong < 0.05
    assert matches.is_unique == one_to_one
    assert "their match" in result.promise
    project = result.to_project(tmp_path / "linked")
    assert project.show("gate")["table"] == result.record["table"]
    assert project.status().ok
    assert project.gate("gate").ask(new.loc[matches.index[0]].to_dict()).answer == matches.iloc[0]


@pytest.mark.parametrize("as_files", [False, True])
def test_a_match_in_a_table_without_ids_comes_with_its_cells(as_files, tmp_path):
    rows = PEOPLE.rows.sort_values("thing")[:200].drop(columns="id")
    sides = [rows[rows.duplicated("thing")].drop_duplicates("thing"), rows.drop_duplicates("thing")[::2]]
    if as_files:
        sides = [Folder(tmp_path).write(f"{number}.csv", side) for number, side in enumerate(sides)]
    found = gatecal.deduplicate(sides[0], against=sides[1], fields=PEOPLE.fields, label=tables.is_same).rows
    is_matched = found["action"] == "accept"
    assert 10 < is_matched.sum() < len(found)
    assert found["match_thing"].notna().tolist() == is_matched.tolist()
    assert (found["match_thing"] == found["thing"])[is_matched].all()


@pytest.mark.slow
@pytest.mark.parametrize(("count", "duplicates", "seed"), [(3000, 3, 0), (9000, 20, 2)])
def test_rare_duplicates_are_found(count, duplicates, seed):
    rare = people.with_few_duplicates(count, duplicates, seed)
    removed, wrong, _ = tables.quality(rare, tables.run(rare, seed).rows["survivor"])
    assert removed >= 0.9
    assert wrong <= 0.05


def test_running_text_is_embedded_and_rows_need_no_id():
    pairs = example("pairs")[:400]
    things = np.arange(len(pairs))
    rows = pd.concat(
        [
            pd.DataFrame({"text": pairs["text_a"], "thing": things}),
            pd.DataFrame({"text": pairs["text_b"], "thing": np.where(pairs["label"], things, -1 - things)}),
        ]
    ).drop_duplicates("text")
    result = gatecal.deduplicate(rows, fields="text", label=tables.is_same, error=0.1)
    assert "meaning" in [signal["name"] for signal in result.record["learned"]["model"]["signals"]]
    assert (result.rows.groupby("survivor")["thing"].nunique() > 1).sum() <= 0.1 * (
        result.rows["action"] == "accept"
    ).sum()
    assert result.rows["survivor"].nunique() < len(rows) - 0.6 * (len(rows) - rows["thing"].nunique())


@pytest.mark.parametrize("count", [1, 2, 12, 60])
@pytest.mark.parametrize("has_duplicates", [True, False])
def test_a_small_table_is_settled_by_its_labels(count, has_duplicates):
    rows = PEOPLE.rows.sort_values("thing")
    rows = (rows if has_duplicates else rows.drop_duplicates("thing"))[:count]
    result = tables.run(Table(rows, PEOPLE.fields))
    groups = result.rows.groupby("survivor")["thing"]
    assert (groups.nunique() == 1).all()
    assert groups.ngroups <= rows["thing"].nunique() + 1
    assert result.promise


def test_the_user_is_asked_and_may_stop(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("what\ny\nn\ns\nq\n"))
    result = gatecal.deduplicate(FIRST.rows.drop(columns="thing"))
    assert result.record["queue"]["labelled"] == 3
    assert "first_name" in capsys.readouterr().out
    assert result.record["table"]["fields"] == PEOPLE.fields
    assert result.record["table"]["merged"] - result.record["table"]["copies"] <= 1
    assert result.labels["label"].tolist() == ["1", "0", "skip"]


def test_a_column_that_has_a_results_name_is_kept():
    with pytest.warns(GatecalWarning, match="`score` is now `input_score`"):
        assert (tables.run(FIRST._replace(rows=FIRST.rows[:50].assign(score=7))).rows["input_score"] == 7).all()


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda rows: rows.assign(id="x"), {}, "used more than once"),
        (lambda rows: rows, {"fields": ["surnme", "city"]}, "surnme"),
        (lambda rows: rows, {"id": "key"}, "key"),
        (lambda rows: rows[:0], {}, "no rows"),
        (lambda rows: rows, {"label": lambda a, b: "no"}, "True, False or None"),
        (lambda rows: rows, {"per_slice": True}, "cannot use 'per_slice'"),
        (lambda rows: rows, {"one_to_one": True}, "for a gate with 'against'"),
        (lambda rows: rows, {"against": FIRST.rows, "against_columns": ["city"]}, "for each of first_name"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, options, cause):
    with pytest.raises(GatecalError, match=cause):
        tables.run(FIRST._replace(rows=change(FIRST.rows[:50])), **options)


@pytest.mark.slow
def test_the_promise_holds_where_look_alikes_are_not_the_same():
    """A tenth of the duplicates are twins, whom no field tells apart."""
    rows = people.made_up(500, seed=1).rows
    is_twin = rows.duplicated("thing") & (np.random.default_rng(0).random(len(rows)) < 0.1)
    twins = Table(rows.assign(thing=np.where(is_twin, -1 - rows.index, rows["thing"])), PEOPLE.fields)
    wrong = [tables.quality(twins, tables.run(twins, seed, budget=170).rows["survivor"])[1] for seed in range(10)]
    assert_no_step_is_miswired(np.array(wrong) > 0.05, "twins")


@pytest.mark.parametrize(
    ("name", "removed", "f1"), [("splink-people", 0.94, 0.95), ("abt-buy", 0.92, 0.95), ("cora", 0.78, 0.75)]
)
def test_public_tables(public_data, name, removed, f1):
    runs = pd.DataFrame([tables.figures(tables.TABLES[name](), seed) for seed in range(3)])
    assert runs["removed"].median() >= removed
    assert runs["F1"].median() >= f1
    assert not runs["missed"].any()


@pytest.mark.slow
def test_dask_gives_the_same_table(table, tmp_path):
    (tmp_path / "dask").mkdir()
    spread = Folder(tmp_path / "dask").configure(f'[project]\ndask = "local"\n{GATE}')
    spread.write("people.csv", FIRST.rows)
    assert spread.calibrate()["inputs"]["candidates"] == table.calibrate()["inputs"]["candidates"]
    one, other = (next(folder.store.rglob("signals.npy")).read_bytes() for folder in (table, spread))
    assert one == other


def test_spaces_around_cells_come_back_and_change_no_merge(table):
    before = merged(table)
    table.write("people.csv", FIRST.rows.assign(surname="  " + FIRST.rows["surname"]))
    assert table.status()["state"] == "fresh"
    assert merged(table).equals(before.assign(surname=("  " + before["surname"]).replace("  ", "")))


@pytest.mark.parametrize("above", ["", "Our customers\n\n", "Our customers,,,,,\n", "sep=,\n", "# Exported today\n"])
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_title_is_not_taken_for_the_header_where_no_field_is_named(above, suffix, tmp_path):
    rows = FIRST.rows[:20].drop(columns="thing")
    (path := tmp_path / f"rows.{suffix}").write_text(text := above + rows.to_csv(index=False))
    if suffix == "xlsx":
        pd.DataFrame(line.split(",") for line in text.splitlines()).to_excel(path, index=False, header=False)
    result = gatecal.deduplicate(path, budget=0)
    assert result.record["table"]["fields"] == PEOPLE.fields
    assert result.rows["survivor"].tolist() == list(rows["id"])
