"""The calibrated fruit and kilograms of each sampled tree, on its date."""

from dataclasses import dataclass

from drupe.survey.estimation import Survey
from drupe.survey.stage_fractions import estimate_stage_fractions
from drupe.survey.trees import Tree
from drupe.survey.uncertainty import Proportion


@dataclass(frozen=True, slots=True)
class TreeYield:
    """A tree's manual measurement, or else its visible count times the block's factor. Unknown values are None."""

    tree: Tree
    crop: str
    fruit: float | None
    kilograms: float | None

    @property
    def ripeness(self) -> dict[str, Proportion] | None:
        """The tree's stage fractions. They are computed on access, because the plots do not need them."""
        return estimate_stage_fractions([self.tree], "")


def estimate_tree_yields(survey: Survey) -> list[TreeYield]:
    """Return a result for each of `survey.trees`, without later drop or growth."""
    results = {(block.name, result.date): result for block in survey.blocks for result in block.dates or [block]}
    tree_yields = []
    for tree in survey.trees:
        result = results[tree.name.block, tree.date]
        fruit, kilograms = tree.manual_count, tree.harvested_kg
        if result.factor and not tree.is_measured and (visible_count := tree.visible_count) is not None:
            prediction = result.factor.value * visible_count
            fruit, kilograms = (prediction, None) if result.measure == "counted" else (None, prediction)
        if grams := result.measured_grams:
            fruit = kilograms * 1e3 / grams if fruit is None and kilograms is not None else fruit
            kilograms = fruit * grams / 1e3 if kilograms is None and fruit is not None else kilograms
        tree_yields.append(TreeYield(tree, result.crop, fruit, kilograms))
    return tree_yields
