"""The coverage of the forecast's 95 % intervals, and a backtest of the growth model.

    python benchmarks/forecast.py DATA [change] [estimator] [grades] [ripeness] [growth]

The trees are those of DATA/tree-yields. Camera counts, drop, sizes and stages are simulated. The backtest uses the
calliper measurements in DATA/apple-growth.
"""

import sys
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np

from drupe.survey.blocks import Block
from drupe.survey.grades import parse_grades
from drupe.survey.growth import forecast_growth, read_tagged_fruit
from drupe.survey.harvest import HarvestAdjustment, forecast_harvest
from drupe.survey.records import SurveyRecord, TreeName
from drupe.survey.size_distribution import SizeSample
from drupe.survey.size_samples import SizedFruit
from drupe.survey.stage_fractions import estimate_stage_fractions
from drupe.survey.time_series import estimate_blocks
from drupe.survey.trees import Tree
from drupe.survey.uncertainty import Estimate
from drupe.survey.yield_estimates import estimate_block_yield

TRIAL_COUNT = 1000
FRUIT_PER_POUND = 5
DATES = date(2026, 6, 1), date(2026, 7, 1)


def create_trees(indices, visible_counts, true_counts, measured_indices, day=None) -> list[Tree]:
    trees = []
    for index in indices:
        view = SurveyRecord("", TreeName("A", "", str(index)), visible_count=visible_counts[index])
        trees.append(Tree(view.name, [view], true_counts[index] if index in measured_indices else None, date=day))
    return trees


def is_covered(estimate: Estimate, true_value: float) -> bool:
    low, high = estimate.interval()
    return low <= true_value <= high


def simulate_change(first_counts, sample_size, measured_count, last_factor, shared_fraction, is_remeasured) -> str:
    """Each tree keeps 75 % of its fruit on average. Its visibility has a lasting part and a part for each date."""
    rng, hits, tree_count = np.random.default_rng(0), [], len(first_counts)
    last_counts = rng.binomial(first_counts, rng.beta(15, 5, tree_count))
    offset = round(sample_size * (1 - shared_fraction))
    for _ in range(TRIAL_COUNT):
        order, visibility, trees = rng.permutation(tree_count), rng.lognormal(0, 0.1, tree_count), []
        priorities = rng.random(tree_count)
        for day, counts, factor, start in zip(
            DATES, (first_counts, last_counts), (1.8, last_factor), (0, offset), strict=True
        ):
            indices = order[start : start + sample_size]
            priorities = priorities if is_remeasured else rng.random(tree_count)
            measured_indices = set(indices[np.argsort(priorities[indices])[:measured_count]])
            visible_counts = rng.poisson(counts / factor * visibility * rng.lognormal(0, 0.1, tree_count))
            trees += create_trees(indices, visible_counts, counts, measured_indices, day)
        (result,) = estimate_blocks([Block("A", tree_count)], [trees], False)
        hits.append(is_covered(result.fruit_change, last_counts.sum() - first_counts.sum()))
    return f"{np.mean(hits):.1%}"


def simulate_estimator(true_counts, measured_count, camera_std) -> str:
    """The coverage of the rule, of the calibrated estimator and of the narrower one, and the rate of switching."""
    rng, rows, tree_count = np.random.default_rng(0), [], len(true_counts)
    for _ in range(TRIAL_COUNT):
        indices = rng.permutation(tree_count)[:40]
        visible_counts = rng.poisson(true_counts / 1.8 * rng.lognormal(0, camera_std, tree_count))
        trees = create_trees(indices, visible_counts, true_counts, set(indices[:measured_count]))
        result = estimate_block_yield(Block("A", tree_count), trees)
        candidates = result.calibrated or result.hand_only, result.hand_only
        estimates = result.fruit, candidates[0], min(candidates, key=Estimate.compute_half_width)
        rows.append(
            [*(is_covered(estimate, true_counts.sum()) for estimate in estimates), result.method != "calibrated"]
        )
    return " / ".join(f"{100 * value:.1f}" for value in np.mean(rows, 0))


def simulate_grades(true_counts, sized_tree_count, fruit_per_tree) -> str:
    """Diameters are 70 mm, with standard deviations of 3 mm between trees and 6 mm within them."""
    rng, hits, tree_count = np.random.default_rng(0), [], len(true_counts)
    block = Block("A", tree_count, grades=parse_grades("60mm; 70mm; 80mm"), carton_kg=18)
    tree_indices = np.repeat(np.arange(tree_count), true_counts)
    diameters_mm = rng.normal(70, 3, tree_count)[tree_indices] + rng.normal(0, 6, len(tree_indices))
    grams = 4.5e-4 * diameters_mm**3 * rng.lognormal(0, 0.05, len(diameters_mm))
    grade_indices, offsets = np.digitize(diameters_mm, [60, 70, 80]), np.cumsum(true_counts) - true_counts
    true_values = np.array([np.bincount(grade_indices), np.bincount(grade_indices, grams / 1000)]).T
    for _ in range(TRIAL_COUNT):
        indices = rng.permutation(tree_count)[:60]
        visible_counts = rng.poisson(true_counts / 1.8 * rng.lognormal(0, 0.15, tree_count))
        fruits = [
            SizedFruit("", index, diameters_mm[offsets[index] + position], grams[offsets[index] + position])
            for index in indices[-sized_tree_count:]
            if true_counts[index]
            for position in rng.integers(true_counts[index], size=fruit_per_tree)
        ]
        sample = SizeSample(fruits, "sizes")
        weighed_block = replace(block, fruit_grams=sample.estimate_mean_grams())
        result = estimate_block_yield(
            weighed_block, create_trees(indices, visible_counts, true_counts, set(indices[:12]))
        )
        grades = forecast_harvest(result, weighed_block, HarvestAdjustment(), sample, [], None).sizes.grades
        hits.append(
            [
                (is_covered(grade.fruit, fruit), is_covered(grade.kilograms, kilograms))
                for grade, (fruit, kilograms) in zip(grades, true_values, strict=True)
            ]
        )
    coverage = 100 * np.mean(hits, 0)
    return " / ".join(f"{values.min():.1f} to {values.max():.1f}" for values in coverage.T)


def simulate_ripeness(true_counts, sample_size) -> str:
    rng, hits = np.random.default_rng(0), []
    stage_counts = rng.multinomial(true_counts // 2, rng.dirichlet([0.5, 3, 6.5], len(true_counts)))
    true_fractions = stage_counts.sum(0) / stage_counts.sum()
    for _ in range(TRIAL_COUNT):
        name = TreeName("A", "", "")
        views = [
            SurveyRecord("", name, visible_count=counts.sum(), stage_counts=tuple(counts))
            for counts in rng.permutation(stage_counts)[:sample_size]
        ]
        fractions = estimate_stage_fractions([Tree(name, [view]) for view in views], "")
        hits.append(list(map(is_covered, fractions.values(), true_fractions)))
    return " / ".join(f"{100 * value:.1f}" for value in np.mean(hits, 0))


def backtest_growth(path: Path) -> None:
    fruits, harvest_date = read_tagged_fruit(path), date(2022, 10, 12)
    fruits = [fruit for fruit in fruits if harvest_date in fruit.diameters_mm]
    true_mm = np.mean([fruit.diameters_mm[harvest_date] for fruit in fruits if not fruit.is_reference])
    print(f"\nThe measured mean on {harvest_date} is {true_mm:.1f} mm.")
    for last_date in (date(2022, 7, 7), date(2022, 7, 20), date(2022, 8, 11), date(2022, 9, 7), date(2022, 9, 28)):
        known_fruits = [
            replace(fruit, diameters_mm={day: size for day, size in fruit.diameters_mm.items() if day <= last_date})
            for fruit in fruits
        ]
        growth = forecast_growth(known_fruits, harvest_date)
        low, high = growth.diameter_mm.interval()
        print(
            f"| {last_date} | {len(growth.last_diameters_mm)} fruit | {growth.diameter_mm.value:.1f} ({low:.1f} to "
            f"{high:.1f}) | {growth.diameter_mm.value - true_mm:+.1f} mm |"
        )


SIMULATIONS = {
    "change": (
        simulate_change,
        [
            (60, 12, 1.8, 1, True),
            (60, 12, 1.2, 1, True),
            (60, 12, 1.2, 0.5, True),
            (60, 12, 1.2, 1, False),
            (60, 12, 1.2, 0, False),
            (30, 5, 1.2, 1, True),
        ],
    ),
    "estimator": (simulate_estimator, [(3, 0.15), (3, 0.6), (5, 0.6), (12, 0.6)]),
    "grades": (simulate_grades, [(20, 10), (10, 5)]),
    "ripeness": (simulate_ripeness, [(15,), (60,)]),
}

if __name__ == "__main__":
    data_directory, names = Path(sys.argv[1]), sys.argv[2:] or [*SIMULATIONS, "growth"]
    orchards = {
        path.stem: (np.loadtxt(path, skiprows=1, usecols=2) * FRUIT_PER_POUND).astype(int)
        for path in sorted(data_directory.glob("tree-yields/*.tsv"))
    }
    for name in filter(SIMULATIONS.__contains__, names):
        simulate, designs = SIMULATIONS[name]
        print(f"\n| {name} | {' | '.join(orchards)} |")
        for design in designs:
            print(f"| {design} | {' | '.join(simulate(counts, *design) for counts in orchards.values())} |", flush=True)
    if "growth" in names:
        backtest_growth(data_directory / "apple-growth/callipers.csv")
