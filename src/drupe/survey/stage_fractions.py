"""The fraction of fruit at each ripeness stage, for a tree or a block."""

import math
from collections.abc import Sequence

import numpy as np

from drupe.detection.ripeness import RIPENESS_STAGES
from drupe.survey.estimators import estimate_fraction
from drupe.survey.trees import Tree
from drupe.survey.uncertainty import ErrorSource, Proportion


def estimate_stage_fractions(trees: Sequence[Tree], sample_name: str) -> dict[str, Proportion] | None:
    """Estimate the fractions of the visible fruit, or return None if no tree has stage counts.

    Several trees are clusters, weighted by their visible counts. A single tree's interval is binomial.
    """
    staged_trees = [(tree, row) for tree in trees if (row := tree.stage_counts) and sum(row)]
    if not staged_trees:
        return None
    counts = np.array([row for _, row in staged_trees], float)
    totals = counts.sum(1)
    # The stages may have been recorded for only some of a tree's fruit.
    weights = np.array([tree.visible_count or total for (tree, _), total in zip(staged_trees, totals, strict=True)])
    degrees_of_freedom = len(counts) - 1 or np.inf
    fractions = {
        stage: estimate_fraction(
            stage_counts / totals * weights,
            weights,
            totals.sum(),
            ErrorSource("trees", f"{stage} in {sample_name}", degrees_of_freedom),
        )
        for stage, stage_counts in zip(RIPENESS_STAGES, counts.T, strict=True)
    }
    return {stage: _allow_for_skew(value) for stage, value in fractions.items()} if len(counts) > 1 else fractions


def _allow_for_skew(fraction: Proportion) -> Proportion:
    """A rare stage is concentrated on a few trees, so widen its interval to the longer side of one on a log scale."""
    half_width, minority = fraction.compute_half_width(), min(fraction.value, 1 - fraction.value)
    log_half_width = half_width / max(minority, half_width) * (1 - 2 * minority)
    return fraction.widen(half_width * math.expm1(log_half_width) / log_half_width) if log_half_width > 0 else fraction
