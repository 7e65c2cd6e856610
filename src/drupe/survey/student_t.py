"""Quantiles of Student's t distribution."""

import math
from statistics import NormalDist

import numpy as np

_MAX_DEGREES_OF_FREEDOM = 1e7  # beyond it, the quantile changes less than `lgamma` loses precision
_RELATIVE_TOLERANCE = 1e-10
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)


def compute_t_quantile(probability: float, degrees_of_freedom: float) -> float:
    """Return the quantile for a `probability` in (0.5, 1). `degrees_of_freedom` may be fractional.

    Newton's method starts from the normal quantile, and converges from below because the CDF is concave there. The
    CDF is a Gauss-Legendre quadrature of the density over asinh(t), in which even heavy tails are smooth.
    """
    degrees = min(degrees_of_freedom, _MAX_DEGREES_OF_FREEDOM)
    peak_density = math.exp(math.lgamma((degrees + 1) / 2) - math.lgamma(degrees / 2)) / math.sqrt(math.pi * degrees)

    def compute_density(t: float | np.ndarray) -> np.ndarray:
        return peak_density * np.exp(-(degrees + 1) / 2 * np.log1p(t * t / degrees))

    quantile, step = NormalDist().inv_cdf(probability), math.inf
    while step > _RELATIVE_TOLERANCE * quantile:
        half_range = math.asinh(quantile) / 2
        nodes = half_range * (_NODES + 1)
        cumulative = 0.5 + half_range * (compute_density(np.sinh(nodes)) * np.cosh(nodes)) @ _WEIGHTS
        step = float((probability - cumulative) / compute_density(quantile))
        quantile += step
    return quantile
