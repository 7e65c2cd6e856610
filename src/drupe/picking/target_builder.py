"""Conversion of a frame's measurement arrays to `Target` and `SkippedFruit` objects."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, fields
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from drupe.boxes.detections import Detections, FloatArray, IndexArray
from drupe.camera.depth_reader import DepthArray
from drupe.camera.frame import Frame
from drupe.camera.intrinsics import Intrinsics
from drupe.camera.transforms import transform_points
from drupe.media.pyramid import ImagePyramid
from drupe.picking.config import LocatorConfig
from drupe.picking.mass import DEFAULT_MASS_MODELS
from drupe.picking.measurement.ellipsoid_fit import Ellipsoids
from drupe.picking.measurement.free_space import measure_free_space
from drupe.picking.picking_order import compute_picking_cost
from drupe.picking.stalks import BunchCuts, PendingBunchSearch, has_stalk_source, locate_bunch_cuts, orient_stalk_axes
from drupe.picking.targets import SkippedFruit, Target

_MAX_BATCH_SIZE = 250  # fruit measured at once, which bounds memory
_MIN_RAY_Z = 0.01
# Positional arguments from whole columns create these objects twice as fast as keywords do.
_TARGET_FIELDS, _SKIPPED_FRUIT_FIELDS = ([field.name for field in fields(cls)] for cls in (Target, SkippedFruit))


@dataclass(frozen=True)
class FrameMeasurements:
    """A frame's color and detections, with an ellipsoid for each. `depth_unit_m` is None without depth."""

    pyramid: ImagePyramid
    detections: Detections
    ellipsoids: Ellipsoids
    bunch_search: PendingBunchSearch | None
    depth_unit_m: float | None


def split_into_batches(indices: IndexArray) -> list[IndexArray]:
    """Split `indices` into non-empty batches of about equal size."""
    batch_count = math.ceil(len(indices) / _MAX_BATCH_SIZE)
    bounds = [len(indices) * index // batch_count for index in range(1, batch_count + 1)]
    return [indices[start:stop] for start, stop in pairwise([0, *bounds])]


def create_skipped_fruit(measurements: FrameMeasurements, ids: IndexArray) -> list[SkippedFruit]:
    """Return the fruit that has a skip reason. `ids` (N,) are tracking IDs, with 0 for none."""
    (indices,) = (~measurements.ellipsoids.is_localized).nonzero()
    if not len(indices):
        return []
    columns = _get_detection_columns(measurements.detections[indices], ids[indices])
    columns["reason"] = measurements.ellipsoids.skip_reason[indices].tolist()
    return list(map(SkippedFruit, *(columns[name] for name in _SKIPPED_FRUIT_FIELDS)))


def create_targets(
    frame: Frame, measurements: FrameMeasurements, ids: IndexArray, transform: FloatArray | None, config: LocatorConfig
) -> list[Target]:
    """Measure the free space around each fruit that has no skip reason, and return those fruit, unsorted.

    Args:
        frame: The frame that was measured.
        measurements: Its N measurements.
        ids: (N,) tracking IDs, with 0 for fruit that has none.
        transform: From the camera frame to the robot frame, or None.
        config: The locator's options.
    """
    batches = split_into_batches(np.flatnonzero(measurements.ellipsoids.is_localized))
    if not frame.intrinsics or not batches:
        return []
    columns: dict[str, list[Any]] = defaultdict(list)
    for indices in batches:
        batch = measurements.detections[indices], measurements.ellipsoids[indices], ids[indices]
        batch_columns = _compute_fruit_columns(
            *batch, frame.depth, measurements.depth_unit_m or 1, frame.intrinsics, transform, config
        )
        for name, values in batch_columns.items():
            columns[name] += values
    # The stalk network is still running, so its result is collected last.
    indices = np.concatenate(batches)
    cuts = locate_bunch_cuts(frame, measurements.ellipsoids, measurements.bunch_search, measurements.depth_unit_m or 1)
    columns |= _compute_cut_columns(cuts, indices, ids, transform)
    columns["stalk_source"] = [
        "detected" if cut_point_m else "geometric" if stalk_end_m else None
        for cut_point_m, stalk_end_m in zip(columns["cut_point_m"], columns["stalk_end_m"], strict=True)
    ]
    return list(map(Target, *(columns.get(name, repeat(None)) for name in _TARGET_FIELDS)))


def _compute_fruit_columns(
    detections: Detections,
    ellipsoids: Ellipsoids,
    ids: IndexArray,
    depth: DepthArray | None,
    depth_unit_m: float,
    intrinsics: Intrinsics,
    transform: FloatArray | None,
    config: LocatorConfig,
) -> dict[str, list[Any]]:
    """Return the attributes of `Target` that do not depend on a bunch, as a list for each."""
    free_space = measure_free_space(ellipsoids, depth, depth_unit_m, intrinsics, config.gripper_radius_mm)
    position_m, size_mm = ellipsoids.position_m, ellipsoids.size_mm
    distance_m = np.linalg.norm(position_m, axis=1)
    arrays = {
        "position_m": position_m,
        "distance_m": distance_m,
        "length_mm": size_mm[:, 0],
        "width_mm": size_mm[:, 1],
        "hidden": ellipsoids.occlusion_ratio,
        "clearance_mm": free_space.clearance_mm,
        "unknown_space": free_space.unknown_fraction,
        "approach": free_space.approach,
        "picking_cost": compute_picking_cost(distance_m, ellipsoids.occlusion_ratio, detections.confidence, free_space),
    }
    if transform is not None:
        arrays["robot_m"] = transform_points(transform, position_m)
        arrays["robot_approach"] = free_space.approach @ transform[:3, :3].T
    columns = _get_detection_columns(detections, ids) | _compute_axis_columns(detections, ellipsoids, transform)
    return columns | {
        **{name: _convert_to_optional_values(array) for name, array in arrays.items()},
        "outline_xy": _project_outlines(ellipsoids.outline_rays, intrinsics).tolist(),
        "ripeness": [None] * len(detections) if detections.ripeness is None else detections.ripeness.tolist(),
        "approach_status": free_space.approach_status.tolist(),
        "mass_g": _estimate_masses_g(columns["class_name"], size_mm.tolist(), config),
    }


def _compute_cut_columns(
    cuts: BunchCuts, indices: IndexArray, ids: IndexArray, transform: FloatArray | None
) -> dict[str, list[Any]]:
    arrays = {"cut_point_m": cuts.point_m, "stalk_direction": cuts.direction, "cut_confidence": cuts.confidence}
    if transform is not None:
        arrays["robot_cut_point_m"] = transform_points(transform, cuts.point_m)
    columns = {name: _convert_to_optional_values(array[indices]) for name, array in arrays.items()}
    bunch_ids = _compute_bunch_ids(cuts.bunch_id, ids)[indices].tolist()
    return columns | {"bunch_id": [bunch_id or None for bunch_id in bunch_ids]}


def _estimate_masses_g(
    class_names: Iterable[str], sizes_mm: Iterable[list[float]], config: LocatorConfig
) -> list[float | None]:
    models = (config.mass_model or DEFAULT_MASS_MODELS.get(name.lower()) for name in class_names)
    return [model and model.estimate_mass_g(*size_mm) for model, size_mm in zip(models, sizes_mm, strict=True)]


def _get_detection_columns(detections: Detections, ids: IndexArray) -> dict[str, list[Any]]:
    return {
        "xyxy": list(map(tuple, detections.xyxy.tolist())),
        "confidence": detections.confidence.tolist(),
        "class_name": detections.get_class_labels(),
        "id": [fruit_id or None for fruit_id in ids.tolist()],
    }


def _compute_bunch_ids(bunch_ids: IndexArray, fruit_ids: IndexArray) -> IndexArray:
    """Number each tracked bunch by the lowest ID among its fruit, so that its number is stable across frames."""
    is_tracked = (bunch_ids > 0) & (fruit_ids > 0)
    if not is_tracked.any():
        return bunch_ids
    lowest_ids = np.full(bunch_ids.max() + 1, fruit_ids.max())
    np.minimum.at(lowest_ids, bunch_ids[is_tracked], fruit_ids[is_tracked])
    return np.where(is_tracked, lowest_ids[bunch_ids], 0)


def _compute_axis_columns(
    detections: Detections, ellipsoids: Ellipsoids, transform: FloatArray | None
) -> dict[str, list[Any]]:
    has_axis = has_stalk_source(detections, "geometric")
    if not has_axis.any():
        return {name: [None] * len(detections) for name in ("axis", "stalk_end_m")}
    axis = orient_stalk_axes(ellipsoids.major_axis, ellipsoids.size_mm, transform)
    axis[~has_axis] = np.nan
    stalk_end_m = ellipsoids.position_m + axis * ellipsoids.size_mm[:, :1] / 2000
    return {"axis": _convert_to_optional_values(axis), "stalk_end_m": _convert_to_optional_values(stalk_end_m)}


def _project_outlines(rays: FloatArray, intrinsics: Intrinsics) -> FloatArray:
    """Return (N, K, 2) pixels to one decimal place, with the origin of boxes: the first pixel's corner."""
    z = np.maximum(rays[..., 2], _MIN_RAY_Z)
    return (np.stack(intrinsics.project(rays[..., 0] / z, rays[..., 1] / z), -1) + 0.5).round(1)


def _convert_to_optional_values(array: FloatArray) -> list[Any]:
    """Convert (N,) to floats, or (N, 3) to tuples, with None for NaN. Whole arrays convert faster than elements."""
    if array.ndim == 1:
        return [None if math.isnan(value) else value for value in array.tolist()]
    return [None if math.isnan(x) else (x, y, z) for x, y, z in array.tolist()]
