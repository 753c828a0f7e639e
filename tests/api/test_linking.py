"""`apply --within` and `--against`."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gatecal import Gate, GatecalWarning, Project, calibrate
from tests.helpers import LETTERS_MODEL, VECTOR_PAIR_GATE, example, vector_pairs


@pytest.fixture
def angles(folder):
    """A gate that accepts vectors within about 0.2 radians."""
    random = np.random.default_rng(0)
    cosines = np.r_[random.uniform(0.9, 1, 200), random.uniform(0, 0.98, 200) ** 0.2]
    folder.write("pairs.parquet", vector_pairs(cosines, random).assign(label=[1] * 200 + [0] * 200))
    folder.configure(VECTOR_PAIR_GATE).calibrate()
    return Project(folder.file)


def at(*radians):
    return pd.DataFrame({"vector": [[np.cos(angle), np.sin(angle)] for angle in radians]})


def test_within_gives_what_asking_about_every_pair_gives(text_project):
    text_project.write("pairs.csv", example("pairs")[:300])
    text_project.calibrate("dedup")
    pairs, gate = example("pairs")[300:330], Gate.open(text_project.file, "dedup")
    texts = [*pairs["text_a"], *pairs["text_b"], pairs["text_a"][300], "", "", "🐶🐱", "🚗🚕"]
    table = text_project.write("table.csv", pd.DataFrame({"text": texts, "note": "=1+1"}))
    out, review = text_project.path / "out.csv", text_project.path / "review.csv"
    result = text_project.cli("apply", "dedup", table, "--within", "-o", out, "--review", review, "--neighbours", 40)
    assert result.code == 0
    assert "bound is on pairs" in result.out
    rows, every = text_project.read("out.csv"), list(combinations(range(60), 2))
    actions = dict(
        zip(every, (one.action for one in gate.ask_many([(texts[a], texts[b]) for a, b in every])), strict=True)
    )
    together = {(a, b) for a, b in every if rows["cluster"][a] == rows["cluster"][b]}
    linked = np.eye(60, dtype=bool)
    for (a, b), action in actions.items():
        linked[a, b] = linked[b, a] = action == "accept"
    assert together == set(filter(np.linalg.matrix_power(linked, 60).__getitem__, every)) != set()
    listed = {
        (a, rows["row"].tolist().index(int(b)))
        for a in range(60)
        for b in str(rows["escalated_with"].fillna("")[a]).split()
    }
    assert {(a, b) for a, b in listed if a < b < 60} == {pair for pair in every if actions[pair] == "escalate"}
    assert rows["cluster"][60] == rows["cluster"][0]
    assert (rows["cluster_size"][61:] == 1).all()
    assert {"text_a", "text_b", "label"} <= set(text_project.read("review.csv"))


def test_a_chain_is_one_cluster_with_a_warning(angles):
    with pytest.warns(GatecalWarning, match="Chaining.*cluster a0, of 12"):
        rows = angles.apply(
            "g", at(*np.arange(12) / 10, 3, 3.01).assign(id=[f"a{n:x}" for n in range(14)]), within=True
        )
    assert rows["cluster"].tolist() == ["a0"] * 12 + ["ac"] * 2


@pytest.mark.filterwarnings("error")
def test_a_large_tight_cluster_is_whole_and_gets_no_warning(angles):
    rows = angles.apply("g", at(*np.arange(30) / 1000, *0.06 + np.arange(30) / 1000, 2), within=True)
    assert rows["cluster_size"].tolist() == [60] * 60 + [1]


def test_against_names_each_rows_match(angles):
    rows = angles.apply("g", at(0, 1, 2.3), against=at(2, 0.05, 0.01).assign(id=["x", "y", "z"]))
    assert rows[["action", "match"]].to_numpy().tolist() == [["accept", "z"], ["reject", ""], ["escalate", ""]]
    assert len(angles.apply("g", at(1), within=True)) == 1


def test_only_a_pair_gate_links_and_neither_table_is_replaced(pool_project):
    pool_project.calibrate()
    table, other = (pool_project.write(name, pool_project.read("pool.parquet")) for name in ("a.parquet", "b.parquet"))
    assert "pair gate" in pool_project.cli("apply", "g", table, "--within", "-o", pool_project.path / "o.csv").err
    assert "b.parquet" in pool_project.cli("apply", "g", table, "--against", other, "-o", other).err


@pytest.fixture
def messages(folder):
    """A table in which a text has many duplicates: the messages with one answer."""
    table = example("queries").drop_duplicates("text")
    folder.write("table.csv", table[["text"]])
    gate = '[gates.g]\nkind = "pair"\ndata = "labels*.csv"\ncertify_on = ["mined"]\n'
    answers = table.set_index("text")["answer"]
    return folder.configure(gate), lambda pairs: pairs["text_a"].map(answers) == pairs["text_b"].map(answers)


def judged_pairs(project, **options):
    """With no cut, `--review` lists every pair that is judged."""
    Project(project.file).apply(
        "g", project.path / "table.csv", within=True, review=project.path / "all.csv", **options
    )
    return project.read("all.csv")


def as_set(pairs):
    return set(zip(pairs["text_a"], pairs["text_b"], strict=True))


@pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning")
def test_mine_the_queue_and_within_have_the_same_pairs(folder):
    texts = [*example("faq")["text"], *(f"ticket number {number}" for number in range(100, 130))]
    folder.write("table.csv", pd.DataFrame({"text": texts}))
    folder.configure(LETTERS_MODEL + '[gates.g]\nkind = "pair"\ntraffic = "table.csv"\ntarget.error = 0.1').calibrate()
    Project(folder.file).mine("g", folder.path / "mined.csv", source=folder.path / "table.csv", count=10**6)
    queued = pd.read_parquet(next(folder.store.glob("gates/g/labelling/queue-*/*")))
    folder.write("table.csv", pd.DataFrame({"text": texts[::-1]}))
    assert as_set(judged_pairs(folder)) == as_set(folder.read("mined.csv")) == as_set(queued)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Chaining")
@pytest.mark.parametrize("neighbours", [None, 2])
def test_the_bounds_of_mined_pairs_hold_for_the_pairs_that_within_judges(messages, neighbours):
    folder, is_duplicate = messages
    project, table, options = (
        Project(folder.file),
        folder.path / "table.csv",
        {"neighbours": neighbours} if neighbours else {},
    )
    project.mine("g", folder.path / "every.csv", source=table, count=10**6, **options)
    project.mine("g", folder.path / "labels.csv", source=table, count=700, **options)
    folder.write("labels.csv", folder.read("labels.csv").assign(label=is_duplicate))
    assert folder.calibrate()["verdict"] == "certified"
    every = project.apply("g", folder.read("every.csv"))
    counts = project.apply("g", table, folder.path / "out.csv", within=True)
    assert every["action"].value_counts().to_dict() == {name: counts[name] for name in ("accept", "reject", "escalate")}
    assert (every["action"][is_duplicate(every)] == "reject").mean() <= 0.05
    assert (every["action"][~is_duplicate(every)] == "accept").mean() <= 0.05
    with pytest.warns(GatecalWarning, match="about other pairs"):
        project.apply("g", table, within=True, neighbours=20)
    folder.write("labels.csv", folder.read("labels.csv").assign(review_reason="a pair of nearest neighbours"))
    folder.calibrate()
    with pytest.warns(GatecalWarning, match="one nearest neighbour"):
        project.apply("g", table, within=True)


def test_a_pair_with_an_unreadable_text_is_escalated_however_far_apart(text_project):
    text_project.calibrate("dedup")
    table = pd.DataFrame({"text": ["The shop opens at nine.", "My bell is broken.", "🐶🐱"]})
    rows = Project(text_project.file).apply("dedup", table, within=True)
    assert sorted(rows["escalated_with"][2].split()) == ["1", "2"]


@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
@pytest.mark.parametrize("neighbours", [1, 3, 200])
@pytest.mark.parametrize("in_eight_bits", [False, True])
def test_the_pairs_hold_the_closest_spanning_tree(monkeypatch, metric, neighbours, in_eight_bits):
    from scipy.sparse.csgraph import minimum_spanning_tree

    from gatecal.kinds.table.candidates_stage import near_pairs, side_of_vectors
    from gatecal.search import in_memory, shortlist
    from gatecal.stats.similarity import closeness

    if in_eight_bits:
        monkeypatch.setattr(in_memory, "_FEWEST_TO_PAY", 0)
        monkeypatch.setattr(in_memory, "_TRIAL_QUERIES", 32)
        monkeypatch.setattr(in_memory, "_MOST_LISTED", 1)
        monkeypatch.setattr(shortlist, "_MOST_IN_FLOAT32", 0)
    random = np.random.default_rng(0)
    vectors = (random.normal(size=(12, 6))[random.integers(12, size=150)] + random.normal(0, 0.05, (150, 6))).astype(
        "f4"
    )
    side = side_of_vectors(pd.DataFrame(index=range(150)), vectors, normalize=False)
    found = set(map(frozenset, near_pairs(side, side, metric, neighbours)[["a", "b"]].to_numpy().tolist()))
    tree = minimum_spanning_tree(1000 - closeness(vectors[:, None], vectors[None], metric))
    assert set(map(frozenset, np.transpose(tree.nonzero()).tolist())) <= found
    assert len(found) <= 150 * (neighbours + 1)


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_clusters_name_depends_on_its_members_alone(angles, has_ids):
    table = at(0, 0.01, 1, 2, 2.01, 4).assign(**{"id" if has_ids else "note": list("abcdef")})
    first, turned, grown = (angles.apply("g", rows, within=True) for rows in (table[:5], table[4::-1], table[::-1]))
    assert first["cluster"].tolist() == turned["cluster"].tolist()[::-1] == grown["cluster"].tolist()[:0:-1]
    assert first["cluster"].nunique() == 3
    assert not has_ids or first["cluster"].tolist() == list("aacdd")


def test_rival_and_shared_matches_are_named_in_any_order(angles):
    known = at(0, 0, 0.03, 2).assign(id=["k1", "k2", "k3", "k4"])
    for other in (known, known[::-1]):
        rows = angles.apply("g", at(0, -0.01, 2), against=other)
        found = rows[["match", "equal_matches", "other_matches", "rows_with_this_match"]].to_numpy().tolist()
        assert found == [["k1", "k1 k2", "k3", 2], ["k1", "k1 k2", "k3", 2], ["k4", "", "", 1]]


@pytest.mark.parametrize("options", [["--within"], ["--against", "table.csv"]])
def test_a_files_columns_keep_their_names_order_and_cells(text_project, options, monkeypatch):
    text_project.calibrate("dedup")
    monkeypatch.chdir(text_project.path)
    lines = ["Id, Branch,Description,file,row", "007,North,  Is it open?,a.txt,A", '008, South,"Open, is it?",b.txt,B']
    Path("table.csv").write_text("\n".join(lines))
    result = text_project.cli("apply", "dedup", "table.csv", *options, "--columns", "text=Description", "-o", "out.csv")
    lines[0] = lines[0].replace("row", "input_row")
    assert all(map(str.startswith, Path("out.csv").read_text().splitlines(), lines))
    assert "input_row" in result.err


@pytest.fixture
def shops(folder):
    """A gate that has learned that a town alone does not make two shops one."""
    sides = []
    for number in range(240):
        shop = [f"Shop {number * 7919:x}", f"{number} Elm Road", f"Town{number % 9}"]
        other = [f"Store {number * 104729:x}", f"{number + 500} Oak Way", shop[2]]
        town = ["", "", shop[2] + "x" * (number // 9)]
        sides += [[*shop, shop[0] + " Ltd", *shop[1:], 1], [*shop, *other, 0], [*town, *town, 0]][: 2 + number % 2]
    names = [f"{field}_{side}" for side in "ab" for field in ("name", "street", "town")]
    folder.write("pairs.csv", pd.DataFrame(sides, columns=[*names, "label"]))
    gate = '[gates.g]\nkind = "pair"\ndata = "pairs.csv"\nstatistic = "learned"\n'
    folder.configure(f"{LETTERS_MODEL}{gate}columns = {{ text_a = {names[:3]}, text_b = {names[3:]} }}").calibrate()
    rows = [["Ash", "1 Elm Road", "Town1"]] * 2 + [["", "", "Town2"]] * 2 + [["Town2", "", ""]]
    folder.write("shops.csv", pd.DataFrame(rows, columns=["name", "street", "town"]).assign(id=list("abcde")))
    return folder


def test_rows_that_say_too_little_stand_alone_however_equal(shops):
    columns = {"text": ["name", "street", "town"]}
    rows = Project(shops.file).apply("g", shops.path / "shops.csv", within=True, columns=columns)
    assert rows["cluster"].tolist() == list("aacde")


@pytest.mark.parametrize("copy", ["green", "Green"])
def test_rows_that_say_too_little_are_not_joined_through_a_full_one(folder, copy):
    """This gate has learned to accept a bare colour beside a product, and to reject it beside itself."""
    sides = []
    for number in range(240):
        colour = "green" + "ish" * (number // 2)
        bare, full = ["", "", colour], [f"Lamp {number * 7919:x}", f"Maker{number}", colour]
        sides += [[*bare, *full, 1], [*bare, *bare, 0], [*full, *full, 1]]
    fields = ["name", "brand", "colour"]
    names = [f"{field}_{side}" for side in "ab" for field in fields]
    folder.write("pairs.csv", pd.DataFrame(sides, columns=[*names, "label"]).drop_duplicates())
    gate = '[gates.g]\nkind = "pair"\ndata = "pairs.csv"\nstatistic = "learned"\n'
    folder.configure(f"{LETTERS_MODEL}{gate}columns = {{ text_a = {names[:3]}, text_b = {names[3:]} }}").calibrate()
    project = Project(folder.file)
    rows = [["", "", "green"], ["", "", copy], *[["Lamp 1eef", "Maker1", "green"]] * 2]
    assert [project.gate("g").ask(rows[0], other).action == "accept" for other in rows[1:3]] == [False, True]
    found = project.apply("g", pd.DataFrame(rows, columns=fields), within=True, columns={"text": fields})
    assert found["cluster_size"].tolist() == [1, 1, 2, 2]
    assert found["escalated_with"][0] != ""


def test_mine_takes_fields_and_another_table(shops):
    shops.write("known.csv", pd.DataFrame({"n": ["Ash Ltd", "Fir"], "s": "1 Elm Road", "t": "Town1"}))
    options = ["--from", shops.path / "shops.csv", "--fields", "name,street,town", "--neighbours", 1]
    options += ["--against", shops.path / "known.csv", "--against-fields", "n,s,t"]
    assert shops.cli("mine", "g", *options, "-o", shops.path / "mined.csv").code == 0
    assert ["Ash", "Ash Ltd"] in shops.read("mined.csv")[["text_a.1", "text_b.1"]].to_numpy().tolist()


@pytest.mark.slow
def test_a_sign_that_changes_the_meaning_is_not_accepted():
    gate = calibrate(example("pairs"), statistic="learned").gate
    for text, one, other in [
        ("Set the freezer to {} degrees tonight.", "8", "-8"),
        ("We are hiring a {} programmer.", "C++", "C#"),
        ("Ring the bell if the level is {} 90 cm.", ">", "<"),
        ("The fee for the room is {}300.", "$", "€"),
    ]:
        assert gate.ask(text.format(one), text.format(other)).action != "accept", one
    assert gate.ask("Set the freezer to 8 degrees tonight.", "Set the freezer to 8 degrees tonight!").action == "accept"
