"""Reduction of 16-bit, 32-bit and floating-point samples to 8 bits, by the range that they really use."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_STRIP_SAMPLES = 1_000_000
_FLOAT_PEAK_QUANTILE = 0.999  # floats have no upper bound, so highlights can exceed white
_MAX_UNIT_RANGE_PEAK = 2.0


def reduce_to_8_bits(samples: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale an image of shape (height, width) or (height, width, bands) to uint8.

    White is the smallest power of two that holds the samples, so 12 bits in a 16-bit file are not dark, and floats
    can range to 1, 255 or 65535. Negative and NaN samples become black. Rounding down restores 8-bit values
    exactly, whether they were shifted or stretched to the wider range.
    """
    if samples.dtype == np.uint8:
        return samples
    gain = np.float32(256 / _estimate_white_level(samples))
    reduced = np.empty(samples.shape, np.uint8)
    strip_height = 1 + _STRIP_SAMPLES // samples[0].size
    for top in range(0, len(samples), strip_height):
        with np.errstate(over="ignore"):
            strip = samples[top : top + strip_height].astype(np.float32) * gain
        reduced[top : top + strip_height] = np.fmin(np.fmax(strip, 0), 255)
    return reduced


def _estimate_white_level(samples: NDArray[Any]) -> float:
    step = 1 + math.isqrt(samples.size // _STRIP_SAMPLES)
    values = samples[::step, ::step].ravel()
    if samples.dtype.kind == "f":
        values = values[np.isfinite(values) & (values > 0)].astype(np.float64)
        peak = float(np.quantile(values, _FLOAT_PEAK_QUANTILE)) if values.size else 1.0
        if peak <= _MAX_UNIT_RANGE_PEAK:
            return min(1.0, 2.0 ** math.ceil(math.log2(max(peak, 1e-9))))
    else:  # the type's maximum is a common fill value
        peak = values[values != np.iinfo(samples.dtype).max].max(initial=0)
    return 2.0 ** max(8, int(peak).bit_length())
