"""Each block's estimates on all of its dates, the borrowing of factors, and the change between the dates."""

import datetime
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.i18n import Message
from drupe.survey.blocks import Block
from drupe.survey.change import LinearizedSample, estimate_difference
from drupe.survey.trees import Tree
from drupe.survey.uncertainty import Difference, Estimate
from drupe.survey.yield_estimates import YieldEstimate, apply_borrowed_factors, apply_factor, estimate_block_yield


def estimate_blocks(
    blocks: Sequence[Block], trees: Sequence[Sequence[Tree]], borrow_factor: bool
) -> list[YieldEstimate]:
    """Return each block's estimate on its latest date, with the `dates` and changes filled in.

    Args:
        blocks: The surveyed blocks.
        trees: Each block's trees, of all dates.
        borrow_factor: Whether a date with no factor takes that of the block's nearest date, or else that of the other
            blocks of its crop.
    """
    rounds = list(map(_group_by_date, trees))
    series = [
        [estimate_block_yield(block, round_trees) for round_trees in block_rounds]
        for block, block_rounds in zip(blocks, rounds, strict=True)
    ]
    if borrow_factor:
        own_results = [results[-1] for results in series]
        latest_results = apply_borrowed_factors(own_results, {block.name: block for block in blocks})
        for index, (block, results) in enumerate(zip(blocks, series, strict=True)):
            if not any(result.factor for result in results):
                results[-1] = latest_results[index]
            series[index] = _borrow_between_dates(results, block)
    return list(map(_summarize_series, blocks, series, rounds))


def _group_by_date(trees: Sequence[Tree]) -> list[list[Tree]]:
    trees_by_date = defaultdict(list)
    for tree in trees:
        trees_by_date[tree.date or datetime.date.max].append(tree)
    return [trees_by_date[day] for day in sorted(trees_by_date)]


def _borrow_between_dates(results: list[YieldEstimate], block: Block) -> list[YieldEstimate]:
    donors = [(index, result) for index, result in enumerate(results) if result.factor]

    def borrow_nearest_factor(index: int, result: YieldEstimate) -> YieldEstimate:
        _, donor = min(donors, key=lambda item: abs(item[0] - index))
        note = Message(
            "The hidden-fruit factor is that of {date}. The range cannot allow for fruit that became easier or "
            "harder to see.",
            date=str(donor.date),
        )
        return apply_factor(result, donor.factor, donor.measure, block, note) if donor.factor else result

    return [borrow_nearest_factor(*item) for item in enumerate(results)] if donors else results


def _summarize_series(block: Block, results: list[YieldEstimate], rounds: list[list[Tree]]) -> YieldEstimate:
    *earlier_results, last = results
    if last.date is None:
        return last
    # The fruit weight is the latest date's, so it gives no kilograms for an earlier one.
    dates = [
        replace(result, kilograms=None, fruit_grams=None, measured_grams=None)
        if result.measure == "counted"
        else result
        for result in earlier_results
    ]
    notes = [
        Message("{subject}: {detail}", subject=str(result.date), detail=note)
        for result in dates
        for note in result.notes
    ]
    summary = replace(last, dates=[*dates, last], notes=[*last.notes, *notes])
    if not earlier_results:
        return summary
    first, keys = results[0], list(dict.fromkeys(tree.name.key for tree in (*rounds[0], *rounds[-1])))
    first_values, last_values = _align_values(rounds[0], first, keys), _align_values(rounds[-1], last, keys)
    if first.visible_fruit and last.visible_fruit:
        visible_change = estimate_difference(
            last.visible_fruit.value - first.visible_fruit.value,
            LinearizedSample.from_total(first_values[0]),
            LinearizedSample.from_total(last_values[0]),
            block.tree_count,
            f"change in {block.name}",
        )
        summary = replace(summary, visible_fruit_change=visible_change)
    if not (first.fruit and last.fruit):
        note = Message("The change in fruit is not given, because it needs hand counts on the first and last dates.")
        return replace(summary, notes=[*summary.notes, note])
    first_terms, first_error = _linearize(first, *first_values, block)
    last_terms, last_error = _linearize(last, *last_values, block)
    value = last.fruit.value - first.fruit.value
    if (first.method == "borrowed factor") != (last.method == "borrowed factor") and first.factor == last.factor:
        # One factor for both dates: its error scales the difference.
        first_terms, first_error = _linearize(replace(first, method="borrowed factor"), *first_values, block)
        last_terms, last_error = _linearize(replace(last, method="borrowed factor"), *last_values, block)
    change = estimate_difference(value, first_terms, last_terms, block.tree_count, f"change in {block.name}")
    return replace(summary, fruit_change=change + Difference(0, (last_error + first_error * -1).errors))


def _align_values(
    trees: list[Tree], result: YieldEstimate, keys: list[tuple[str, ...]]
) -> tuple[FloatArray, FloatArray]:
    """Return the visible counts and the measurements of the trees that `keys` name, with NaN for missing ones."""
    values = {tree.name.key: (tree.visible_count, tree.get_measurement(result.measure)) for tree in trees}
    visible, manual = np.array([values.get(key, (None, None)) for key in keys], float).T
    return visible, manual


def _linearize(
    result: YieldEstimate, visible: FloatArray, manual: FloatArray, block: Block
) -> tuple[LinearizedSample, Estimate]:
    """Return the trees' terms in fruit, and the total with only the errors that do not come from these trees."""
    to_fruit = Estimate(1)
    if result.measure == "harvested_kg" and block.fruit_grams:
        to_fruit = (block.fruit_grams * 1e-3).invert()
    if result.method == "borrowed factor" and result.factor:
        factor = result.factor * to_fruit
        return LinearizedSample.from_total(visible * factor.value), factor * float(
            np.nanmean(visible) * block.tree_count
        )
    total = to_fruit * ((result.fruit.value if result.fruit else 0) / to_fruit.value)
    if result.method == "calibrated":
        return LinearizedSample.from_ratio(visible, manual * to_fruit.value), total
    return LinearizedSample.from_total(manual * to_fruit.value), total
