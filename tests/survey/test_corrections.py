"""Surveys of a simulated orchard with a known crop, in which a person corrects some of the images."""

from dataclasses import replace

import numpy as np
import pytest

from drupe.survey.blocks import Block
from drupe.survey.corrections import ReviewedRecord, select_consistent_counts
from drupe.survey.estimation import HarvestAdjustment, estimate_from_trees
from drupe.survey.records import SurveyRecord, TreeName
from drupe.survey.trees import assemble_trees

TRUE_COUNTS = np.random.default_rng(0).gamma(5, 100, 400).round()
PHOTOGRAPHED_COUNT, MEASURED_COUNT = 40, 10
IS_MEASURED = np.arange(PHOTOGRAPHED_COUNT) < MEASURED_COUNT
# Each selects the checked trees, given their numbers of false negatives.
REVIEW_POLICIES = {
    "measured": lambda miss_counts: IS_MEASURED,
    "unmeasured": lambda miss_counts: ~IS_MEASURED,
    "worst unmeasured": lambda miss_counts: (miss_counts > np.median(miss_counts)) & ~IS_MEASURED,
}


def simulate_reviews(rng, select_checked, block="A", measured_count=MEASURED_COUNT):
    """About half of a tree's fruit is visible, and the model detects about 70 % of that."""
    true_counts = rng.permutation(TRUE_COUNTS)[:PHOTOGRAPHED_COUNT]
    visible_counts = rng.poisson(true_counts / 2 * rng.lognormal(0, 0.1, PHOTOGRAPHED_COUNT))
    predicted_counts = rng.binomial(visible_counts, rng.uniform(0.5, 0.9, PHOTOGRAPHED_COUNT))
    is_checked = select_checked(visible_counts - predicted_counts)
    reviews = []
    for index, corrected_count in enumerate(np.where(is_checked, visible_counts, predicted_counts)):
        manual_count = true_counts[index] if index < measured_count else None
        name = TreeName(block, "", str(index))
        record = SurveyRecord("", name, visible_count=predicted_counts[index], manual_count=manual_count)
        reviews.append(ReviewedRecord(record, corrected_count, is_checked[index]))
    return reviews


def estimate_farm_fruit(records, borrow_factor=False):
    blocks = {name.lower(): Block(name, len(TRUE_COUNTS)) for name in {record.name.block for record in records}}
    trees = assemble_trees(records, None, None, [], print)
    return estimate_from_trees(trees, blocks, [], borrow_factor, HarvestAdjustment()).farm.fruit


@pytest.mark.parametrize("policy", REVIEW_POLICIES)
def test_partial_corrections_leave_estimate_unbiased(policy):
    rng, true_total = np.random.default_rng(1), TRUE_COUNTS.sum()
    surveys = [simulate_reviews(rng, REVIEW_POLICIES[policy]) for _ in range(300)]
    estimates = [estimate_farm_fruit(select_consistent_counts(reviews, False, [])) for reviews in surveys]
    naive_estimates = [
        estimate_farm_fruit([replace(review.record, visible_count=review.corrected_count) for review in reviews])
        for reviews in surveys[:50]
    ]
    assert np.mean([estimate.value for estimate in estimates]) == pytest.approx(true_total, rel=0.02)
    assert np.mean([low <= true_total <= high for low, high in (estimate.interval() for estimate in estimates)]) >= 0.92
    assert np.mean([estimate.value for estimate in naive_estimates]) != pytest.approx(true_total, rel=0.15)


def test_checked_block_lends_no_corrected_factor_to_unchecked_block():
    rng, totals = np.random.default_rng(2), []
    for _ in range(150):
        reviews = simulate_reviews(rng, lambda miss_counts: miss_counts >= 0)
        reviews += simulate_reviews(rng, lambda miss_counts: miss_counts < 0, "B", 0)
        totals.append(estimate_farm_fruit(select_consistent_counts(reviews, True, []), borrow_factor=True).value)
    assert np.mean(totals) == pytest.approx(2 * TRUE_COUNTS.sum(), rel=0.03)


def test_corrections_apply_without_factor():
    reviews = simulate_reviews(np.random.default_rng(3), REVIEW_POLICIES["measured"], measured_count=0)
    records = select_consistent_counts(reviews, False, [])
    assert [record.visible_count for record in records] == [review.corrected_count for review in reviews]
