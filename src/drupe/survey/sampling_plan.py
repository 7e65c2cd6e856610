"""Sample sizes for a two-phase survey, and the selection of its trees."""

import importlib
import math
from bisect import bisect_left
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from drupe.errors import UsageError
from drupe.io.html_table import render_html_table
from drupe.survey.blocks import Block
from drupe.survey.uncertainty import ErrorSource, Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TREES = 10_000_000
MAX_VIEWS = 26  # the sides are named A to Z

_MIN_PLANNED_MANUAL_COUNTS = 5
_CANDIDATE_COUNT = 200  # second-phase sample sizes that are tried, in geometric progression


@dataclass(frozen=True)
class PlanAssumptions:
    """The inputs of a plan. All but `effort` are in percent."""

    precision: float = 10  # the target half-width of the 95 % confidence interval
    tree_variation: float = 50  # the coefficient of variation of the trees' crops
    factor_variation: float = 20  # the standard deviation of the residuals from the ratio, relative to the mean crop
    effort: float = 10  # the number of trees that can be photographed in the time of one manual count

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value < math.inf:
                raise UsageError(f"{name} must be above zero, got {value}")


@dataclass(frozen=True)
class SamplingPlan:
    """The sample sizes for one block."""

    block: Block
    photographed_count: int
    measured_count: int  # of the photographed trees, those to count manually
    precision: float  # the expected half-width of the interval, in percent
    manual_only_count: int  # the manual counts that reach the target without a camera

    def to_dict(self) -> dict[str, Any]:
        return {
            "block": self.block.name,
            "photograph": self.photographed_count,
            "hand_count": self.measured_count,
            "precision": self.precision,
            "hand_count_alone": self.manual_only_count,
            "trees": self.block.tree_count,
        }


class SheetRow(NamedTuple):
    """A row of the field sheet: one view of a selected tree. The last three columns are filled in by the user."""

    block: str
    row: int | None
    tree: int
    side: str
    task: str
    photo: str | None = None
    seen: int | None = None
    counted: int | None = None

    @property
    def needs_manual_count(self) -> bool:
        return self.task != "photograph"


@dataclass(frozen=True)
class SurveyPlan:
    """The result of `plan_survey`."""

    assumptions: PlanAssumptions
    blocks: list[SamplingPlan]
    sheet: list[SheetRow]

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `drupe plan --json` prints."""
        return {"assumed": asdict(self.assumptions), "blocks": [plan.to_dict() for plan in self.blocks]}

    def to_pandas(self) -> Any:
        """Return the field sheet as a DataFrame, which `estimate` accepts once it is filled in."""
        return importlib.import_module("pandas").DataFrame(self.sheet)

    def plot(self) -> "Figure":
        """Plot the positions of the selected trees in each block."""
        from drupe.visualization.result_plots.survey import plot_selected_trees

        return plot_selected_trees(self.sheet)

    def _repr_html_(self) -> str:
        return render_html_table("Trees to sample", (plan.to_dict() for plan in self.blocks))


def plan_block(block: Block, assumptions: PlanAssumptions) -> SamplingPlan:
    """Find the sample sizes of least effort that are expected to reach the target precision."""
    tree_count = block.tree_count
    if tree_count > MAX_TREES:
        raise UsageError(f"block {block.name}: {tree_count:,} trees is more than the limit of {MAX_TREES:,}")

    def compute_precision(photographed_count: int, measured_count: int) -> float:
        tree_error = assumptions.tree_variation * (1 / photographed_count - 1 / tree_count) ** 0.5
        factor_error = assumptions.factor_variation * (1 / measured_count - 1 / photographed_count) ** 0.5
        errors = {
            ErrorSource("trees", "", max(photographed_count - 1, 1)): tree_error,
            ErrorSource("factor", "", max(measured_count - 1, 1)): factor_error,
        }
        return Estimate(0, errors).interval()[1]

    def meets_target(photographed_count: int, measured_count: int) -> bool:
        return compute_precision(photographed_count, measured_count) <= assumptions.precision

    min_count = min(_MIN_PLANNED_MANUAL_COUNTS, tree_count)
    manual_only_count = min_count + bisect_left(range(min_count, tree_count), True, key=lambda n: meets_target(n, n))
    candidates = [(manual_only_count, manual_only_count)]
    measured_counts = np.geomspace(min_count, manual_only_count, _CANDIDATE_COUNT).round().astype(int)
    for measured_count in np.unique(measured_counts).tolist():
        extra_count = bisect_left(
            range(measured_count, tree_count), True, key=lambda n: meets_target(n, measured_count)
        )
        if meets_target(measured_count + extra_count, measured_count):
            candidates.append((measured_count + extra_count, measured_count))
    best = min(candidates, key=lambda candidate: candidate[0] + assumptions.effort * candidate[1])
    return SamplingPlan(block, *best, compute_precision(*best), manual_only_count)


def select_trees(plan: SamplingPlan, rng: np.random.Generator) -> tuple[list[int], set[int]]:
    """Return the zero-based indices of the trees to photograph, and the subset to count manually."""
    measured_positions = _draw_stratified_sample(plan.measured_count, plan.photographed_count, rng)
    tree_indices = _draw_stratified_sample(plan.photographed_count, plan.block.tree_count, rng)
    return tree_indices, {tree_indices[position] for position in measured_positions}


def generate_sheet_rows(
    plan: SamplingPlan, trees_per_row: int | None, view_count: int, rng: np.random.Generator
) -> list[SheetRow]:
    """Select the trees, and return `view_count` rows for each. Trees are numbered by row if `trees_per_row` is set."""
    tree_indices, measured_indices = select_trees(plan, rng)
    rows = []
    for index in tree_indices:
        row, tree = (index // trees_per_row + 1, index % trees_per_row + 1) if trees_per_row else (None, index + 1)
        for view_index in range(view_count):
            is_measured = index in measured_indices and view_index == 0
            task = "photograph, and count the whole tree" if is_measured else "photograph"
            rows.append(SheetRow(plan.block.name, row, tree, chr(ord("A") + view_index), task))
    return rows


def _draw_stratified_sample(sample_size: int, population_size: int, rng: np.random.Generator) -> list[int]:
    """Draw one index from each of `sample_size` consecutive strata, in ascending order.

    A fixed step could coincide with the row length, and put the whole sample in one column. The strata start at a
    random offset, which equalizes the inclusion probabilities when their sizes differ by one.
    """
    bounds = np.arange(sample_size + 1) * population_size // sample_size
    indices = rng.integers(bounds[:-1], bounds[1:]) + rng.integers(population_size)
    return np.sort(indices % population_size).tolist()
