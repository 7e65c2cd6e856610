import numpy as np
import pytest
from scipy import stats

from drupe.survey.blocks import Block
from drupe.survey.estimators import estimate_calibrated_total, estimate_total
from drupe.survey.records import SurveyRecord, TreeName
from drupe.survey.sampling_plan import PlanAssumptions, plan_block
from drupe.survey.trees import Tree
from drupe.survey.uncertainty import ErrorSource, Estimate
from drupe.survey.yield_estimates import apply_borrowed_factors, estimate_block_yield, sum_block_yields

TREE_COUNT = 600
TRUE_COUNTS = np.random.default_rng(0).gamma(5, 100, TREE_COUNT).round()


def simulate_sample(rng, photographed_count, measured_count, factor=1.8):
    true_counts = rng.permutation(TRUE_COUNTS)[:photographed_count]
    visible_counts = rng.poisson(true_counts / factor * rng.lognormal(0, 0.15, photographed_count)).astype(float)
    return visible_counts, np.where(np.arange(photographed_count) < measured_count, true_counts, np.nan)


def create_trees(block, visible_counts, manual_counts):
    trees = []
    for index, (visible_count, manual_count) in enumerate(zip(visible_counts, manual_counts, strict=True)):
        view = SurveyRecord("", TreeName(block, "", str(index)), visible_count=visible_count)
        trees.append(Tree(view.name, [view], None if np.isnan(manual_count) else manual_count))
    return trees


def compute_coverage(estimates, true_value):
    return np.mean([low <= true_value <= high for low, high in (estimate.interval() for estimate in estimates)])


def test_total_matches_scipy_t_interval():
    values = TRUE_COUNTS[:20]
    expected = stats.t.interval(0.95, 19, values.mean(), stats.sem(values) * (1 - 20 / 100) ** 0.5)
    assert estimate_total(values, 100, "a").interval() == pytest.approx(100 * np.array(expected))
    assert estimate_total(values, 20, "a").interval() == pytest.approx((values.sum(),) * 2)


@pytest.mark.parametrize("design", [(80, 12, 1.8), (80, 5, 1.8), (600, 12, 1.8), (80, 12, 0.8)])
def test_calibrated_total_has_nominal_coverage(design):
    rng = np.random.default_rng(1)
    estimates = [estimate_calibrated_total(*simulate_sample(rng, *design), TREE_COUNT, "a") for _ in range(1000)]
    assert 0.925 <= compute_coverage(estimates, TRUE_COUNTS.sum()) <= 0.975
    assert np.mean([estimate.value for estimate in estimates]) == pytest.approx(TRUE_COUNTS.sum(), rel=0.01)


def test_shared_errors_add_linearly_and_independent_errors_in_quadrature():
    first, second = (Estimate(10, {ErrorSource("weight", sample_name, 9): 3}) for sample_name in "ab")
    assert (first + first).variance == 36
    assert (first + second).variance == 18
    assert (first * second).variance == 2 * 30**2
    assert (first * first.invert()).value == pytest.approx(1)
    assert (first * first.invert()).variance == pytest.approx(0)


def test_farm_interval_includes_borrowed_factor_error():
    rng, blocks = np.random.default_rng(2), {name: Block(name, TREE_COUNT) for name in "ABCD"}
    estimates = []
    for _ in range(400):
        results = [
            estimate_block_yield(block, create_trees(name, *simulate_sample(rng, 100, 10 * (name == "A"))))
            for name, block in blocks.items()
        ]
        estimates.append(sum_block_yields(apply_borrowed_factors(results, blocks)).fruit)
    assert 0.92 <= compute_coverage(estimates, 4 * TRUE_COUNTS.sum()) <= 0.98


def test_plan_reaches_target_precision():
    plan, rng = plan_block(Block("a", TREE_COUNT), PlanAssumptions(10, 45, 17)), np.random.default_rng(3)
    samples = (simulate_sample(rng, plan.photographed_count, plan.measured_count) for _ in range(300))
    estimates = [estimate_calibrated_total(*sample, TREE_COUNT, "a") for sample in samples]
    half_widths = [np.diff(estimate.interval()) / 2 / estimate.value for estimate in estimates]
    assert np.mean(half_widths) == pytest.approx(0.1, abs=0.012)
    assert plan.measured_count < plan.manual_only_count / 2
