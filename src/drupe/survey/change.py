"""The difference between two rounds' totals, with a variance that pairs the trees which are in both.

Each total is linearized as the mean prediction (factor times visible count) of the photographed trees, plus the mean
residual of the measured ones. A tree's influence on the difference is the difference of its two influences, so the
samples may overlap in any way, and each round may have its own factor.
"""

from dataclasses import dataclass

import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.survey.estimators import compute_adjusted_residuals, compute_sample_variance
from drupe.survey.uncertainty import Difference, ErrorSource


@dataclass(frozen=True)
class LinearizedSample:
    """One round's terms for each tree of both rounds' union, shape (n,). NaN marks a tree that lacks the term."""

    predictions: FloatArray
    residuals: FloatArray
    residual_weight: float = 1.0  # the mean visible count of all photographed trees over that of the measured ones

    @classmethod
    def from_total(cls, values: FloatArray) -> "LinearizedSample":
        """For the expansion estimator of `values`."""
        return cls(values, np.full(len(values), np.nan))

    @classmethod
    def from_ratio(cls, visible_counts: FloatArray, manual_counts: FloatArray) -> "LinearizedSample":
        """For the two-phase ratio estimator."""
        is_paired = np.isfinite(visible_counts + manual_counts)
        paired_visible, paired_manual = visible_counts[is_paired], manual_counts[is_paired]
        residuals = np.full(len(visible_counts), np.nan)
        residuals[is_paired] = compute_adjusted_residuals(paired_visible, paired_manual)
        predictions = visible_counts * paired_manual.sum() / paired_visible.sum()
        return cls(predictions, residuals, float(np.nanmean(visible_counts) / paired_visible.mean()))


def estimate_difference(
    value: float, first: LinearizedSample, last: LinearizedSample, tree_count: int, sample_name: str
) -> Difference:
    """Attach the sampling errors to `value`, which is the total of `last` less that of `first`.

    Args:
        value: The difference of the two point estimates.
        first: The earlier round.
        last: The later round.
        tree_count: The number of trees in the block.
        sample_name: Identifies the block's errors.
    """
    tree_influence = _compute_influence(last.predictions) - _compute_influence(first.predictions)
    residual_influence = last.residual_weight * _compute_influence(last.residuals)
    residual_influence -= first.residual_weight * _compute_influence(first.residuals)
    # The finite-population term is the variance of the trees' own changes, over N.
    tree_changes = last.predictions - first.predictions
    residual_changes = np.subtract(
        *(terms.residuals if np.isfinite(terms.residuals).any() else 0 * tree_changes for terms in (last, first))
    )
    is_measured = np.isfinite(tree_changes + residual_changes)
    change_variance = compute_sample_variance(tree_changes[np.isfinite(tree_changes)])
    change_variance += compute_sample_variance((tree_changes + residual_changes)[is_measured])
    change_variance -= compute_sample_variance(tree_changes[is_measured])
    variance = float(((tree_influence + residual_influence) ** 2).sum()) - max(change_variance, 0) / tree_count

    sample_sizes = [int(np.isfinite(terms.predictions).sum()) for terms in (first, last)]
    measured_counts = [int(np.isfinite(terms.residuals).sum()) for terms in (first, last)]
    residual_variance = float((residual_influence**2).sum()) * max(1 - max(measured_counts) / max(sample_sizes), 0)
    # Rounds that measure different trees have independent residuals, which adds degrees of freedom.
    measured_count = min(filter(None, measured_counts), default=2)
    unshared_count = min(
        (np.isfinite(a.residuals) & np.isnan(b.residuals)).sum() for a, b in ((first, last), (last, first))
    )
    tree_source = ErrorSource("trees", sample_name, max(min(sample_sizes) - 1, 1))
    factor_source = ErrorSource("factor", sample_name, measured_count - 1 + max(int(unshared_count) - 1, 0))
    errors = {tree_source: max(variance - residual_variance, 0) ** 0.5, factor_source: residual_variance**0.5}
    return Difference(value, {source: error * tree_count for source, error in errors.items()})


def _compute_influence(values: FloatArray) -> FloatArray:
    """Each tree's term in the error of the mean. The sum of squares is the unbiased variance of that mean."""
    count = int(np.isfinite(values).sum())
    if count < 2:
        return np.zeros(len(values))
    return np.asarray(np.nan_to_num(values - np.nanmean(values)) / (count * (count - 1)) ** 0.5)
