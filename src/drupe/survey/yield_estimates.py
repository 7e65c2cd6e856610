"""Estimates of the fruit count and mass of each block and of the farm."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Literal

import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.detection.ripeness import RIPENESS_STAGES
from drupe.errors import DrupeError
from drupe.i18n import Message
from drupe.survey.blocks import Block
from drupe.survey.calibration_checks import check_outliers, check_selection_bias, select_manual_estimate
from drupe.survey.estimators import estimate_calibrated_total, estimate_ratio, estimate_total
from drupe.survey.growth import GrowthForecast
from drupe.survey.size_distribution import SizeDistribution
from drupe.survey.stage_fractions import estimate_stage_fractions
from drupe.survey.trees import MEASURES, Measure, Tree
from drupe.survey.uncertainty import ErrorSource, Estimate, Proportion

MIN_MANUAL_COUNTS = 3
ESTIMATE_FIELDS = ("fruit", "kilograms", "tonnes_per_ha", "visible_fruit", "calibrated", "hand_only", "factor")
FORECAST_FIELDS = ("fruit_change", "visible_fruit_change", "fruit_grams", "cartons")

Method = Literal["calibrated", "borrowed factor", "hand counts only", "visible fruit only", "too few trees"]

_METHODS_WEAKEST_FIRST = ("too few trees", "visible fruit only", "borrowed factor", "calibrated", "hand counts only")
_MIN_SAMPLE_SIZE = 2


@dataclass(frozen=True)
class YieldEstimate:
    """The results for a block or for the farm. An estimate that the data cannot give is None."""

    name: str
    tree_count: int
    area_ha: float | None
    photographed_count: int
    measured_count: int  # trees that were counted or harvested manually
    method: Method
    visible_fruit: Estimate | None = None
    fruit: Estimate | None = None
    kilograms: Estimate | None = None
    measure: Measure = "counted"  # the unit of `calibrated`, `hand_only` and `factor`
    calibrated: Estimate | None = None  # the two-phase ratio estimate
    hand_only: Estimate | None = None  # the estimate from the manual measurements alone
    factor: Estimate | None = None  # the manual measurement for each visible fruit
    notes: list[str] = field(default_factory=list)
    crop: str = ""
    date: datetime.date | None = None  # the last day of the latest round
    dates: list["YieldEstimate"] = field(default_factory=list)  # each round as measured, without drop or growth
    fruit_change: Estimate | None = None  # the latest round less the first
    visible_fruit_change: Estimate | None = None
    ripeness: dict[str, Proportion] | None = None  # the fraction of the visible fruit at each stage
    fruit_grams: Estimate | None = None  # the mean weight, with any growth
    measured_grams: float | None = None  # the same without growth
    drop_percent: float = 0
    growth_percent: float = 0
    growth: GrowthForecast | None = None
    sizes: SizeDistribution | None = None
    cartons: Estimate | None = None
    carton_kg: float | None = None
    actual_kg: float | None = None  # the packhouse's figure

    @property
    def tonnes_per_ha(self) -> Estimate | None:
        return self.kilograms * (1e-3 / self.area_ha) if self.kilograms and self.area_ha else None

    @property
    def forecast_error_percent(self) -> float | None:
        """How far the forecast of kilograms is above the packhouse's figure."""
        return 100 * (self.kilograms.value / self.actual_kg - 1) if self.kilograms and self.actual_kg else None

    def describe_sample(self) -> dict[str, object]:
        """Return the sample's sizes and method, under their keys in `estimate.json` and `blocks.csv`."""
        return {
            "trees": self.tree_count,
            "area_ha": self.area_ha,
            "photographed": self.photographed_count,
            "hand_counted": self.measured_count,
            "method": self.method,
        }

    def to_row(self) -> dict[str, object]:
        """Return a row of `blocks.csv`, in which each estimate has three columns."""
        row = {"block": self.name, **self.describe_sample(), "measure": self.measure}
        row |= flatten_estimates({name: getattr(self, name) for name in ESTIMATE_FIELDS})
        row |= {"crop": self.crop or None, "date": self.date and self.date.isoformat(), "actual_kg": self.actual_kg}
        row |= flatten_estimates({name: getattr(self, name) for name in FORECAST_FIELDS})
        return row | flatten_estimates({stage: (self.ripeness or {}).get(stage) for stage in RIPENESS_STAGES})


def flatten_estimates(estimates: Mapping[str, Estimate | None]) -> dict[str, object]:
    """Return the columns `NAME`, `NAME_low` and `NAME_high` of each estimate."""
    columns: dict[str, object] = {}
    for name, estimate in estimates.items():
        values = estimate.to_dict().values() if estimate else [None] * 3
        columns.update(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
    return columns


def estimate_block_yield(block: Block, trees: Sequence[Tree]) -> YieldEstimate:
    """Estimate a block's yield from the sampled trees of one date, by the strongest method that they allow."""
    if len(trees) > block.tree_count:
        raise DrupeError(
            Message(
                "block {name}: the survey names {sample_size} trees, but the block has {tree_count}",
                name=block.name,
                sample_size=len(trees),
                tree_count=block.tree_count,
            )
        )
    measurements = {name: np.array([tree.get_measurement(name) for tree in trees], float) for name in MEASURES}
    measure = max(MEASURES, key=lambda name: np.isfinite(measurements[name]).sum())
    manual, visible = measurements[measure], np.array([tree.visible_count for tree in trees], float)
    has_manual, has_visible = np.isfinite(manual), np.isfinite(visible)
    is_paired = has_manual & has_visible
    notes: list[str] = []
    if unused_count := int((np.isfinite(list(measurements.values())).any(0) & ~has_manual).sum()):
        notes.append(
            Message(
                "Most hand measures are {measure}, so {count} of the other kind were not used.",
                measure=Message("fruit counted by hand") if measure == "counted" else Message("kg harvested"),
                count=unused_count,
            )
        )
    date = trees[0].date
    sample_name = f"{block.name} {date}" if date else block.name
    result = YieldEstimate(
        block.name,
        block.tree_count,
        block.area_ha,
        photographed_count=int(has_visible.sum()),
        measured_count=int(has_manual.sum()),
        method="too few trees",
        visible_fruit=_estimate_total_if_possible(visible[has_visible], block, sample_name),
        hand_only=_estimate_total_if_possible(manual[has_manual], block, sample_name),
        measure=measure,
        notes=notes,
        fruit_grams=block.fruit_grams,
        measured_grams=block.fruit_grams.value if block.fruit_grams else None,
        crop=block.crop,
        date=date,
        ripeness=estimate_stage_fractions(trees, sample_name),
    )
    if is_paired.sum() >= MIN_MANUAL_COUNTS and visible[is_paired].sum() > 0:
        selection_notes = check_selection_bias(visible[is_paired], visible[has_visible & ~is_paired])
        notes += selection_notes + check_outliers(
            [trees[index] for index in np.flatnonzero(is_paired).tolist()], measure
        )
        calibrated = estimate_calibrated_total(visible[has_visible], manual[has_visible], block.tree_count, sample_name)
        factor = estimate_ratio(visible[is_paired], manual[is_paired], sample_name)
        result = replace(result, calibrated=calibrated, factor=factor)
        if result.hand_only and result.measured_count < block.tree_count:
            manual_total = select_manual_estimate(
                calibrated, result.hand_only, visible[is_paired], visible[has_visible]
            )
            if manual_total and not selection_notes:
                notes.append(
                    Message(
                        "The camera's counts agree too poorly with the hand counts to improve on them, so the hand "
                        "counts alone are used. Their range is widened to allow for this choice."
                    )
                )
                return _assign_total(replace(result, method="hand counts only"), manual_total, block)
            return _assign_total(replace(result, method="calibrated"), calibrated, block)
    if result.hand_only and result.measured_count >= min(MIN_MANUAL_COUNTS, block.tree_count):
        return _assign_total(replace(result, method="hand counts only"), result.hand_only, block)
    if result.measured_count:
        notes.append(
            Message(
                "A factor needs at least {count} trees that are both photographed and counted by hand.",
                count=MIN_MANUAL_COUNTS,
            )
        )
    return replace(result, method="visible fruit only") if result.visible_fruit else result


def apply_borrowed_factors(results: Sequence[YieldEstimate], blocks: Mapping[str, Block]) -> list[YieldEstimate]:
    """Give each block that has only visible counts the mean factor of the other blocks of its crop.

    The error includes those factors' sampling errors, and their between-block variance by the method of moments.

    Args:
        results: Each block's own estimate.
        blocks: The blocks, keyed by name.
    """
    updated_results: dict[str, YieldEstimate] = {}
    for crop in dict.fromkeys(result.crop for result in results):
        crop_results = [result for result in results if result.crop == crop]
        updated_results |= {result.name: result for result in _share_factor(crop_results, blocks)}
    return [updated_results[result.name] for result in results]


def apply_factor(result: YieldEstimate, factor: Estimate, measure: Measure, block: Block, note: str) -> YieldEstimate:
    """Return `result` with a borrowed `factor` in the unit of `measure`, if it has only visible counts."""
    if result.method != "visible fruit only" or result.visible_fruit is None:
        return result
    calibrated = factor * result.visible_fruit
    result = replace(result, method="borrowed factor", measure=measure, notes=[*result.notes, note])
    return _assign_total(replace(result, factor=factor, calibrated=calibrated), calibrated, block)


def _share_factor(results: Sequence[YieldEstimate], blocks: Mapping[str, Block]) -> list[YieldEstimate]:
    donors = [result for result in results if result.factor]
    measure: Measure = "counted" if any(donor.measure == "counted" for donor in donors) else "harvested_kg"
    factors = [donor.factor for donor in donors if donor.factor and donor.measure == measure]
    if not factors:
        return list(results)
    mean_factor = reduce(add, factors) * (1 / len(factors))
    total_variance = np.var([factor.value for factor in factors], ddof=1) if len(factors) > 1 else 0.0
    between_variance = max(float(total_variance - np.mean([factor.variance for factor in factors])), 0.0)
    degrees_of_freedom = max(len(factors) - 1, 1)
    between_source = ErrorSource("factor", f"between blocks of {donors[0].crop}", degrees_of_freedom)
    mean_error = {between_source: (between_variance / len(factors)) ** 0.5}
    note = Message("The hidden-fruit factor is borrowed from other blocks.")
    if len(factors) == 1:
        note = Message("{note} With only one to borrow from, the range cannot allow for blocks that differ.", note=note)

    def apply_mean_factor(result: YieldEstimate) -> YieldEstimate:
        block_error = {ErrorSource("factor", f"borrowed by {result.name}", degrees_of_freedom): between_variance**0.5}
        factor = mean_factor + Estimate(0, block_error) + Estimate(0, mean_error)
        return apply_factor(result, factor, measure, blocks[result.name], note)

    return list(map(apply_mean_factor, results))


def sum_block_yields(results: Sequence[YieldEstimate]) -> YieldEstimate:
    """Return the farm's totals. Each is given only if every block has it, and all grow one crop."""
    has_one_crop = len({result.crop for result in results}) == 1
    actual_weights_kg = [result.actual_kg for result in results if result.actual_kg]

    def sum_estimates(field_name: str) -> Estimate | None:
        estimates = [getattr(result, field_name) for result in results]
        return reduce(add, estimates) if has_one_crop and all(estimates) else None

    fruit, kilograms = sum_estimates("fruit"), sum_estimates("kilograms")
    areas_ha = [result.area_ha for result in results if result.area_ha]
    has_one_measure = len({result.measure for result in results}) == 1
    return YieldEstimate(
        "farm",
        tree_count=sum(result.tree_count for result in results),
        area_ha=sum(areas_ha) if len(areas_ha) == len(results) else None,
        photographed_count=sum(result.photographed_count for result in results),
        measured_count=sum(result.measured_count for result in results),
        method=min((result.method for result in results), key=_METHODS_WEAKEST_FIRST.index),
        visible_fruit=sum_estimates("visible_fruit"),
        fruit=fruit,
        kilograms=kilograms,
        measure=results[0].measure,
        calibrated=sum_estimates("calibrated") if has_one_measure else None,
        hand_only=sum_estimates("hand_only") if has_one_measure else None,
        crop=results[0].crop if has_one_crop else "",
        date=max(filter(None, (result.date for result in results)), default=None),
        fruit_change=sum_estimates("fruit_change"),
        visible_fruit_change=sum_estimates("visible_fruit_change"),
        fruit_grams=Estimate(1e3 * kilograms.value / fruit.value) if kilograms and fruit and fruit.value else None,
        cartons=sum_estimates("cartons"),
        actual_kg=sum(actual_weights_kg) if has_one_crop and len(actual_weights_kg) == len(results) else None,
    )


def _estimate_total_if_possible(values: FloatArray, block: Block, sample_name: str) -> Estimate | None:
    is_enough = len(values) >= min(_MIN_SAMPLE_SIZE, block.tree_count)
    return estimate_total(values, block.tree_count, sample_name) if is_enough else None


def _assign_total(result: YieldEstimate, total: Estimate, block: Block) -> YieldEstimate:
    """Set `fruit` and `kilograms` from a `total` in the unit of `result.measure`."""
    fruit_kg = block.fruit_grams and block.fruit_grams * 1e-3
    if result.measure == "counted":
        return replace(result, fruit=total, kilograms=fruit_kg and total * fruit_kg)
    return replace(result, kilograms=total, fruit=fruit_kg and total * fruit_kg.invert())
