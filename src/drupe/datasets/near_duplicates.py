"""Near-duplicate search: finds copies that are flipped, resized or changed in brightness, and overlapping tiles.

An image's fingerprint holds DCT hashes of the patches around its strongest difference-of-Gaussians keypoints. Images
with equal hashes at a consistent translation are candidates, and are verified by correlating their thumbnails. The
time is therefore linear in the number of images, not quadratic.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, pairwise, product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from drupe.errors import DrupeError
from drupe.media.image import ImageFile

_THREAD_COUNT = 4
_LONG_SIDE_PX = 320  # images are resized to this before keypoint detection
_THUMBNAIL_STRIDE = 4
_MAX_KEYPOINTS = 300
_MIN_KEYPOINT_RESPONSE = 0.02  # difference of Gaussians of the square root of the gray level
_PATCH_OFFSETS_PX = np.arange(-14, 15, 4)  # 8 × 8 samples around a keypoint
_DCT_SIZE = 6  # frequencies along each axis
_DCT_BASIS = np.cos(np.pi * np.outer(range(_DCT_SIZE), np.arange(0.5, 8) / 8)).astype(np.float32)
_MAX_ALL_PAIRS_BUCKET_SIZE = 8  # in a larger hash bucket, only consecutive keypoints are paired
_MAX_VOTING_MATCHES = 64
_INLIER_TOLERANCE_PX = 2
_MIN_INLIERS = 3
_MIN_OVERLAP_FRACTION = 0.05
_MIN_CORRELATION = 0.7

_IndexPair = tuple[int, int]


class _Fingerprint(NamedTuple):
    hashes: NDArray[np.int64]  # (N,)
    keypoints_xy: NDArray[np.int16]  # (N, 2)
    thumbnail: NDArray[np.uint8]  # grayscale


class NearDuplicatePair(NamedTuple):
    """Two images with common content."""

    first_index: int
    second_index: int
    overlap_fraction: float  # of the smaller image's area


def find_near_duplicates(
    image_files: Sequence[ImageFile], on_progress: Callable[[float], None] | None = None
) -> list[NearDuplicatePair]:
    """Find pairs of images with common content.

    Args:
        image_files: The images. One that cannot be decoded matches no other.
        on_progress: Called with the completed fraction, from 0 to 1.

    Returns:
        Enough pairs to connect each group of near-duplicates; not necessarily all of its pairs.
    """
    fingerprints = []
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        for fingerprint in pool.map(_compute_fingerprint, image_files):
            fingerprints.append(fingerprint)
            if on_progress:
                on_progress(len(fingerprints) / len(image_files))
    pairs = []
    for (first_index, second_index), matches in _match_keypoints(fingerprints).items():
        if len(matches) >= _MIN_INLIERS:
            overlap = _estimate_overlap(fingerprints[first_index], fingerprints[second_index], np.array(matches))
            if overlap:
                pairs.append(NearDuplicatePair(first_index, second_index, overlap))
    return pairs


def _compute_fingerprint(image_file: ImageFile) -> _Fingerprint:
    scale = _LONG_SIDE_PX / max(image_file.size_wh)
    try:
        image = image_file.decode(scale)[0]
    except DrupeError:
        image = np.zeros((1, 1, 3), np.uint8)
    stride = _THUMBNAIL_STRIDE
    width, height = (max(stride, round(length * scale / stride) * stride) for length in image_file.size_wh)
    gray = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (width, height), interpolation=cv2.INTER_AREA)
    thumbnail = cv2.resize(gray, None, fx=1 / stride, fy=1 / stride, interpolation=cv2.INTER_AREA)
    smoothed = cv2.GaussianBlur(np.sqrt(gray, dtype=np.float32), (0, 0), 2)
    x, y = _detect_keypoints(smoothed)
    patches = smoothed[y[:, None, None] + _PATCH_OFFSETS_PX[:, None], x[:, None, None] + _PATCH_OFFSETS_PX]
    keypoints_xy = np.column_stack([x, y]).astype(np.int16)
    return _Fingerprint(_hash_patches(patches), keypoints_xy, np.asarray(thumbnail, np.uint8))


def _detect_keypoints(smoothed: np.ndarray) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return x and y of the strongest difference-of-Gaussians extrema whose patch is inside the image."""
    response = np.abs(smoothed - cv2.GaussianBlur(smoothed, (0, 0), 2.5))
    is_peak = (response == cv2.dilate(response, np.ones((7, 7), np.uint8))) & (response > _MIN_KEYPOINT_RESPONSE)
    margin = _PATCH_OFFSETS_PX[-1]
    y, x = np.array(np.nonzero(is_peak[margin:-margin, margin:-margin])) + margin
    strongest_indices = np.argsort(-response[y, x])[:_MAX_KEYPOINTS]
    return x[strongest_indices], y[strongest_indices]


def _hash_patches(patches: np.ndarray) -> NDArray[np.int64]:
    """Pack the signs of the DCT coefficients of (N, 8, 8) patches into (N,) flip-invariant hashes."""
    spectrum = _DCT_BASIS @ (patches - patches.mean((1, 2), keepdims=True)) @ _DCT_BASIS.T
    # A flip negates the odd frequencies, so their signs are taken relative to that of the first.
    spectrum[:, 1::2] *= np.sign(spectrum[:, 1:2, :1])
    spectrum[:, :, 1::2] *= np.sign(spectrum[:, :1, 1:2])
    bits = (spectrum > 0).reshape(len(patches), _DCT_SIZE**2)[:, 1:-1]
    return bits @ (1 << np.arange(bits.shape[1], dtype=np.int64))


def _match_keypoints(fingerprints: list[_Fingerprint]) -> dict[_IndexPair, list[_IndexPair]]:
    """Map each pair of image indices to the pairs of their keypoint indices that have equal hashes."""
    if not fingerprints:
        return {}
    keypoint_counts = [len(fingerprint.hashes) for fingerprint in fingerprints]
    hashes = np.concatenate([fingerprint.hashes for fingerprint in fingerprints])
    image_indices = np.repeat(np.arange(len(fingerprints)), keypoint_counts)
    keypoint_indices = np.concatenate([np.arange(count) for count in keypoint_counts])
    order = np.argsort(hashes, kind="stable")
    _, bucket_starts, bucket_sizes = np.unique(hashes[order], return_index=True, return_counts=True)
    matches = defaultdict(list)
    for start, size in zip(bucket_starts[bucket_sizes > 1], bucket_sizes[bucket_sizes > 1], strict=True):
        indices = order[start : start + size]
        bucket = list(zip(image_indices[indices].tolist(), keypoint_indices[indices].tolist(), strict=True))
        pairs = combinations(bucket, 2) if size <= _MAX_ALL_PAIRS_BUCKET_SIZE else pairwise(bucket)
        for (first_image, first_keypoint), (second_image, second_keypoint) in pairs:
            if first_image != second_image:
                matches[first_image, second_image].append((first_keypoint, second_keypoint))
    return matches


def _estimate_overlap(first: _Fingerprint, second: _Fingerprint, matches: NDArray[np.intp]) -> float:
    """Return the overlap fraction under the flip and translation with most inliers, or 0 if verification fails."""
    matches = matches[:_MAX_VOTING_MATCHES]
    hypotheses = []
    for signs_xy in map(np.array, product((1, -1), repeat=2)):
        translations = first.keypoints_xy[matches[:, 0]] - signs_xy * second.keypoints_xy[matches[:, 1]]
        is_consistent = np.abs(translations[:, None] - translations).max(2) <= _INLIER_TOLERANCE_PX
        is_inlier = is_consistent[is_consistent.sum(1).argmax()]
        hypotheses.append((is_inlier.sum(), signs_xy, translations[is_inlier].mean(0)))
    inlier_count, signs_xy, translation_xy = max(hypotheses, key=lambda hypothesis: hypothesis[0])
    if inlier_count < _MIN_INLIERS:
        return 0.0

    offset_xy = (translation_xy + (signs_xy - 1) * (_THUMBNAIL_STRIDE - 1) / 2) / _THUMBNAIL_STRIDE
    affine = np.column_stack([np.diag(signs_xy), offset_xy])
    size_wh = first.thumbnail.shape[1], first.thumbnail.shape[0]
    warped = cv2.warpAffine(_normalize_contrast(second.thumbnail), affine, size_wh, borderValue=np.nan)
    overlap_mask = ~np.isnan(warped)
    overlap_fraction = float(overlap_mask.sum() / min(first.thumbnail.size, second.thumbnail.size))
    first_values, second_values = _normalize_contrast(first.thumbnail)[overlap_mask], warped[overlap_mask]
    min_dot_product = _MIN_CORRELATION * np.linalg.norm(first_values) * np.linalg.norm(second_values)
    is_correlated = first_values @ second_values >= min_dot_product
    return min(overlap_fraction, 1.0) if overlap_fraction >= _MIN_OVERLAP_FRACTION and is_correlated else 0.0


def _normalize_contrast(thumbnail: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Band-pass filter and saturate, so that a common high-contrast watermark cannot dominate the correlation."""
    gray = thumbnail.astype(np.float32)
    return np.tanh((cv2.GaussianBlur(gray, (0, 0), 0.7) - cv2.GaussianBlur(gray, (0, 0), 3)) / 4)
