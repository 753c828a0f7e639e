"""A scorer is fitted on training rows alone, and its record scores rows as it does."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from gatecal.record.settings import Settings, Target
from gatecal.scoring.pilot_scorer import PilotScorer
from gatecal.scoring.row_scorer import served_as
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.scoring.split_scorer import SplitScorer, make_plan
from gatecal.stats.labelled import RIGHT, WRONG

SETTINGS = Settings(kind="scores", per_answer=True, second_stage="column", target=Target(error=0.1))


def rows(count=1500, is_distance=False):
    """Answer "b" scores higher for no reason, and the second score is the sharper one."""
    random = np.random.default_rng(0)
    right = random.random(count) < 0.5
    served = random.choice(["a", "b"], count)
    first = 2 * right + random.normal(size=count) + 2 * (served == "b")
    columns = {
        "label": right,
        "label_state": np.where(right, RIGHT, WRONG),
        "trains": np.arange(count) % 3 == 0,
        "served": served,
        "score": -first if is_distance else first,
        "second_score": 4 * right + random.normal(size=count),
        "second_truncated": False,
    }
    return ScoredRows(pd.DataFrame(columns), {"statistics": [None]}, in_distances=is_distance)


def fitted_on_a_split(sample):
    return SplitScorer(SETTINGS).fit(sample)


def fitted_on_a_pilot(sample):
    pilot = sample.where(sample.mask("trains"))
    return PilotScorer(SETTINGS, pilot).fit(pilot)


@pytest.fixture(params=[fitted_on_a_split, fitted_on_a_pilot])
def fit(request):
    return request.param


def test_an_answer_that_scores_higher_gets_an_offset(fit):
    offsets = fit(rows()).offsets.offsets
    assert offsets["b"] - offsets["a"] == pytest.approx(2, abs=0.5)


def test_only_the_rows_in_the_band_keep_their_second_score(fit):
    scorer = fit(rows())
    scored = scorer.score(rows())
    is_asked = np.isfinite(scored.second_scores)
    assert 0 < is_asked.mean() < 1
    assert (is_asked == scored.within(scorer.band)).all()


def test_no_certifying_label_moves_a_split_scorer():
    sample = rows()
    labels = sample.rows["label"].to_numpy().copy()
    certifying = ~sample.mask("trains")
    labels[certifying] = np.random.default_rng(1).permutation(labels[certifying])
    shuffled = fitted_on_a_split(replace(sample, rows=sample.rows.assign(label=labels)))
    scorer = fitted_on_a_split(sample)
    assert shuffled.offsets == scorer.offsets
    assert shuffled.band == scorer.band


@pytest.mark.parametrize("is_distance", [False, True])
def test_a_record_asks_the_second_stage_about_the_rows_that_its_cuts_send(is_distance):
    sample = rows(is_distance=is_distance)
    settings = replace(SETTINGS, per_answer=False)
    plan, scored = make_plan(sample, settings)
    cuts, _ = plan.fit(scored)
    point = SimpleNamespace(second_cuts=cuts.second)
    record = SimpleNamespace(
        settings=settings,
        statistic=None,
        learned=None,
        per_answer=None,
        operating_point=point,
        lower_is_better=is_distance,
    )
    is_asked = np.isfinite(served_as(sample, record).second_scores)
    assert is_asked.any()
    assert (is_asked == cuts.sends(sample.scores)).all()
