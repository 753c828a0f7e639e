"""Each source's dates are read in its own format."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gatecal
from benchmarks import people
from gatecal.kinds.table import cells

BIRTHDAYS = pd.to_datetime("1935-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(0, 31_000, 300), "D")
ORDERS = pd.to_datetime("2019-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(0, 2_500, 300), "D")
FORMATS = [
    *("%d/%m/%y", "%m/%d/%y", "%y-%m-%d", "%d.%m.%y", "%-m/%-d/%y", "%d-%b-%y", "%d-%^b-%y", "%d%^b%Y", "%y %b %d"),
    *(
        "%m/%d/%Y",
        "%d/%m/%Y",
        "%Y%m%d",
        "%B %-d, %Y",
        "%b %d '%y",
        "%a, %d %b %Y",
        "%d/%m/%y 00:00",
        "%Y-%m-%dT00:00:00Z",
    ),
]


def table_of(**sources):
    frames = [pd.DataFrame({"text": list(dates), "side": 0, "source": name}) for name, dates in sources.items()]
    return pd.concat(frames, ignore_index=True)


def read(rows, kinds=None):
    kinds = kinds or cells.kinds_of(rows, 1)
    stored = cells.stored_kinds([kinds[0]._asdict()])
    return cells.normalised(cells.columns_to_compare(rows, stored)[0], stored[0]).letters.to_pylist()


@pytest.mark.parametrize("dates", [BIRTHDAYS, ORDERS], ids=["birthdays", "orders"])
@pytest.mark.parametrize("form", FORMATS)
def test_a_format_reads_as_the_same_days_in_iso(form, dates):
    assert read(table_of(a=dates.strftime("%F"), b=dates.strftime(form))) == list(dates.strftime("%Y%m%d")) * 2


def test_sources_with_two_digit_years_and_other_orders_agree_also_with_a_new_row():
    rows = table_of(a=BIRTHDAYS.strftime("%m/%d/%y"), b=BIRTHDAYS.strftime("%d/%m/%y"))
    assert read(rows) == list(BIRTHDAYS.strftime("%Y%m%d")) * 2
    assert read(pd.DataFrame({"text": ["03/04/46", "1946-03-04"]}), cells.kinds_of(rows, 1)) == ["19460304"] * 2


def test_a_source_whose_own_cells_do_not_tell_its_order_goes_by_the_others():
    early = BIRTHDAYS[BIRTHDAYS.day <= 12]
    assert read(table_of(a=early.strftime("%m/%d/%y"), b=early.strftime("%F"))) == list(early.strftime("%Y%m%d")) * 2


def test_a_source_that_is_added_later_gets_its_own_order():
    first = {"a": BIRTHDAYS.strftime("%d/%m/%y")}
    found = read(table_of(**first, b=BIRTHDAYS.strftime("%m/%d/%y")), cells.kinds_of(table_of(**first), 1))
    assert found[:300] == found[300:]


def test_whole_years_keep_their_century_and_odd_cells_stay():
    found = read(table_of(a=["1921-03-04", "2021-03-04", "soon", "", *BIRTHDAYS.strftime("%d/%m/%y")]))
    assert found[:4] == ["19210304", "20210304", "soon", ""]


@pytest.mark.parametrize("form", ["{}-{}-{}", "{}.{}.{}", "{}{}{}"])
def test_codes_are_no_dates(form):
    codes = [form.format(*parts) for parts in np.random.default_rng(0).integers(10, 99, (200, 3))]
    assert cells.kind_of(pa.array(codes, pa.large_string())).name != cells.DATE


def test_a_stored_record_reads_its_dates_as_it_did():
    (kind,) = cells.stored_kinds([{"name": "date", "is_month_first": True}])
    assert read(table_of(a=["03/04/1984", "17-MAR-84"]), [kind]) == ["19840304", "17mar84"]


@pytest.mark.slow
def test_tables_that_write_their_dates_in_other_orders_are_linked():
    rows = people.made_up(400).rows
    rows["dob"] = pd.to_datetime(rows["dob"], errors="coerce")
    theirs = rows.drop_duplicates("thing")
    ours = rows.drop(theirs.index).drop_duplicates("thing")
    ours = ours.assign(dob=ours["dob"].dt.strftime("%d/%m/%y"))
    theirs = theirs.assign(dob=theirs["dob"].dt.strftime("%m/%d/%y"))
    options = {"must_agree": "dob", "label": lambda a, b: a["thing"] == b["thing"], "budget": 160}
    found = gatecal.deduplicate(ours, against=theirs, fields=["surname"], **options).rows
    same_day = ours.merge(rows.loc[theirs.index], on="thing")
    expected = (same_day["dob_x"] == same_day["dob_y"].dt.strftime("%d/%m/%y")).sum()
    assert (found["action"] == "accept").sum() >= 0.9 * expected > 30
