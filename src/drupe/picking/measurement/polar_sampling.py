"""Polar sampling of color and depth around each box, in a virtual camera that points at the box's center.

Perspective and lens distortion stretch objects off the optical axis. In its virtual camera, a sphere projects to a
circle wherever it is in the frame. Every patch has R radial by A angular bins whatever the size of its box, so that
all N boxes are processed as one (N, R, A) array.

Lengths within a patch have one of two units:
    Box units: the box spans -1 to 1 on both axes. The sampling grid is defined in these.
    Patch units: isotropic, with 1 the half side of the square that has the box's area. Ellipses are fitted in these.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import FloatArray
from drupe.camera.depth_reader import MAX_DEPTH_M, DepthArray
from drupe.camera.intrinsics import Intrinsics
from drupe.media.image import ImageArray

NUM_RADIAL_BINS = 24
NUM_ANGULAR_BINS = 24
RADIAL_BIN_WIDTH = 1.4 / NUM_RADIAL_BINS  # box units; the outermost bins sample the background

_BIN_RADII = (np.arange(NUM_RADIAL_BINS)[:, None] + 0.5) * RADIAL_BIN_WIDTH
_BIN_ANGLES = (np.arange(NUM_ANGULAR_BINS) + 0.5) * 2 * np.pi / NUM_ANGULAR_BINS

# (R, A), in box units. A sample's area is proportional to its radius, so these also serve as area weights.
SAMPLE_RADII = _BIN_RADII.repeat(NUM_ANGULAR_BINS, 1).astype(np.float32)
# (2, A): the unit vector of each angular bin.
BIN_DIRECTIONS_XY = np.stack([np.cos(_BIN_ANGLES), np.sin(_BIN_ANGLES)])
# (3, R * A): the homogeneous coordinates (x, y, 1) of each sample, in box units.
SAMPLE_GRID = np.vstack(
    [(SAMPLE_RADII * BIN_DIRECTIONS_XY[:, None]).reshape(2, -1), np.ones(SAMPLE_RADII.size)]
).astype(np.float32)

_HALF_SIZE_RANGE = 1e-4, 0.6  # tangent of the half angle; keeps degenerate and frame-filling boxes finite
_MIN_RAY_Z = 0.01  # rays that leave the camera's front hemisphere are clamped to this
_MIXED_PIXEL_MARGIN_PX = 1.5  # depth this close to a contour is a mix of foreground and background
_RELIABLE_DEPTH_RADIUS_RANGE = 0.6, 0.85  # fraction of the fruit's radius
_SATURATED_DEPTH = 65535  # marks missing depth, as 0 does


@dataclass(frozen=True)
class PolarPatches:
    """The polar patches of N boxes.

    Attributes:
        rotation: (N, 3, 3). Rows are each virtual camera's right, down and forward axes, in the camera frame.
        angular_radius: (N,). One patch unit as the tangent of its angle, which is its length in meters at 1 m.
        box_half_size_xy: (N, 2). Half the box's width and height in patch units, which converts box units to those.
        reliable_depth_radius: (N,). The fraction of the fruit's radius within which depth has no mixed pixels.
        rgb: (3, N, R, A). Color planes, from 0 to 255.
        depth_m: (N, R, A). Depth along the virtual camera's axis, or 0 where it is missing.
        in_frame: (N, R, A). Whether the sample lies inside the image.
    """

    rotation: FloatArray
    angular_radius: FloatArray
    box_half_size_xy: FloatArray
    reliable_depth_radius: FloatArray
    rgb: FloatArray
    depth_m: FloatArray
    in_frame: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.rotation)


def sample_polar_patches(
    xyxy: FloatArray, color: ImageArray, depth: DepthArray | None, depth_unit_m: float, intrinsics: Intrinsics
) -> PolarPatches:
    """Resample color (bilinear) and depth (nearest neighbor) on a polar grid around each box.

    Args:
        xyxy: (N, 4) boxes in pixels, with N >= 1.
        color: (H, W, 3) RGB uint8 image.
        depth: (H, W) depth along z, aligned to `color`, or None for a camera without depth.
        depth_unit_m: Meters per unit of `depth`.
        intrinsics: The color camera's intrinsics.
    """
    rotation, half_size_xy = _create_virtual_cameras(xyxy, intrinsics)
    angular_radius = np.sqrt(half_size_xy[:, 0] * half_size_xy[:, 1])
    u, v, inverse_ray_z = project_grid(SAMPLE_GRID, rotation, half_size_xy, intrinsics)  # each (N, R * A)

    height, width = color.shape[:2]
    in_frame = (u > -0.5) & (u < width - 0.5) & (v > -0.5) & (v < height - 0.5)
    rgb = cv2.split(cv2.remap(color, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))

    reliable_depth_radius = 1 - _MIXED_PIXEL_MARGIN_PX / (angular_radius * intrinsics.fx)
    shape = len(rotation), NUM_RADIAL_BINS, NUM_ANGULAR_BINS
    return PolarPatches(
        rotation=rotation,
        angular_radius=angular_radius.astype(np.float32),
        box_half_size_xy=half_size_xy / angular_radius[:, None],
        reliable_depth_radius=reliable_depth_radius.clip(*_RELIABLE_DEPTH_RADIUS_RANGE).astype(np.float32),
        rgb=np.array(rgb, np.float32).reshape(3, *shape),
        depth_m=(sample_depth_m(depth, depth_unit_m, u, v) * inverse_ray_z).reshape(shape),
        in_frame=in_frame.reshape(shape),
    )


def sample_depth_m(depth: DepthArray | None, depth_unit_m: float, u: FloatArray, v: FloatArray) -> FloatArray:
    """Return the depth at the pixels nearest to the 2-D float32 arrays `u` and `v`; 0 if missing or outside."""
    raw_depth = np.zeros_like(u) if depth is None else cv2.remap(depth, u, v, cv2.INTER_NEAREST)
    nonnegative = np.fmax(raw_depth.astype(np.float32), 0)  # this also zeroes NaN
    max_depth = min(MAX_DEPTH_M / depth_unit_m, _SATURATED_DEPTH - 1)
    _, samples = cv2.threshold(nonnegative, max_depth, 0, cv2.THRESH_TOZERO_INV)
    return np.asarray(samples * np.float32(depth_unit_m))


def _create_virtual_cameras(xyxy: FloatArray, intrinsics: Intrinsics) -> tuple[FloatArray, FloatArray]:
    """Return each virtual camera's rotation (N, 3, 3), and the box's half width and height (N, 2) as tangents."""
    x1, y1, x2, y2 = xyxy.T - 0.5  # boxes have their origin at the first pixel's corner, intrinsics at its center
    center_x, center_y = (x1 + x2) / 2, (y1 + y2) / 2
    # The box's center, then the midpoints of its four edges.
    keypoints = np.array([[center_x, x1, x2, center_x, center_x], [center_y, center_y, center_y, y1, y2]])
    forward, left, right, top, bottom = intrinsics.unproject(keypoints.reshape(2, -1).T).reshape(5, -1, 3)
    rotation = compute_look_at_rotation(forward)
    half_size_xy = np.vecdot(np.stack([right - left, bottom - top], 1), rotation[:, :2]) / 2
    return rotation, half_size_xy.clip(*_HALF_SIZE_RANGE)


def compute_look_at_rotation(forward: FloatArray) -> FloatArray:
    """Return the camera's axes, as rows, after the smallest rotation that takes +z to the unit vectors `forward`."""
    x, y, z = forward.T
    off_diagonal = -x * y / (1 + z)
    rows = [[1 - x * x / (1 + z), off_diagonal, -x], [off_diagonal, 1 - y * y / (1 + z), -y], [x, y, z]]
    return np.array(rows).transpose(2, 0, 1)


def project_grid(
    grid: FloatArray, rotation: FloatArray, half_size_xy: FloatArray, intrinsics: Intrinsics
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Project the homogeneous float32 `grid` (3, S), scaled by `half_size_xy` (N, 2), from N virtual cameras.

    Returns:
        Each sample's pixel coordinates u and v, and its factor from camera depth to virtual camera depth, each (N, S).
    """
    box_to_camera = rotation.astype(np.float32)
    box_to_camera[:, :2] *= half_size_xy[..., None]
    ray_x, ray_y, ray_z = np.ascontiguousarray(box_to_camera.transpose(2, 0, 1)) @ grid
    inverse_ray_z = 1 / np.maximum(ray_z, _MIN_RAY_Z)
    u, v = intrinsics.project(ray_x * inverse_ray_z, ray_y * inverse_ray_z)
    return u, v, inverse_ray_z
