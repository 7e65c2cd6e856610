"""A survey's results as translatable sentences."""

import math

from drupe.i18n import Message
from drupe.survey.estimation import Survey
from drupe.survey.grades import SizeUnit
from drupe.survey.records import DEFAULT_BLOCK, format_block_label
from drupe.survey.uncertainty import Estimate
from drupe.survey.yield_estimates import Method, YieldEstimate

METHOD_LABELS: dict[Method, Message] = {
    "calibrated": Message("calibrated"),
    "borrowed factor": Message("borrowed factor"),
    "hand counts only": Message("hand counts only"),
    "visible fruit only": Message("visible fruit only"),
    "too few trees": Message("too few trees"),
}
STAGE_LABELS = {"unripe": Message("Unripe"), "turning": Message("Turning"), "ripe": Message("Ripe")}
MISSING_VALUE = "–"
_SIGNIFICANT_DIGITS = 3
_MIN_MAGNITUDE = 1e-6  # anything smaller is rounding error
_NARROW_INTERVAL_FRACTION = 0.02  # below this relative width, whole units are shown
_SOURCE_AND_REMEDY = {
    "trees": (Message("differences between trees"), Message("photograph more trees")),
    "factor": (Message("the hidden-fruit factor"), Message("hand-count more of the photographed trees")),
    "weight": (Message("the fruit's weight"), Message("weigh more fruit")),
    "growth": (Message("the growth still to come"), Message("measure the tagged fruit again nearer the harvest")),
}


def format_estimate_parts(estimate: Estimate | None) -> tuple[str, str]:
    """Return the rounded value, and the interval, which is empty for an exact or missing estimate."""
    if estimate is None:
        return MISSING_VALUE, ""
    low, high = estimate.interval()
    magnitude = max(abs(estimate.value), (high - low) / 10)
    decimals = _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(magnitude)) if magnitude > _MIN_MAGNITUDE else 0
    if high - low < _NARROW_INTERVAL_FRACTION * magnitude:
        decimals = max(decimals, 0)
    texts = [f"{round(value, decimals):z,.{max(decimals, 0)}f}" for value in (estimate.value, low, high)]
    return texts[0], "" if low == high else Message("{low} to {high}", low=texts[1], high=texts[2])


def format_percent_parts(fraction: Estimate) -> tuple[str, str]:
    """Like `format_estimate_parts`, in whole percent. The interval is rounded outward."""
    low, high = (
        f"{round_outward(100 * bound)}%"
        for round_outward, bound in zip((math.floor, math.ceil), fraction.interval(), strict=True)
    )
    return f"{fraction.value:.0%}", Message("{low} to {high}", low=low, high=high)


def format_size(text: str, unit: SizeUnit) -> Message:
    """Append the unit to a formatted size."""
    return Message("{size} mm", size=text) if unit == "mm" else Message("{size} g", size=text)


def format_block_name(block: YieldEstimate) -> str:
    """Return the name to show, which for a survey that names no block is the whole orchard."""
    return Message("Whole orchard") if block.name == DEFAULT_BLOCK else block.name


def format_estimate(estimate: Estimate | None) -> str:
    """Format an estimate as "value (low to high)"."""
    value, interval = format_estimate_parts(estimate)
    return f"{value} ({interval})" if interval else value


def format_headline(result: YieldEstimate) -> str:
    """Summarize a block or the farm in one line."""
    estimates = {"fruit": result.fruit, "kg": result.kilograms, "t/ha": result.tonnes_per_ha}
    if parts := [f"{format_estimate(estimate)} {unit}" for unit, estimate in estimates.items() if estimate]:
        return "; ".join(parts)
    if result.visible_fruit:
        return f"{format_estimate(result.visible_fruit)} visible fruit, which is not a yield"
    return "no estimate"


def list_assumptions(survey: Survey) -> list[Message]:
    """Return the sentences that say what the intervals assume and omit."""
    sentences = [Message("Ranges are 95 % intervals. They assume that the trees were chosen at random.")]
    drops, growths = ({getattr(block, name) for block in survey.blocks} for name in ("drop_percent", "growth_percent"))
    has_projection = any(block.growth for block in survey.blocks)
    if drops == {0} and growths == {0} and not has_projection:
        return [*sentences, Message("They leave out later drop and growth.")]
    if len(drops) > 1:
        sentences.append(Message("Fruit and mass allow for each block's own drop, taken as exact."))
    elif drop := drops.pop():
        sentences.append(Message("Fruit and mass allow for {drop:g} % drop, taken as exact.", drop=drop))
    else:
        sentences.append(Message("They leave out later drop."))
    if has_projection:
        sentences.append(
            Message("Where fruit were tagged, mass and sizes allow for their projected growth and its error.")
        )
    if len(growths) > 1:
        sentences.append(Message("Mass allows for each block's own growth, taken as exact."))
    elif growth := growths.pop():
        sentences.append(Message("Mass allows for {growth:g} % growth, taken as exact.", growth=growth))
    elif not has_projection:
        sentences.append(Message("They leave out later growth."))
    return sentences


def list_block_notes(survey: Survey) -> list[str]:
    """Return each block's notes, with its name if it has one."""
    return [_attribute_note(block, note) for block in survey.blocks for note in block.notes]


def explain_missing_figures(survey: Survey) -> list[str]:
    """Return a sentence for each block that lacks fruit, tonnes or tonnes per hectare, with the reason."""
    sentences = []
    for block in survey.blocks:
        if not block.fruit and not block.kilograms:
            reason = Message("There is no yield, because too few of the trees were counted by hand.")
        elif not block.kilograms:
            reason = Message("There are no tonnes, because no fruit weight was given.")
        elif not block.fruit:
            reason = Message("There is no number of fruit, because no fruit weight was given.")
        elif not block.area_ha:
            reason = Message("There are no tonnes per hectare, because no area was given.")
        else:
            continue
        sentences.append(_attribute_note(block, reason))
    if len(survey.blocks_by_crop) > 1:
        sentences.append(Message("There is no total for the farm, because its blocks grow different crops."))
    return sentences


def _attribute_note(block: YieldEstimate, note: str) -> str:
    if block.name == DEFAULT_BLOCK:
        return note
    return Message("{subject}: {detail}", subject=format_block_label(block.name), detail=note)


def format_advice(result: YieldEstimate) -> Message:
    """Say which source contributes most of the variance, and what to measure next."""
    estimate = result.kilograms or result.fruit
    if estimate is None and result.method not in ("visible fruit only", "too few trees"):
        return Message("See each block's own figures.")
    if estimate is None:
        return Message(
            "For a yield, hand-count about a dozen of the photographed trees in each block that has no factor."
        )
    if not (fractions := estimate.compute_variance_fractions()):
        return Message("Every tree was counted, so there is no sampling error.")
    cause, fraction = next(iter(fractions.items()))
    source, remedy = _SOURCE_AND_REMEDY[cause]
    if cause == "trees" and result.method == "hand counts only":
        remedy = Message("photograph these trees and many more")
        if result.calibrated:
            remedy = _SOURCE_AND_REMEDY["factor"][1]
    return Message(
        "{fraction:.0%} of the uncertainty comes from {source}. To narrow the range, {remedy}.",
        fraction=float(fraction),
        source=source,
        remedy=remedy,
    )
