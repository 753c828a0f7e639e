"""A long log costs what its queue can use, and a text that recurs is scored once."""

import pandas as pd
import pytest

from gatecal.labels.populations import intake
from gatecal.labels.populations.parts import read_parts
from gatecal.search.exact import ExactSearcher
from gatecal.stages.labels import labelled_rows_of
from gatecal.stages.snapshots import load_rows
from tests.helpers import LETTERS_MODEL, Folder

GATE = (
    LETTERS_MODEL + '[pools.items]\ndata = "pool.csv"\n[gates.g]\nkind = "pool"\npool = "items"\ntraffic = "log.csv"\n'
)
ITEMS = pd.DataFrame({"text": [f"item {n * 37} of {n % 7}" for n in range(60)], "answer": list("abcdef") * 10})


def logging(folder, texts, keys):
    folder.write("pool.csv", ITEMS)
    folder.write("log.csv", pd.DataFrame({"text": texts, "slice": "all"}))
    return folder.configure(GATE + keys)


def queue_of(folder):
    with folder.workspace() as workspace:
        intake.take_in(population := workspace.population("g"))
        return read_parts(population.labelling.parts())["text"].to_pylist()


def scores_by_text(folder):
    with folder.workspace() as workspace:
        workspace.preflight("g")
        inputs = workspace.inputs("g")
        rows = labelled_rows_of(inputs).rows
        texts = load_rows(inputs.artifact("labels"), "text")["text"].take(rows["position"])
    return rows.filter(regex="score|signal|nearest").assign(text=texts.to_numpy()).drop_duplicates().set_index("text")


@pytest.mark.parametrize("keys", ['statistic = "learned"', 'in_pool = "mask"'])
def test_a_recurring_text_is_searched_for_once_and_scores_as_it_does_alone(tmp_path, monkeypatch, keys):
    texts = [f"item {n * 37} of {n % 7}" for n in range(40, 240)]
    keys += "\ntarget.error = 0.2"
    alone = scores_by_text(logging(Folder(tmp_path / "once"), texts, keys))
    searched = []
    search = ExactSearcher.nearest_by_fraction
    monkeypatch.setattr(
        ExactSearcher,
        "nearest_by_fraction",
        lambda self, queries, *rest: searched.append(len(queries)) or search(self, queries, *rest),
    )
    repeated = scores_by_text(logging(Folder(tmp_path / "often"), texts * 5, keys))
    pd.testing.assert_frame_equal(repeated.sort_index(), alone.sort_index(), check_exact=True)
    assert max(searched) < 2 * len(texts)


def test_a_queue_keeps_the_start_of_the_shuffle_and_more_of_it_where_more_is_needed(tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "_ROWS_FOR_A_WHOLE_PILOT", 400)
    monkeypatch.setattr(intake, "_ROWS_FOR_EACH_LABEL", 5)
    texts = [f"query {number}" for number in range(2000)]
    lenient, strict, whole = (
        queue_of(logging(Folder(tmp_path / str(number)), texts, keys))
        for number, keys in enumerate(
            ["target.error = 0.2", "target.error = 0.02", "target.error = 0.2\nper_slice = true"]
        )
    )
    assert lenient == whole[:400]
    assert strict == whole[: len(strict)]
    assert 400 < len(strict) < len(whole) == len(texts)
