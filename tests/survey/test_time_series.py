from datetime import date

import numpy as np
import pytest
from scipy import stats
from support import SURVEY_CSV

from drupe import DrupeError
from drupe.survey.change import LinearizedSample, estimate_difference

HEADER = "date,tree,seen,counted\n"
ROWS = SURVEY_CSV.splitlines()[1:]
LATER_ROWS = ["1,100,110", "2,200,190", "3,700,700", "4,0,", "5,300,", "6,500,"]


def add_date(day, rows):
    return "".join(f"{day},{row}\n" for row in rows)


def test_each_date_has_its_own_factor(estimate_csv):
    (block,) = estimate_csv(HEADER + add_date("17/07/2024", LATER_ROWS) + add_date("01/06/2024", ROWS)).blocks
    assert [(result.date, result.fruit.value) for result in block.dates] == [
        (date(2024, 6, 1), pytest.approx(30_000)),
        (date(2024, 7, 17), pytest.approx(15_000)),
    ]
    assert block.fruit == block.dates[-1].fruit
    assert block.fruit_change.value == pytest.approx(-15_000)
    assert block.fruit_change.interval()[0] < -15_000
    assert block.visible_fruit_change.interval() == (0, 0)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + add_date("2024-06-01", ROWS[:3]) + add_date("2024-06-02", ROWS[3:]),
        HEADER + add_date("01/02/2024", ROWS[:3]) + add_date("02/02/2024", ROWS[3:]),
        HEADER + add_date("17 June", ROWS),
        HEADER
        + add_date("2024-06-01", [row.rpartition(",")[0] + "," for row in ROWS])
        + add_date("2024-09-01", ["1,,210", "2,,390", "3,,1400"]),
    ],
    ids=["consecutive days", "ambiguous days", "no year", "counted at harvest"],
)
def test_one_round_gives_the_totals_of_an_undated_table(estimate_csv, text):
    survey = estimate_csv(text)
    assert survey.farm.fruit.interval() == pytest.approx(estimate_csv(SURVEY_CSV).farm.fruit.interval())
    assert survey.farm.fruit_change is None
    assert survey.left_out == []


def test_blocks_on_different_dates_are_all_in_the_total(estimate_csv):
    survey = estimate_csv("block," + HEADER + add_date("A,2024-06-01", ROWS) + add_date("B,2024-08-01", LATER_ROWS))
    assert survey.farm.fruit.value == pytest.approx(45_000)


def test_manual_counts_between_rounds_calibrate_the_nearer_one(estimate_csv):
    views = [f"{tree},100," for tree in range(1, 7)]
    text = HEADER + add_date("2024-06-01", ROWS) + add_date("2024-07-02", views)
    (block,) = estimate_csv(text + add_date("2024-07-01", ["4,,300", "5,,300", "6,,300"])).blocks
    assert [result.factor.value for result in block.dates] == pytest.approx([2, 3])


def test_ambiguous_dates_of_repeated_trees_are_rejected(estimate_csv):
    text = HEADER + add_date("01/02/2024", ROWS) + add_date("02/01/2024", LATER_ROWS)
    with pytest.raises(DrupeError, match="ambiguous"):
        estimate_csv(text)
    assert estimate_csv(text, date_order="mdy").farm.fruit_change.value == pytest.approx(-15_000)
    assert estimate_csv(text, date_order="dmy").farm.fruit_change.value == pytest.approx(15_000)


def test_factor_of_another_date_is_used_only_on_request(estimate_csv):
    text = HEADER + add_date("2024-06-01", [f"{tree},400," for tree in range(1, 7)]) + add_date("2024-07-01", ROWS)
    (block,) = estimate_csv(text).blocks
    assert block.fruit_change is None
    assert block.visible_fruit_change.value == pytest.approx(-5000)
    assert estimate_csv(text, borrow_factor=True).blocks[0].fruit_change.value == pytest.approx(-10_000)


def test_difference_of_manual_counts_matches_paired_t_interval():
    first, last = np.random.default_rng(0).gamma(5, 100, (2, 12))
    samples = map(LinearizedSample.from_total, (first, last))
    change = estimate_difference(100 * (last - first).mean(), *samples, 100, "")
    low, high = stats.ttest_rel(last, first).confidence_interval()
    assert change.compute_half_width() == pytest.approx(100 * (high - low) / 2 * (1 - 12 / 100) ** 0.5)


@pytest.mark.parametrize("offset", [0, 30])
def test_difference_has_nominal_coverage_when_the_factor_changes(offset):
    rng, hits = np.random.default_rng(0), []
    first_counts = rng.gamma(5, 100, 400).astype(int)
    last_counts = rng.binomial(first_counts, rng.beta(15, 5, 400))
    for _ in range(1000):
        order, samples = rng.permutation(400), []
        for counts, factor, start in ((first_counts[order], 1.8, 0), (last_counts[order], 1.2, offset)):
            visible, manual = np.full((2, 400), np.nan)
            visible[start : start + 60] = rng.poisson(counts[start : start + 60] / factor * rng.lognormal(0, 0.15, 60))
            manual[40:52] = counts[40:52]
            samples.append(LinearizedSample.from_ratio(visible, manual))
        value = 400 * (np.nanmean(samples[1].predictions) - np.nanmean(samples[0].predictions))
        low, high = estimate_difference(value, *samples, 400, "").interval()
        hits.append(low <= last_counts.sum() - first_counts.sum() <= high)
    assert 0.93 <= np.mean(hits) <= 0.97
