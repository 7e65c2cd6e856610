"""Coverage of the survey's 95 % confidence intervals, on real orchards with simulated camera counts.

    python benchmarks/intervals.py DATA/tree-yields

Trees are selected as `drupe plan` selects them. The camera's count is Poisson around each tree's crop divided by the
hidden-fruit factor, which varies by 15 % between trees.
"""

import sys
from pathlib import Path

import numpy as np

from drupe.survey.blocks import Block
from drupe.survey.estimators import estimate_calibrated_total, estimate_total
from drupe.survey.sampling_plan import PlanAssumptions, SamplingPlan, plan_block, select_trees

TRIAL_COUNT = 10_000
FRUIT_PER_POUND = 5


def read_orchard(path: Path) -> np.ndarray:
    """Each tree's fruit count, shaped (rows, columns)."""
    rows, columns, pounds = np.loadtxt(path, skiprows=1, unpack=True)
    return FRUIT_PER_POUND * pounds[np.lexsort((columns, rows))].reshape(len(set(rows)), -1)


def measure_coverage(true_counts: np.ndarray, plan: SamplingPlan, factor: float) -> tuple[float, float]:
    """The coverage, and the mean width relative to that of the manual counts alone."""
    rng, intervals, manual_intervals = np.random.default_rng(0), [], []
    for _ in range(TRIAL_COUNT):
        tree_indices, measured_indices = select_trees(plan, rng)
        sample, is_measured = true_counts[tree_indices], np.isin(tree_indices, list(measured_indices))
        visible_counts = rng.poisson(sample / factor * rng.lognormal(0, 0.15, len(sample))).astype(float)
        manual_counts = np.where(is_measured, sample, np.nan)
        intervals.append(estimate_calibrated_total(visible_counts, manual_counts, len(true_counts), "").interval())
        manual_intervals.append(estimate_total(sample[is_measured], len(true_counts), "").interval())
    low, high = np.transpose(intervals)
    coverage = np.mean((low <= true_counts.sum()) & (true_counts.sum() <= high))
    return coverage, np.diff(intervals).mean() / np.diff(manual_intervals).mean()


def list_designs(grid: np.ndarray) -> dict[str, tuple[SamplingPlan, float]]:
    """Each design's plan and hidden-fruit factor."""
    block = Block("", grid.size)
    sizes = {
        "80 photographed, 12 hand-counted": (80, 12, 1.8),
        "80 and 5": (80, 5, 1.8),
        "all and 12": (grid.size, 12, 1.8),
        "80 and 12, with a factor of 0.8": (80, 12, 0.8),
        "one tree a row, 5 hand-counted": (len(grid), 5, 1.8),
    }
    designs = {name: (SamplingPlan(block, *counts, 0, 0), factor) for name, (*counts, factor) in sizes.items()}
    return {"the default plan": (plan_block(block, PlanAssumptions()), 1.8)} | designs


def main() -> None:
    orchards = {path.stem: read_orchard(path) for path in sorted(Path(sys.argv[1]).glob("*.tsv"))}
    cells: dict[str, list[str]] = {}
    for grid in orchards.values():
        by_layout = [
            {name: measure_coverage(layout.ravel(), *design) for name, design in list_designs(layout).items()}
            for layout in (grid, grid.T)
        ]
        for name in by_layout[0]:
            (row_coverage, width), (column_coverage, _) = (results[name] for results in by_layout)
            cells.setdefault(name, []).append(f"{row_coverage:.1%}, {column_coverage:.1%}; {width:.2f}")
    print(f"| Design | {' | '.join(orchards)} |")
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
