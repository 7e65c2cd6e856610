"""The free space around each fruit, from the depth image alone: its clearance, and a collision-free approach.

Depth is sampled on a disc of fixed metric size around each fruit, in a virtual camera that points at the fruit's
center. The samples lie on a golden-angle spiral, so that a wire or a twig of any orientation crosses some of them.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import FloatArray
from drupe.camera.depth_reader import DepthArray
from drupe.camera.intrinsics import Intrinsics
from drupe.picking.measurement.ellipsoid_fit import Ellipsoids
from drupe.picking.measurement.polar_sampling import compute_look_at_rotation, project_grid, sample_depth_m
from drupe.picking.measurement.segmentation import estimate_depth_noise_m

MAX_CLEARANCE_MM = 100.0  # the search range from the fruit's surface
APPROACH_LENGTH_MM = 120.0  # of the cylinder that must be free, from the fruit's center toward the gripper

_NUM_SAMPLES = 1280
_MIN_DISC_RADIUS_M = 0.17
_PERSPECTIVE_MARGIN = 1.4  # at 0.3 m, the near end of a tilted cylinder projects this much farther out
_SAMPLE_RADII = ((np.arange(_NUM_SAMPLES) + 0.5) / _NUM_SAMPLES).astype(np.float32)  # on the unit disc
_SAMPLE_ANGLES = np.arange(_NUM_SAMPLES) * np.pi * (3 - np.sqrt(5)) % (2 * np.pi)
_SAMPLE_GRID = np.array(
    [_SAMPLE_RADII * np.cos(_SAMPLE_ANGLES), _SAMPLE_RADII * np.sin(_SAMPLE_ANGLES), np.ones(_NUM_SAMPLES)], np.float32
)
_OUT_OF_RANGE_M = np.float32(1000)
_NUM_SECTORS = 8
# (S, sectors): each sample's area on the unit disc, in the column of its sector.
_SECTOR_AREAS = (
    np.eye(_NUM_SECTORS)[(_SAMPLE_ANGLES * _NUM_SECTORS / (2 * np.pi)).astype(np.intp)]
    * (2 * np.pi / _NUM_SAMPLES * _SAMPLE_RADII[:, None])
).astype(np.float32)

# The fruit's own depth extends past its contour by this many radii plus this many pixels.
_CONTOUR_MARGIN_RADII, _CONTOUR_MARGIN_PX = 0.1, 2.0
_SURFACE_TOLERANCE_RADII = 0.3  # smoothed depth flattens a fruit, so its periphery reads in front of the ellipsoid
_SURFACE_NOISE_FACTOR = 2

# The clearance is unknown if most of one sector has no depth, nearer to the fruit than the nearest measured obstacle.
_MAX_UNKNOWN_SECTOR_FRACTION = 0.6
_MIN_UNKNOWN_SECTOR_AREA_M2 = 0.015**2
_MAX_UNKNOWN_APPROACH_FRACTION = 0.25  # of the rays through a cylinder
_OBSTACLE_THICKNESS_M = 0.03  # the space behind a visible surface is occupied this far, and unknown beyond

_TILTS = np.radians([0, *[15] * 8, *[30] * 8, *[45] * 8])  # from the line of sight, in order of preference
_AZIMUTHS = np.radians([0, *[90, 45, 135, 0, 180, 315, 225, 270] * 3])  # of the gripper's position; 90 is from below
# (D, 3): unit vectors from the fruit's center toward the gripper, in the virtual camera's frame.
_GRIPPER_DIRECTIONS = np.column_stack(
    [np.sin(_TILTS) * np.cos(_AZIMUTHS), np.sin(_TILTS) * np.sin(_AZIMUTHS), -np.cos(_TILTS)]
)
_DISTANCE_STEP = 1.25  # the ratio between the distances for which swept volumes are tabulated
_MAX_APPROACH_DISTANCE_FRACTION = 0.6  # keeps the cylinder in front of a close camera
_APPROACH_STATUSES = np.array(["clear", "unknown", "blocked"], object)


@dataclass(frozen=True)
class FreeSpace:
    """The surroundings of N fruit.

    Attributes:
        clearance_mm: (N,). To the nearest visible surface, up to `MAX_CLEARANCE_MM`; NaN if it is unknown.
        unknown_fraction: (N,). The fraction of the search range, as the camera sees it, that has no depth.
        approach: (N, 3). The gripper's unit direction of travel, in the camera frame.
        approach_status: (N,). "clear", "unknown" or "blocked".
    """

    clearance_mm: FloatArray
    unknown_fraction: FloatArray
    approach: FloatArray
    approach_status: NDArray[np.object_]


class _SweptVolumes(NamedTuple):
    # Each (D, S), from the fruit's center, and -inf for a ray that misses the cylinder.
    exit_offset_m: FloatArray  # the depth at which a ray leaves the cylinder
    hiding_offset_m: FloatArray  # an obstacle nearer than this hides the cylinder without reaching into it
    is_crossing: NDArray[np.bool_]
    max_unknown_count: FloatArray  # (D,)


def measure_free_space(
    ellipsoids: Ellipsoids,
    depth: DepthArray | None,
    depth_unit_m: float,
    intrinsics: Intrinsics,
    gripper_radius_mm: float,
) -> FreeSpace:
    """Measure the clearance and select the approach of N >= 1 ellipsoids.

    Args:
        ellipsoids: Localized fruit.
        depth: (H, W) depth along z, or None, which makes all space unknown.
        depth_unit_m: Meters per unit of `depth`.
        intrinsics: The color camera's intrinsics.
        gripper_radius_mm: The radius of the cylinder that the gripper sweeps.
    """
    position_m, size_mm, major_axis = ellipsoids.position_m, ellipsoids.size_mm, ellipsoids.major_axis
    distance_m = np.linalg.norm(position_m, axis=1, keepdims=True)
    rotation = compute_look_at_rotation(position_m / distance_m)
    distance_m, disc_radius_m = distance_m.astype(np.float32), _compute_disc_radius_m(gripper_radius_mm)
    u, v, inverse_ray_z = project_grid(_SAMPLE_GRID, rotation, (disc_radius_m / distance_m).repeat(2, 1), intrinsics)
    depth_m = sample_depth_m(depth, depth_unit_m, u, v) * inverse_ray_z  # (N, S)
    is_missing, offset_m = depth_m == 0, depth_m - distance_m

    # In the plane of the fruit's center: each sample's radius, in meters and as a multiple of the contour's there.
    semi_major_m, semi_minor_m = (size_mm.T[..., None] / 2000).astype(np.float32)
    axis_xy = (rotation[:, :2] @ major_axis[..., None])[..., 0].astype(np.float32)
    radius_m, along_axis_m = disc_radius_m * _SAMPLE_RADII, (disc_radius_m * axis_xy) @ _SAMPLE_GRID[:2]
    squared_level = np.square(radius_m / semi_minor_m) - np.square(along_axis_m) * (semi_minor_m**-2 - semi_major_m**-2)
    ray_gap_m = radius_m - radius_m / np.sqrt(squared_level)

    # The same for the measured point on each ray, in 3-D.
    squared_scale, squared_offset = np.square(depth_m / distance_m), np.square(offset_m)
    point_level = np.sqrt(squared_level * squared_scale + squared_offset / np.square(semi_minor_m))
    point_radius_m = np.sqrt(np.square(radius_m) * squared_scale + squared_offset)
    gap_m = point_radius_m - point_radius_m / (point_level + 1e-9)

    margin_m = _CONTOUR_MARGIN_RADII * semi_minor_m + _CONTOUR_MARGIN_PX / float(intrinsics.fx) * distance_m
    tolerance_m = _SURFACE_TOLERANCE_RADII * semi_minor_m + _SURFACE_NOISE_FACTOR * estimate_depth_noise_m(distance_m)
    is_outside = ray_gap_m > margin_m
    is_obstacle = ~is_missing & (is_outside | ((gap_m > tolerance_m) & (offset_m < 0)))
    exclusion_m = ~is_obstacle * _OUT_OF_RANGE_M  # adding this is several times as fast as `np.where`

    # An obstacle that begins at the margin may continue inside it, so a gap of one margin is a contact.
    gap_m = (gap_m + exclusion_m).min(1, keepdims=True)
    clearance_m = np.minimum(gap_m, 2 * (gap_m - margin_m)).clip(0, MAX_CLEARANCE_MM / 1000)
    area_m2, unknown_area_m2 = _compute_sector_areas(is_outside & (ray_gap_m < clearance_m), is_missing, disc_radius_m)
    max_unknown_area_m2 = np.maximum(_MAX_UNKNOWN_SECTOR_FRACTION * area_m2, _MIN_UNKNOWN_SECTOR_AREA_M2)
    is_unknown = (unknown_area_m2 > max_unknown_area_m2).any(1)
    is_in_range = is_outside & (ray_gap_m < MAX_CLEARANCE_MM / 1000)
    area_m2, unknown_area_m2 = _compute_sector_areas(is_in_range, is_missing, disc_radius_m)

    obstacle_offset_m = offset_m + exclusion_m
    direction_index, status = _select_approaches(obstacle_offset_m, is_missing, distance_m[:, 0], gripper_radius_mm)
    return FreeSpace(
        clearance_mm=np.where(is_unknown, np.nan, 1000 * clearance_m[:, 0]),
        unknown_fraction=(unknown_area_m2.sum(1) + 1e-12) / (area_m2.sum(1) + 1e-12),
        approach=-(_GRIPPER_DIRECTIONS[direction_index, None] @ rotation)[:, 0],
        approach_status=status,
    )


def _compute_disc_radius_m(gripper_radius_mm: float) -> float:
    lateral_extent_mm = APPROACH_LENGTH_MM * float(np.sin(_TILTS.max())) + float(gripper_radius_mm)
    return max(_MIN_DISC_RADIUS_M, _PERSPECTIVE_MARGIN * lateral_extent_mm / 1000)


def _compute_sector_areas(
    is_selected: NDArray[np.bool_], is_missing: NDArray[np.bool_], disc_radius_m: float
) -> FloatArray:
    """Return the area (2, N, sectors), in m², of the selected samples and of those among them that have no depth."""
    return np.array([is_selected, is_selected & is_missing], np.float32) @ _SECTOR_AREAS * disc_radius_m**2


def _select_approaches(
    obstacle_offset_m: FloatArray, is_missing: NDArray[np.bool_], distance_m: FloatArray, gripper_radius_mm: float
) -> tuple[NDArray[np.intp], NDArray[np.object_]]:
    """Return the index and status of each fruit's first clear direction, else unknown, else least blocked."""
    direction_index, severity = np.zeros(len(distance_m), np.intp), np.zeros(len(distance_m), np.intp)
    distance_steps = np.round(np.log(distance_m) / np.log(_DISTANCE_STEP))
    for step in set(distance_steps.tolist()):
        volumes = _compute_swept_volumes(_DISTANCE_STEP**step, gripper_radius_mm)
        indices = np.flatnonzero(distance_steps == step)
        for direction_count in (1, len(_GRIPPER_DIRECTIONS)):  # most fruit is clear along the line of sight
            candidates = _SweptVolumes._make(table[:direction_count] for table in volumes)
            severities = _compute_severities(obstacle_offset_m[indices, None], is_missing[indices, None], candidates)
            direction_index[indices], severity[indices] = severities.argmin(1), severities.min(1)
            if not len(indices := indices[severity[indices] > 0]):
                break
    return direction_index, _APPROACH_STATUSES[np.minimum(severity, 2)]


def _compute_severities(
    offset_m: FloatArray, is_missing: NDArray[np.bool_], volumes: _SweptVolumes
) -> NDArray[np.intp]:
    """From (N, 1, S) samples, return (N, D): 0 if clear, 1 if unknown, and 2 more for each blocking sample."""
    hidden_count = _count_true(offset_m < volumes.hiding_offset_m)
    blocked_count = _count_true(offset_m < volumes.exit_offset_m) - hidden_count
    unknown_count = hidden_count + _count_true(is_missing & volumes.is_crossing)
    return 2 * blocked_count + (unknown_count > volumes.max_unknown_count)


def _count_true(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Sum along the last axis, many times as fast as `count_nonzero`."""
    rows = mask.view(np.uint8).reshape(-1, mask.shape[-1])
    return np.asarray(cv2.reduce(rows, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S), np.intp).reshape(mask.shape[:-1])


@lru_cache(maxsize=32)
def _compute_swept_volumes(distance_m: float, gripper_radius_mm: float) -> _SweptVolumes:
    """Intersect each sample's ray, `origin + t * ray` at a depth offset t, with each direction's cylinder."""
    origins = _SAMPLE_GRID.astype(float) * _compute_disc_radius_m(gripper_radius_mm) * [[1], [1], [0]]
    rays = origins / distance_m + [[0], [0], [1]]
    origin_along, ray_along = _GRIPPER_DIRECTIONS @ origins, _GRIPPER_DIRECTIONS @ rays  # each (D, S)

    quadratic = np.maximum((rays * rays).sum(0) - ray_along**2, 1e-12)
    linear = (origins * rays).sum(0) - origin_along * ray_along
    constant = (origins * origins).sum(0) - origin_along**2 - (gripper_radius_mm / 1000) ** 2
    half_chord = np.sqrt(np.maximum(linear**2 - quadratic * constant, 0))
    length_m = min(APPROACH_LENGTH_MM / 1000, _MAX_APPROACH_DISTANCE_FRACTION * distance_m)
    cap_offsets_m = np.array([-origin_along, length_m - origin_along]) / np.where(ray_along == 0, 1e-12, ray_along)
    entry_offset_m = np.maximum((-linear - half_chord) / quadratic, cap_offsets_m.min(0))
    exit_offset_m = np.minimum((-linear + half_chord) / quadratic, cap_offsets_m.max(0))

    is_crossing = exit_offset_m > entry_offset_m
    offsets_m = np.where(is_crossing, [exit_offset_m, entry_offset_m - _OBSTACLE_THICKNESS_M], -np.inf)
    max_unknown_count = _MAX_UNKNOWN_APPROACH_FRACTION * is_crossing.sum(1)
    return _SweptVolumes(
        offsets_m[0].astype(np.float32), offsets_m[1].astype(np.float32), is_crossing, max_unknown_count
    )
