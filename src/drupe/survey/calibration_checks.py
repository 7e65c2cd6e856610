"""Checks of the manual counts behind a hidden-fruit factor, and the choice between the two estimators."""

from collections.abc import Sequence

import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.i18n import Message
from drupe.survey.records import DEFAULT_BLOCK
from drupe.survey.trees import Measure, Tree
from drupe.survey.uncertainty import Estimate

_MAX_SELECTION_Z_SCORE = 2.5  # between the mean visible counts of the manually counted trees and of the others
_MIN_OUTLIER_RATIO = 2.5  # between a measurement and its prediction
_MIN_OUTLIER_Z_SCORE = 3.5
_MAD_TO_STD = 1.4826
_OFFSET_FRUIT = 5  # added to visible counts, so that the ratios of nearly bare trees are not outliers
_SWITCH_CONFIDENCE = 0.99
_MIN_SPREAD_RATIO = 0.5  # of the visible counts' standard deviations: the measured trees' over all trees'


def check_selection_bias(paired_counts: FloatArray, other_counts: FloatArray) -> list[str]:
    """Return a warning if the visible counts of the manually counted trees differ from the others'."""
    if len(other_counts) < 2:
        return []
    pooled_std = np.concatenate([paired_counts, other_counts]).std(ddof=1)
    standard_error = pooled_std * (1 / len(paired_counts) + 1 / len(other_counts)) ** 0.5
    if abs(paired_counts.mean() - other_counts.mean()) <= _MAX_SELECTION_Z_SCORE * standard_error:
        return []
    return [
        Message(
            "The hand-counted trees are unlike the rest: the camera saw {paired_mean:.0f} fruit on each, against "
            "{other_mean:.0f}. If they were not chosen at random, the factor may not hold for the block.",
            paired_mean=float(paired_counts.mean()),
            other_mean=float(other_counts.mean()),
        )
    ]


def check_outliers(paired_trees: Sequence[Tree], measure: Measure) -> list[str]:
    """Return a warning for each tree whose ratio is far from the median ratio, by a robust z-score of the logarithm."""
    visible, manual = np.array([(tree.visible_count, tree.get_measurement(measure)) for tree in paired_trees], float).T
    median_ratio = float(np.median(manual[visible > 0] / visible[visible > 0]))
    if not median_ratio:
        return []
    deviations = np.abs(np.log((manual / median_ratio + _OFFSET_FRUIT) / (visible + _OFFSET_FRUIT)))
    threshold = max(np.log(_MIN_OUTLIER_RATIO), _MIN_OUTLIER_Z_SCORE * _MAD_TO_STD * np.median(deviations))
    return [
        Message(
            "Check {tree}: {visible_count:,.0f} seen and {measurement:,g} by hand, where the other trees suggest "
            "about {expected:,.0f}. It is included in the estimate.",
            tree=str(paired_trees[index].name._replace(block=DEFAULT_BLOCK)),
            visible_count=float(visible[index]),
            measurement=float(manual[index]),
            expected=float(median_ratio * visible[index]),
        )
        for index in np.flatnonzero(deviations > threshold).tolist()
    ]


def select_manual_estimate(
    calibrated: Estimate, hand_only: Estimate, paired_counts: FloatArray, visible_counts: FloatArray
) -> Estimate | None:
    """Return `hand_only`, widened to its 99 % interval, if even that is narrower than `calibrated`; otherwise None.

    Taking the narrower of two 95 % intervals selects underestimated variances. By Bonferroni's inequality, this rule
    costs at most one point of coverage. Measured trees that are more alike than the photographed ones, as "typical"
    trees are, understate the variance, so they never qualify.

    Args:
        calibrated: The two-phase ratio estimate.
        hand_only: The expansion estimate from the manual measurements.
        paired_counts: The visible counts of the measured trees.
        visible_counts: Those of all photographed trees.
    """
    if not hand_only.variance or paired_counts.std(ddof=1) < _MIN_SPREAD_RATIO * visible_counts.std(ddof=1):
        return None
    half_width = hand_only.compute_half_width(_SWITCH_CONFIDENCE)
    if half_width >= calibrated.compute_half_width():
        return None
    return hand_only.widen(half_width)
