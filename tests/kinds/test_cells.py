"""Cleaning makes no two different values equal, in a table or in the fields of a pair gate."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gatecal
from benchmarks import people, tables
from gatecal.kinds.table import cells, signals
from gatecal.kinds.table.encoding import Weights, encode, fields_of
from gatecal.scoring.field_signals import field_signals
from gatecal.scoring.learned import row_signals
from gatecal.stages.graph import stored
from gatecal.stages.snapshots import load_rows

OPENING = "the same terms and conditions apply " * 150
DIFFERENT = [
    ("2.5 mg", "25 mg"),
    ("2,5 mg", "25 mg"),
    (".5 mg", "5 mg"),
    (".5", "5"),
    ("0,250", "250"),
    ("1.250", "1.25"),
    ("1/2 inch", "12 inch"),
    ("1½ inch", "11/2 inch"),
    ("1 1/2 inch", "11/2 inch"),
    ("age 1-2", "age 12"),
    ("flat 1-23", "flat 12-3"),
    ("flat 1 23", "flat 12 3"),
    ("v1.10", "v1.1"),
    ("1.2.3", "12.3"),
    ("192.168.1.11", "192.168.11.1"),
    ("on 2021-1-11", "on 2021-11-1"),
    ("scale 1:10", "scale 110"),
    ("10² cells", "102 cells"),
    ("at (-5) degrees", "at (5) degrees"),
    ("at \N{EN DASH}5 degrees", "at 5 degrees"),
    ("\N{MINUS SIGN}5", "5"),
    ("(500)", "500"),
    ("500-", "500"),
    ("owes -$5", "owes $5"),
    ("<5", ">5"),
    ("5%", "5"),
    ("$5", "£5"),
    ("007", "7"),
    ("12345678901234567890", "12345678901234567891"),
    ("5' cable", '5" cable'),
    ("5 mW laser", "5 MW laser"),
    ("100 Mb", "100 MB"),
    ("C++ primer", "C# primer"),
    ("C++ primer", "C primer"),
    ("A-", "A"),
    ("grade A*", "grade A"),
    ("x ≠ y", "x = y"),
    ("мой", "мои"),
    ("Hùng", "Hưng"),
    ("かき", "かぎ"),
    ("कल", "काल"),
    ("\ue000田", "\ue001田"),
    pytest.param(OPENING + "for hire", OPENING + "for sale", id="long"),
]
SAME = [
    ("2.5 mg", "2,5MG"),
    ("2.50 mg", "2.5 mg"),
    (".5 mg", "0.5 mg"),
    ("5.0 kg", "5 kg"),
    ("1,000 sheets", "1000 sheets"),
    ("1.299,50", "1299.5"),
    ("€12", "12.00"),
    ("½ inch", "1/2 inch"),
    ("(555) 123-4567", "555.123.4567"),
    ("978-0-306-40615-7", "9780306406157"),
    ("Zoë O\N{RIGHT SINGLE QUOTATION MARK}Neil", "ZOE ONEIL"),
    ("Οδός", "ΟΔΟΣ"),
    ("Пётр", "Петр"),
    ("ＡＢＣ１２", "abc12"),  # noqa: RUF001
]


def compared(*column):
    """The signals of its first two cells."""
    columns = [pa.array(column, pa.large_string())]
    kinds = list(map(cells.kind_of, columns))
    fields = fields_of(columns, kinds)
    found = signals.compare(encode(fields, Weights.of(fields)), np.array([[0], [1]]), kinds)
    return {name: values[0] for name, values in found.items()}


def are_equal(*column):
    return compared(*column)["field_1_equal"] > 0


@pytest.mark.parametrize(("one", "other"), DIFFERENT)
def test_different_values_stay_different(one, other):
    assert not are_equal(one, other)
    assert not are_equal(one, other, "some", "plain", "words")
    assert not field_signals(one, other)["equal"]


@pytest.mark.parametrize(("one", "other"), SAME)
def test_other_spellings_of_a_value_are_equal(one, other):
    assert are_equal(one, other)
    assert field_signals(one, other)["equal"]


@pytest.mark.parametrize(
    ("column", "is_equal"),
    [
        (["2021-03-14 09:00", "2021-03-14 17:30"], False),
        (["2021-03-14T09:00:00", "14 Mar 2021 09:00"], True),
        (["3/4/2021", "2021-04-03", "3/14/2021"], False),
        (["3/4/2021", "2021-04-03", "14/3/2021"], True),
        (["1,250", "1250", "2,5"], False),
        (["1,250", "1250", "2.5"], True),
    ],
)
def test_a_cell_is_read_as_its_field_is_written(column, is_equal):
    assert are_equal(*column) == is_equal


@pytest.mark.parametrize("name", ["Nat", "Nan", "Na", "Null", "NAT", "NAN", "NA", "nat", "nan", "na"])
def test_a_name_is_no_empty_cell(name):
    like_it = str.upper if name.isupper() else str.lower if name.islower() else str
    assert are_equal(name, name, *map(like_it, ["Ann", "Bob", "Cy"]))


@pytest.mark.parametrize(
    "empty",
    ["nan", "NaN", "NaT", "NA", "<NA>", "N/A", "None", "Unknown", "1900-01-01", "test@test.com", "000-000-0000"],
)
def test_what_stands_for_an_empty_cell_is_no_evidence(empty):
    assert compared(empty, empty, "Ann", "Bob", "Cy")[signals.PLAIN] == 0


CELLS = st.text("0123456789.,-/:'\" ()$*+abAMWbm²½é", max_size=12) | st.text(max_size=8)


@given(CELLS, CELLS)
def test_any_cells_give_finite_signals_that_do_not_depend_on_the_side(one, other):
    found = compared(one, other)
    assert np.isfinite(list(found.values())).all()
    assert found == compared(other, one)
    assert str(field_signals(one, other)) == str(field_signals(other, one))


def test_rows_that_are_mostly_empty_are_not_accepted_just_for_being_equal():
    fields = [["", "Lamp"], ["", "Acme"], ["green", "green"]]
    rows = {f"text_{side}.{number}": column for side in "ab" for number, column in enumerate(fields, 1)}
    rows |= dict.fromkeys(("text_a", "text_b"), ("green", "Lamp Acme green")) | {"signal:cosine": [1, 1]}
    assert row_signals(rows, {})["equal_texts"].tolist() == [0, 1]


def words(random, count, known):
    return " ".join(
        "".join("bdfgklmnprst"[int(d)] + "aeiou"[int(d) % 5] for d in f"{n:04}")
        for n in random.integers(0, known, count)
    )


def with_look_alikes(rows, fields, look_alikes):
    """The result for a table that has these rows too, each of which is a thing of its own."""
    names = list("xy"[: len(look_alikes)])
    added = pd.DataFrame(look_alikes, columns=fields).assign(thing=names, id=names)
    table = pd.concat([rows.assign(id=rows.index.astype(str), thing=rows["thing"].astype(str)), added])

    def label(a, b):
        """No label settles the look-alikes, so the score must."""
        return None if {a["id"], b["id"]} == {"x", "y"} else tables.is_same(a, b)

    result = gatecal.deduplicate(table, fields=fields, label=label, budget=200, embed=False)
    assert (result.rows["action"] == "accept").sum() > 0.8 * rows.duplicated("thing").sum()
    return result


def stay_apart(rows, fields, look_alikes):
    """Whether the score proposes no merge for them. In the result, a skipped label would undo one and hide it."""
    result = with_look_alikes(rows, fields, look_alikes)
    proposed = load_rows(stored(result._store, "scores", result.record["inputs"]["scores"]))
    return proposed.set_index("id")["score"][["x", "y"]].isna().all()


def strangers(names):
    rows = people.made_up(600, seed=3).rows
    rows["name"] = rows["first_name"].str.cat(rows["surname"], sep=" ")
    rows["phone"] = [f"030 {thing * 7919 + 1234567}" for thing in rows["thing"]]
    rows["street"] = [words(np.random.default_rng(thing), 2, 10_000) for thing in rows["thing"]]
    shared = ["1911-11-11", "Keine Angabe", "bitte@nachtragen.de", "030 1111111", "Ohne festen Wohnsitz"]
    pair = [[*name.split(maxsplit=len(names) - 1), *shared] for name in ("Ottilie Quax", "Yusuf Chevy")]
    return rows, [*names, "dob", "city", "email", "phone", "street"], pair


@pytest.mark.parametrize("names", [["first_name", "surname"], ["name"]])
def test_strangers_who_share_placeholders_of_any_kind_stay_apart(names):
    assert stay_apart(*strangers(names))


@pytest.mark.slow
def test_a_new_stranger_with_those_placeholders_is_not_accepted(tmp_path):
    rows, fields, (known, new) = strangers(["first_name", "surname"])
    gate = with_look_alikes(rows, fields, [known]).to_project(tmp_path / "project", "g").gate("g")
    assert gate.ask(new).action != "accept"
    assert gate.ask(known).action == "accept"


def texts_with_copies(random, length, known):
    texts = [words(random, length, known) for _ in range(200)]
    return pd.DataFrame({"text": [*texts, *(text[:-1] for text in texts[:100])], "thing": np.r_[0:200, 0:100]})


@pytest.mark.slow
@pytest.mark.parametrize("endings", [("2.5 mg", "25 mg"), ("5 mg", "5 g"), ("for C++", "for C#"), ("-5", "5")])
def test_a_detail_that_no_label_speaks_of_keeps_rows_apart(endings):
    random = np.random.default_rng(0)
    name = words(random, 5, 10_000)
    assert stay_apart(texts_with_copies(random, 5, 10_000), ["text"], [[f"{name} {end}"] for end in endings])


@pytest.mark.slow
@pytest.mark.parametrize("rest", [60, 600])
def test_long_texts_with_one_opening_stay_apart(rest):
    random = np.random.default_rng(0)
    opening = words(random, 500, 300)
    pair = [[f"{opening} {words(random, rest, 300)}"] for _ in range(2)]
    assert stay_apart(texts_with_copies(random, 60, 300), ["text"], pair)


def test_a_conflict_that_true_duplicates_show_holds_nothing_back():
    rows = people.made_up(600, seed=4).rows
    has_moved = rows.duplicated("thing") & (rows["thing"] % 5 == 0)
    rows.loc[has_moved, "city"] = "Quyxcoq"
    found = gatecal.deduplicate(rows, fields=people.FIELDS, label=tables.is_same, budget=200).rows
    assert found.duplicated("survivor", keep=False)[has_moved].mean() > 0.85
