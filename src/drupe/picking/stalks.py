"""Stalks in 3-D: the stalk end of an oval fruit's ellipsoid, and the depth of a bunch's cut point."""

import statistics
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import Detections, FloatArray, IndexArray
from drupe.camera.depth_reader import DepthArray
from drupe.camera.frame import Frame
from drupe.camera.intrinsics import Intrinsics
from drupe.io.background import run_in_background
from drupe.media.pyramid import ImagePyramid
from drupe.picking.cut_points.finder import REAL_TIME_INPUT_PIXELS, BunchSearch
from drupe.picking.fruit_classes import get_fruit_traits
from drupe.picking.measurement.ellipsoid_fit import Ellipsoids
from drupe.picking.measurement.polar_sampling import sample_depth_m

_MIN_ASPECT_RATIO = 1.1  # the major axis of a rounder contour is noise
_MIN_UP_COSINE = 0.25  # of a fruit that lies more nearly level, either end could be the stalk's
_MAX_VERTICAL_VIEW_COSINE = 0.9  # a camera that looks along the robot's z cannot see which end is higher
_IMAGE_UP = np.array([0.0, -1.0, 0.0])

# Depth is sampled on a strip that follows the stalk from the cut point, away from the fruit.
_STRIP_ALONG_M, _STRIP_ACROSS_M = (
    offsets.reshape(1, -1, 1) for offsets in np.meshgrid(np.linspace(-0.004, 0.02, 11), np.linspace(-0.004, 0.004, 7))
)
_MAX_STALK_OFFSET_M = 0.08  # from the depth of its bunch; other samples are foreground or background
_MIN_STALK_SAMPLES = 6  # more than a leaf's corner or a few mixed pixels give
_UNMEASURED_CONFIDENCE_FACTOR = 0.5


@dataclass(frozen=True)
class BunchCuts:
    """The bunch of each of N fruit, and that bunch's cut. The float arrays are NaN where there is no cut point.

    Attributes:
        bunch_id: (N,). From 1, or 0 for fruit that is not cut by the bunch.
        point_m: (N, 3). In the camera frame.
        direction: (N, 3). Of the stalk, away from the bunch.
        confidence: (N,).
    """

    bunch_id: IndexArray
    point_m: FloatArray
    direction: FloatArray
    confidence: FloatArray


class PendingBunchSearch(NamedTuple):
    """A search among the detections at `indices`, whose network runs in the background."""

    indices: IndexArray
    search: BunchSearch
    heat_map: Future[FloatArray]


def has_stalk_source(detections: Detections, stalk_source: str) -> NDArray[np.bool_]:
    """Mark the detections (N,) whose class has this `FruitTraits.stalk_source`."""
    class_sources = [get_fruit_traits(name).stalk_source for name in detections.class_names or ()]
    return np.array([source == stalk_source for source in class_sources], bool)[detections.class_id]


def start_bunch_search(pyramid: ImagePyramid, detections: Detections) -> PendingBunchSearch | None:
    """Start the stalk network on the fruit that is cut by the bunch, if there is any.

    It runs on one background thread while the calling thread measures the fruit. The steps before and after it stay on
    the calling thread: in the background, each of their short calls would wait for the GIL.
    """
    (indices,) = (has_stalk_source(detections, "detected") & (detections.size_wh > 0).all(1)).nonzero()
    if not len(indices):
        return None
    search = BunchSearch(pyramid, detections[indices], max_input_pixels=REAL_TIME_INPUT_PIXELS, threads=1)
    return PendingBunchSearch(indices, search, run_in_background(search.predict_heat_map))


def locate_bunch_cuts(
    frame: Frame, ellipsoids: Ellipsoids, pending: PendingBunchSearch | None, depth_unit_m: float
) -> BunchCuts:
    """Wait for `pending`, and locate the cut point of each bunch that has a localized fruit."""
    count = len(ellipsoids)
    cuts = BunchCuts(np.zeros(count, np.intp), *(np.full(shape, np.nan) for shape in ((count, 3), (count, 3), count)))
    if pending is None or not frame.intrinsics:
        return cuts
    indices, bunches = pending.indices, pending.search.extract_bunches(pending.heat_map.result())
    is_localized, z_m = ellipsoids.is_localized[indices], ellipsoids.position_m[indices, 2]
    cuts.bunch_id[indices] = bunches.bunch_id + 1
    localized_bunch_ids = set(bunches.bunch_id[is_localized].tolist())
    cut_points = [cut_point for cut_point in bunches.cut_points if cut_point.bunch_id in localized_bunch_ids]
    if not cut_points:
        return cuts

    is_member = bunches.bunch_id == np.array([[cut_point.bunch_id] for cut_point in cut_points])  # (B, len(indices))
    point_m, direction, is_measured = lift_cut_points(
        np.array([cut_point.point_xy for cut_point in cut_points]),
        np.array([cut_point.direction_xy for cut_point in cut_points]),
        np.array([statistics.median(z_m[mask].tolist()) for mask in is_member & is_localized]),
        frame.depth,
        depth_unit_m,
        frame.intrinsics,
    )
    confidence = np.array([cut_point.confidence for cut_point in cut_points])
    confidence[~is_measured] *= _UNMEASURED_CONFIDENCE_FACTOR
    cut_indices, member_indices = np.nonzero(is_member)
    for fruit_values, values in ((cuts.point_m, point_m), (cuts.direction, direction), (cuts.confidence, confidence)):
        fruit_values[indices[member_indices]] = values[cut_indices]
    return cuts


def orient_stalk_axes(major_axis: FloatArray, size_mm: FloatArray, camera_to_robot: FloatArray | None) -> FloatArray:
    """Return the unit vectors (N, 3) toward the upper ends of the major axes, or NaN where that end is ambiguous.

    Up is the robot's +z if there is a transform, and otherwise the top of the image.
    """
    up = _IMAGE_UP
    if camera_to_robot is not None and abs(camera_to_robot[2, 2]) < _MAX_VERTICAL_VIEW_COSINE:
        up = camera_to_robot[2, :3]
    up_cosine = major_axis @ up
    is_distinct = (np.abs(up_cosine) >= _MIN_UP_COSINE) & (size_mm[:, 0] >= _MIN_ASPECT_RATIO * size_mm[:, 1])
    return major_axis * np.where(is_distinct, np.sign(up_cosine), np.nan)[:, None]


def lift_cut_points(
    point_xy: FloatArray,
    direction_xy: FloatArray,
    bunch_depth_m: FloatArray,
    depth: DepthArray | None,
    depth_unit_m: float,
    intrinsics: Intrinsics,
) -> tuple[FloatArray, FloatArray, NDArray[np.bool_]]:
    """Back-project B >= 1 cut points.

    Depth cameras often miss a thin stalk, and give the background or a hole. So only samples near the depth of the
    bunch count, and without enough of them the stalk is taken to be at that depth, since the bunch hangs from it.

    Args:
        point_xy: (B, 2) cut points, in the pixel coordinates of boxes.
        direction_xy: (B, 2) unit directions of the stalks in the image.
        bunch_depth_m: (B,) the z of each bunch's fruit.
        depth: (H, W) depth along z, or None.
        depth_unit_m: Meters per unit of `depth`.
        intrinsics: The color camera's intrinsics.

    Returns:
        The points (B, 3) and the unit directions (B, 3), at constant z, in the camera frame; and whether each point's
        depth was measured on the stalk (B,).
    """
    center_xy = point_xy - 0.5
    offsets_m = _STRIP_ALONG_M * direction_xy[:, None] + _STRIP_ACROSS_M * (direction_xy[:, None, ::-1] * (-1, 1))
    samples_xy = center_xy[:, None] + offsets_m * (intrinsics.fx / bunch_depth_m)[:, None, None]
    u, v = np.ascontiguousarray(samples_xy.transpose(2, 0, 1), np.float32)
    samples_m = sample_depth_m(depth, depth_unit_m, u, v)
    is_plausible = (samples_m > 0) & (np.abs(samples_m - bunch_depth_m[:, None]) < _MAX_STALK_OFFSET_M)
    is_measured = is_plausible.sum(1) >= _MIN_STALK_SAMPLES
    # The stalk is visible, so it is the nearest surface on the strip.
    nearest_m = np.sort(np.where(is_plausible, samples_m, np.inf))[:, _MIN_STALK_SAMPLES - 1]
    z_m = np.where(is_measured, nearest_m, bunch_depth_m)

    rays = intrinsics.unproject(np.concatenate([center_xy, center_xy + direction_xy]))
    points, next_points = (rays / rays[:, 2:]).reshape(2, -1, 3)
    direction = next_points - points
    return points * z_m[:, None], direction / np.linalg.norm(direction, axis=1, keepdims=True), is_measured
