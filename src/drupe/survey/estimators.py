"""Estimators for a simple random sample of trees, drawn without replacement from a block of known size."""

import math

import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.survey.uncertainty import ErrorSource, Estimate, Proportion

_MAX_LEVERAGE = 0.99
_MIN_SATTERTHWAITE_COUNT = 4  # manual counts; with three, Satterthwaite's interval covers only about 92 %
_PSEUDO_COUNT = 2  # Agresti and Coull's, in each of the two classes


def estimate_total(values: FloatArray, tree_count: int, sample_name: str) -> Estimate:
    """The expansion estimator of a block's total, with the finite-population correction.

    Args:
        values: One measurement for each sampled tree.
        tree_count: The number of trees in the block.
        sample_name: Identifies the sample, so that estimates which share it share its error.
    """
    variance = (1 / len(values) - 1 / tree_count) * compute_sample_variance(values)
    source = ErrorSource("trees", sample_name, max(len(values) - 1, 1))
    return Estimate(float(values.mean()), {source: variance**0.5}) * tree_count


def estimate_ratio(visible_counts: FloatArray, manual_counts: FloatArray, sample_name: str) -> Estimate:
    """The hidden-fruit factor: the ratio of the two counts' sums, with its error as a predictor for other trees."""
    ratio = float(manual_counts.sum() / visible_counts.sum())
    residuals = compute_adjusted_residuals(visible_counts, manual_counts)
    variance = compute_sample_variance(residuals) / len(visible_counts)
    source = ErrorSource("factor", sample_name, len(visible_counts) - 1)
    return Estimate(ratio, {source: variance**0.5 / visible_counts.mean()})


def estimate_calibrated_total(
    visible_counts: FloatArray, manual_counts: FloatArray, tree_count: int, sample_name: str
) -> Estimate:
    """The two-phase ratio estimator of a block's total.

    With n of N trees photographed and m of those counted manually, the variance of the mean is
    (1/n - 1/N) S²(true counts) + (1/m - 1/n) S²(residuals from the ratio).

    Args:
        visible_counts: The camera's count of each photographed tree, shape (n,).
        manual_counts: Shape (n,), with NaN for the trees that were only photographed.
        tree_count: N.
        sample_name: See `estimate_total`.
    """
    is_paired = ~np.isnan(manual_counts)
    paired_visible, paired_manual = visible_counts[is_paired], manual_counts[is_paired]
    ratio = estimate_ratio(paired_visible, paired_manual, sample_name)
    ((ratio_source, ratio_error),) = ratio.errors.items()
    residuals = paired_manual - ratio.value * paired_visible
    residual_variance = compute_sample_variance(residuals)
    # The variance of the true counts comes mostly from the larger, first-phase sample (Rao and Sitter, 1995).
    covariance = np.cov(residuals, paired_visible)[0, 1]
    tree_variance = (
        ratio.value**2 * compute_sample_variance(visible_counts) + 2 * ratio.value * covariance + residual_variance
    )
    first_phase_variance = (1 / len(visible_counts) - 1 / tree_count) * max(tree_variance, residual_variance)
    errors = {
        ErrorSource("trees", sample_name, len(visible_counts) - 1): first_phase_variance**0.5,
        ratio_source: ratio_error * visible_counts.mean() * (1 - is_paired.mean()) ** 0.5,
    }
    total = Estimate(ratio.value * float(visible_counts.mean()), errors) * tree_count
    if len(paired_visible) >= _MIN_SATTERTHWAITE_COUNT or not total.variance:
        return total
    # Banerjee's interval adds the sources' own half-widths in quadrature, and so needs no estimated degrees of freedom.
    half_width = math.hypot(*(Estimate(0, dict([item])).compute_half_width() for item in total.errors.items()))
    return total.widen(half_width)


def estimate_cluster_ratio(numerators: FloatArray, denominators: FloatArray, source: ErrorSource) -> Estimate:
    """The ratio of two sums over a sample of clusters, such as trees. Both arrays have a value for each cluster."""
    variance = compute_sample_variance(compute_adjusted_residuals(denominators, numerators)) / len(numerators)
    return Estimate(float(numerators.sum() / denominators.sum()), {source: float(variance**0.5 / denominators.mean())})


def estimate_fraction(
    numerators: FloatArray, denominators: FloatArray, fruit_count: float, source: ErrorSource
) -> Proportion:
    """Like `estimate_cluster_ratio`, for a fraction of `fruit_count` sampled fruit.

    The variance is at least the binomial one. As in Agresti and Coull's interval, it is evaluated nearer to one half,
    at the effective sample size, so that a rare class keeps its coverage.
    """
    ratio = estimate_cluster_ratio(numerators, denominators, source)
    effective_count = float(fruit_count)
    if ratio.variance > 0 and 0 < ratio.value < 1:
        effective_count = min(effective_count, ratio.value * (1 - ratio.value) / ratio.variance)
    adjusted_count = effective_count + 2 * _PSEUDO_COUNT
    adjusted = (ratio.value * effective_count + _PSEUDO_COUNT) / adjusted_count
    return Proportion(ratio.value, {source: max(adjusted * (1 - adjusted) / adjusted_count, ratio.variance) ** 0.5})


def compute_adjusted_residuals(visible_counts: FloatArray, manual_counts: FloatArray) -> FloatArray:
    """Residuals from the ratio, inflated by each tree's leverage as in the HC2 variance estimator."""
    leverage = np.minimum(visible_counts / visible_counts.sum(), _MAX_LEVERAGE)
    residuals = manual_counts - manual_counts.sum() / visible_counts.sum() * visible_counts
    return residuals * ((1 - 1 / len(visible_counts)) / (1 - leverage)) ** 0.5


def compute_sample_variance(values: FloatArray) -> float:
    """The unbiased variance, or 0 for fewer than two values."""
    return float(values.var(ddof=1)) if len(values) > 1 else 0.0
