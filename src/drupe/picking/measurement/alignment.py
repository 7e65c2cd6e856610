"""A test of whether a depth image is aligned to its color image, by cross-correlation of their oriented edges.

Every depth discontinuity is an object's contour, and most contours are also color edges with the same orientation.
So the correlation of an aligned pair peaks at zero shift. That of a shifted pair peaks elsewhere, and that of a
rescaled, mirrored or unrelated pair has no peak.
"""

from typing import Literal, NamedTuple

import cv2
import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.camera.depth_reader import DepthArray
from drupe.media.image import ImageArray

Alignment = Literal["aligned", "shifted", "unconfirmed"]

_COARSE_SIZE_PX, _FINE_SIZE_PX = 128, 320  # the long side of the edge maps
_MIN_IMAGE_SIZE_PX = 64  # a smaller image has too few edges to test
# The gradients of log(color) and log(depth), over two cells, at which an edge has half of its full weight.
_COLOR_EDGE_CONTRAST, _DEPTH_EDGE_CONTRAST = 0.15, 0.04
_COLOR_OFFSET = 20  # added before the logarithm, so that noise in shadows makes no edges
_LOG_COLOR = np.log(np.arange(256, dtype=np.float32) + _COLOR_OFFSET)
_HIGH_PASS_SIZE = 9, 9

# Correlations are in standard deviations over all shifts. Chance alone gives a maximum of 4 to 5.
_MIN_PEAK_SCORE = 6.0
_MIN_ALIGNED_SCORE = 3.5  # within one cell of zero shift, where chance gives 1 to 3
_MIN_PEAK_RATIO = 1.5  # to the score near zero shift; a periodic scene has several equal peaks
_MAX_SHIFT_FRUIT_SIZES = 0.25
# In an image with few edges, two unrelated contours can score up to 8, and most such pairs are far apart.
_LARGE_SHIFT_IMAGE_SIZES, _MIN_LARGE_SHIFT_SCORE = 0.2, 8.5

_MAX_CHECK_INTERVAL_FRAMES = 8
_MAX_INLIER_FRACTION_DROP = 0.03  # a shift of half a fruit lowers it by 0.06 to 0.25 in real frames


class _Correlation(NamedTuple):
    zero_shift_score: float  # the maximum within one cell of zero shift
    peak_score: float
    peak_shift_px: float  # in pixels of the full image


class AlignmentMonitor:
    """Classifies the frames of one stream. It repeats "aligned" without a check while the ellipsoids fit as well."""

    def __init__(self) -> None:
        self._frames_until_check = 0
        self._reference_inlier_fraction = 0.0  # the maximum since the last check

    def classify_frame(
        self, color: ImageArray, depth: DepthArray, fruit_size_px: float, inlier_fraction: float
    ) -> Alignment:
        """Like `classify_alignment`. `inlier_fraction` is the mean of the frame's `Ellipsoids.inlier_fraction`."""
        if self._frames_until_check and inlier_fraction >= self._reference_inlier_fraction - _MAX_INLIER_FRACTION_DROP:
            self._frames_until_check -= 1
            self._reference_inlier_fraction = max(self._reference_inlier_fraction, inlier_fraction)
            return "aligned"
        alignment = classify_alignment(color, depth, fruit_size_px)
        self._frames_until_check = _MAX_CHECK_INTERVAL_FRAMES - 1 if alignment == "aligned" else 0
        self._reference_inlier_fraction = inlier_fraction
        return alignment


def classify_alignment(color: ImageArray, depth: DepthArray, fruit_size_px: float) -> Alignment:
    """Compare the edges of `depth` with those of `color`.

    "unconfirmed" means that there is no peak. That is also so for an aligned pair with few or blurred depth edges.

    Args:
        color: (H, W, 3) RGB uint8 image.
        depth: (H, W) depth in any unit.
        fruit_size_px: The median box size. A shift of up to a quarter of it is tolerated.
    """
    if min(depth.shape) < _MIN_IMAGE_SIZE_PX:
        return "unconfirmed"
    max_shift_px = _MAX_SHIFT_FRUIT_SIZES * fruit_size_px
    coarse = _correlate_edges(color, depth, _COARSE_SIZE_PX)
    if coarse.peak_score >= _MIN_PEAK_SCORE and coarse.peak_shift_px == 0:
        return "aligned"
    fine = _correlate_edges(color, depth, min(_FINE_SIZE_PX, max(depth.shape)))
    is_same_peak = abs(fine.peak_shift_px - coarse.peak_shift_px) <= max(depth.shape) / _COARSE_SIZE_PX
    is_large_shift = fine.peak_shift_px > _LARGE_SHIFT_IMAGE_SIZES * max(depth.shape)
    min_peak_score = _MIN_LARGE_SHIFT_SCORE if is_large_shift else _MIN_PEAK_SCORE
    has_peak = max(fine.peak_score, coarse.peak_score * is_same_peak) >= min_peak_score
    if has_peak and fine.peak_score >= _MIN_PEAK_RATIO * fine.zero_shift_score:
        return "shifted" if fine.peak_shift_px > max_shift_px else "aligned"
    has_agreement = max(coarse.zero_shift_score, fine.zero_shift_score) >= _MIN_ALIGNED_SCORE
    return "aligned" if has_agreement else "unconfirmed"


def _correlate_edges(color: ImageArray, depth: DepthArray, long_side_px: int) -> _Correlation:
    scale = long_side_px / max(depth.shape)
    height, width = (cv2.getOptimalDFTSize(max(round(length * scale), 3)) for length in depth.shape)
    color_edges = _compute_color_edges(color, (width, height))
    depth_edges = _compute_depth_edges(depth, (width, height))
    spectra = [cv2.dft(edges - cv2.blur(edges, _HIGH_PASS_SIZE)) for edges in (depth_edges, color_edges)]
    scores = cv2.idft(cv2.mulSpectrums(spectra[0], spectra[1], 0, conjB=True))[..., 0]
    scores = scores / (scores.std() + 1e-9)
    row, column = divmod(int(scores.argmax()), width)
    return _Correlation(
        zero_shift_score=float(scores[np.ix_((-1, 0, 1), (-1, 0, 1))].max()),
        peak_score=float(scores[row, column]),
        peak_shift_px=float(np.hypot(min(row, height - row), min(column, width - column))) / scale,
    )


def _compute_color_edges(color: ImageArray, size_wh: tuple[int, int]) -> FloatArray:
    oversampled = cv2.resize(color, (2 * size_wh[0], 2 * size_wh[1]), interpolation=cv2.INTER_NEAREST_EXACT)
    log_color = cv2.LUT(cv2.resize(oversampled, size_wh, interpolation=cv2.INTER_AREA), _LOG_COLOR)
    dx, dy = _compute_gradients(np.asarray(log_color, np.float32))
    channel_mean = np.full(3, 1 / 3, np.float32)
    xx, yy, xy = (product @ channel_mean for product in (dx * dx, dy * dy, dx * dy))
    return _encode_orientation(xx, yy, xy, _COLOR_EDGE_CONTRAST)


def _compute_depth_edges(depth: DepthArray, size_wh: tuple[int, int]) -> FloatArray:
    """The borders of holes are not edges: holes need not follow contours."""
    samples = cv2.resize(depth, size_wh, interpolation=cv2.INTER_NEAREST_EXACT).astype(np.float32)
    is_valid = (samples > 0) & (samples < np.iinfo(np.uint16).max)
    has_valid_neighbors = cv2.erode(is_valid.view(np.uint8), np.ones((3, 3), np.uint8))
    dx, dy = (gradient * has_valid_neighbors for gradient in _compute_gradients(np.log(np.where(is_valid, samples, 1))))
    return _encode_orientation(dx * dx, dy * dy, dx * dy, _DEPTH_EDGE_CONTRAST)


def _compute_gradients(image: FloatArray) -> tuple[FloatArray, FloatArray]:
    dx, dy = cv2.Sobel(image, -1, 1, 0, scale=0.25), cv2.Sobel(image, -1, 0, 1, scale=0.25)
    return np.asarray(dx, np.float32), np.asarray(dy, np.float32)


def _encode_orientation(xx: FloatArray, yy: FloatArray, xy: FloatArray, contrast: float) -> FloatArray:
    """Convert a structure tensor to (H, W, 2) double-angle vectors, whose length saturates at 1 above `contrast`."""
    inverse_norm = 1 / (xx + yy + contrast**2)
    return np.asarray(cv2.merge([(xx - yy) * inverse_norm, 2 * xy * inverse_norm]), np.float32)
