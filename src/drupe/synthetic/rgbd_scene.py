"""A synthetic 3-D scene of fruit and leaves, rendered as an RGB-D camera would record it.

The world frame is that of the camera at its initial position: x right, y down, z forward, in meters.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from drupe.boxes.detections import Detections, FloatArray
from drupe.media.image import ImageArray
from drupe.synthetic.canopy import draw_foliage
from drupe.synthetic.sprites import FRUIT_STYLES, LIGHT_DIRECTION, paint_leaf, shade_fruit

_FRUIT_WIDTHS_M = {"litchi": 0.033, "mango": 0.075, "apple": 0.075, "cherry": 0.024}
_WIDTH_FACTOR_RANGE = (0.85, 1.12)
_BACKGROUND_LEAVES_PER_FRUIT = 5
_BACKGROUND_SIZE_PX = 1024
_BACKGROUND_RELIEF_M = 0.3  # how far its darkest pixels are behind its brightest
_MAX_PLACEMENT_ATTEMPTS = 2000
_MIN_SHADOW_DEPTH_STEP_M = 0.05  # a larger discontinuity casts a stereo shadow
_NO_FRUIT = -1


@dataclass(frozen=True)
class SyntheticCamera:
    """A pinhole camera with OpenCV's distortion model. The defaults resemble a RealSense D435's color camera."""

    size_wh: tuple[int, int] = (640, 480)
    focal_px: float = 610.0
    distortion: tuple[float, ...] = (0.0,) * 5

    @property
    def matrix(self) -> FloatArray:
        """The (3, 3) camera matrix. The principal point is a few pixels off center."""
        width, height = self.size_wh
        return np.array([[self.focal_px, 0, width / 2 + 3], [0, self.focal_px, height / 2 - 4], [0, 0, 1]])

    def to_dict(self) -> dict[str, object]:
        """Return the intrinsics with the keys of a ROS `CameraInfo`."""
        width, height = self.size_wh
        return {"width": width, "height": height, "K": self.matrix.ravel().tolist(), "D": list(self.distortion)}

    def compute_rays(self) -> FloatArray:
        """Return the undistorted ray (x, y, 1) of each pixel, as an (H, W, 3) array."""
        pixels_xy = np.indices(self.size_wh, np.float32).T.reshape(-1, 1, 2)
        normalized_xy = cv2.undistortPoints(pixels_xy, self.matrix, np.array(self.distortion))
        normalized_xy = normalized_xy.reshape(*self.size_wh[::-1], 2)
        return np.dstack([normalized_xy, np.ones(normalized_xy.shape[:2], np.float32)])

    def project_point(self, point_m: FloatArray) -> FloatArray:
        """Return the pixel (x, y) of a (3,) point in the camera frame."""
        zero = np.zeros(3)
        return np.ravel(cv2.projectPoints(point_m[None], zero, zero, self.matrix, np.array(self.distortion))[0])


@dataclass(frozen=True)
class RgbdView:
    """One rendered frame, with the ground truth of the scene's N fruit.

    Attributes:
        color: The (H, W, 3) RGB image.
        depth_mm: The (H, W) depth map, which is 0 where the sensor has no value.
        boxes: N tight boxes around the visible pixels. That of an invisible fruit is empty.
        center_m: The (N, 3) centers in the camera frame.
        occlusion_ratio: The (N,) occluded fractions of the projected areas.
    """

    color: ImageArray
    depth_mm: NDArray[np.uint16]
    boxes: Detections
    center_m: FloatArray
    occlusion_ratio: FloatArray


class _Leaf(NamedTuple):
    base_m: FloatArray
    length_m: float


class _FrameBuffers(NamedTuple):
    color: ImageArray
    depth_m: FloatArray
    fruit_index: NDArray[np.int_]  # `_NO_FRUIT` at leaves and background


@dataclass
class RgbdScene:
    """Ellipsoidal fruit among leaves, in front of a plane of foliage.

    Attributes:
        fruit: A key of `FRUIT_STYLES`.
        count: The number of fruit. Fewer are created if they do not fit in the field of view.
        distance_m: The fruit's approximate depth.
        seed: Equal arguments give equal scenes.
        occlusion_probability: The probability that a fruit has a leaf in front of it.
        camera: The intrinsics.
        center_m: The (N, 3) centers in the world frame.
        radii_m: The (N, 3) semi-axes.
        picked: The indices of fruit that `render` omits.
    """

    fruit: str = "apple"
    count: int = 12
    distance_m: float = 1.0
    seed: int = 0
    occlusion_probability: float = 0.5
    camera: SyntheticCamera = field(default_factory=SyntheticCamera)

    def __post_init__(self) -> None:
        rng = np.random.default_rng(self.seed)
        width_m, elongation = _FRUIT_WIDTHS_M[self.fruit], FRUIT_STYLES[self.fruit].elongation
        self._rays = self.camera.compute_rays()
        self.center_m = self._sample_centers(width_m * max(1, elongation) * _WIDTH_FACTOR_RANGE[1], rng)
        widths_m = width_m * rng.uniform(*_WIDTH_FACTOR_RANGE, len(self.center_m))
        self.radii_m = widths_m[:, None] / 2 * (1, elongation, 1)
        self.picked_indices: set[int] = set()
        self._roll_radians = rng.normal(0, 0.25, len(widths_m))
        self._leaf_geometry = self._sample_leaves(width_m, rng)

    def render(
        self, camera_m: ArrayLike = (0, 0, 0), *, noise: float = 1.0, hole_fraction: float = 0.1, seed: int = 0
    ) -> RgbdView:
        """Render one frame.

        Args:
            camera_m: The camera's position in the world frame. The camera does not rotate.
            noise: A factor on the standard deviation of the depth noise, which is 1 mm + 3 mm × (depth in meters)².
            hole_fraction: The fraction of pixels in random holes of the depth map. Zero also removes stereo shadows.
            seed: The seed of the sensor noise.
        """
        origin_m = np.asarray(camera_m, float)
        buffers = self._render_background(origin_m)
        fruit_count = len(self.center_m)
        projected_areas = np.zeros(fruit_count)
        objects = [(leaf.base_m[2], False, index) for index, leaf in enumerate(self._leaf_geometry)]
        objects += [
            (self.center_m[index, 2], True, index) for index in range(fruit_count) if index not in self.picked_indices
        ]
        for _, is_fruit, index in sorted(objects, reverse=True):  # back to front
            rng = np.random.default_rng([self.seed, index, is_fruit])
            if is_fruit:
                projected_areas[index] = self._render_fruit(index, origin_m, buffers, rng)
            else:
                self._render_leaf(self._leaf_geometry[index], origin_m, buffers, rng)

        masks = ((buffers.fruit_index == index).view(np.uint8) for index in range(fruit_count))
        x, y, width, height = np.array([cv2.boundingRect(mask) for mask in masks]).reshape(-1, 4).T
        visible_areas = np.bincount(buffers.fruit_index[buffers.fruit_index != _NO_FRUIT], minlength=fruit_count)
        rng = np.random.default_rng([self.seed, seed])
        color = cv2.GaussianBlur(buffers.color, (3, 3), 0.6) + 2 * rng.standard_normal(buffers.color.shape, np.float32)
        return RgbdView(
            color=color.clip(0, 255).astype(np.uint8),
            depth_mm=_simulate_depth_sensor(buffers.depth_m, noise, hole_fraction, rng),
            boxes=Detections.from_arrays(np.column_stack([x, y, x + width, y + height])),
            center_m=self.center_m - origin_m,
            occlusion_ratio=1 - visible_areas / np.maximum(projected_areas, 1),
        )

    def _sample_centers(self, min_distance_m: float, rng: Generator) -> FloatArray:
        """Return up to `count` centers by rejection sampling. Fruit may touch, and partly occlude each other."""
        margin = 0.55 * min_distance_m / self.distance_m
        max_normalized_xy = np.divide(self.camera.size_wh, 2 * self.camera.focal_px) - margin
        centers = np.zeros((0, 3))
        for _ in range(_MAX_PLACEMENT_ATTEMPTS):
            z = self.distance_m * rng.uniform(0.95, 1.05) + min_distance_m * rng.uniform(0, 0.5)
            center = z * np.append(rng.uniform(-max_normalized_xy, max_normalized_xy), 1)
            distances = np.linalg.norm(centers - center, axis=1)
            projected_distances = np.linalg.norm(centers * (z / centers[:, 2:]) - center, axis=1)
            if (distances > min_distance_m).all() and (projected_distances > 0.7 * min_distance_m).all():
                centers = np.vstack([centers, center])
            if len(centers) == self.count:
                break
        return centers

    def _sample_leaves(self, fruit_width_m: float, rng: Generator) -> list[_Leaf]:
        bases_m = []
        for center in self.center_m:
            for _ in range(_BACKGROUND_LEAVES_PER_FRUIT):
                bases_m.append(center + fruit_width_m * rng.uniform((-1.3, -2, 0.2), (1.3, 0.5, 2)))
            if rng.random() < self.occlusion_probability:
                point_in_front = center * (1 - fruit_width_m * rng.uniform(0.6, 2) / center[2])
                bases_m.append(point_in_front + fruit_width_m * rng.uniform((-0.5, -1, 0), (0.5, -0.3, 0)))
        return [_Leaf(base_m, 1.5 * fruit_width_m) for base_m in bases_m]

    def _compute_window(self, point_m: FloatArray, radius_m: float) -> tuple[slice, slice]:
        """Return the rows and columns that cover a sphere around `point_m`, in the camera frame."""
        center_xy = self.camera.project_point(point_m)
        radius_px = 2 + radius_m * self.camera.focal_px / point_m[2]
        corners = np.clip([center_xy - radius_px, center_xy + radius_px], 0, self.camera.size_wh)
        (left, top), (right, bottom) = corners.astype(int)
        return slice(top, bottom), slice(left, right)

    def _render_background(self, origin_m: FloatArray) -> _FrameBuffers:
        plane_depth_m = 1.1 * self.distance_m + 0.25 - origin_m[2]
        plane_xy_m = self._rays[..., :2] * plane_depth_m + origin_m[:2]
        texture_xy = (plane_xy_m * 500 / self.distance_m + _BACKGROUND_SIZE_PX / 2).astype(np.float32)
        color = cv2.remap(_create_background_texture(), texture_xy, None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
        depth_m = plane_depth_m + _BACKGROUND_RELIEF_M - color[..., 1] * np.float32(_BACKGROUND_RELIEF_M / 160)
        return _FrameBuffers(np.asarray(color, np.uint8), depth_m.astype(np.float32), np.full(depth_m.shape, _NO_FRUIT))

    def _render_fruit(self, index: int, origin_m: FloatArray, buffers: _FrameBuffers, rng: Generator) -> int:
        """Ray-cast the ellipsoid, in the frame in which it is a unit sphere. Returns its projected area in pixels."""
        center_m = self.center_m[index] - origin_m
        window = self._compute_window(center_m, 1.5 * self.radii_m[index].max())
        to_unit_sphere = cv2.Rodrigues(np.array([0, 0, self._roll_radians[index]]))[0] / self.radii_m[index]
        rays, sphere_center = self._rays[window] @ to_unit_sphere, center_m @ to_unit_sphere
        squared_ray_norms = (rays**2).sum(2)
        closest_depth_m = rays @ sphere_center / squared_ray_norms
        ray_distance = np.linalg.norm(rays * closest_depth_m[..., None] - sphere_center, axis=2)
        is_hit = ray_distance < 1
        if not is_hit.any():
            return 0
        depth_m = closest_depth_m - np.sqrt((1 - ray_distance**2).clip(0) / squared_ray_norms)
        normals = rays * depth_m[..., None] - sphere_center
        colors = shade_fruit((normals @ LIGHT_DIRECTION).clip(0, 1), FRUIT_STYLES[self.fruit], rng)
        edge_distance_px = (1 - ray_distance) * self.radii_m[index, 0] * self.camera.focal_px / center_m[2]
        alpha = (edge_distance_px + 0.5).clip(0, 1)[..., None]
        buffers.color[window] = (alpha * colors + (1 - alpha) * buffers.color[window]).clip(0, 255)
        buffers.depth_m[window][is_hit] = depth_m[is_hit]
        buffers.fruit_index[window][is_hit] = index
        return int(is_hit.sum())

    def _render_leaf(self, leaf: _Leaf, origin_m: FloatArray, buffers: _FrameBuffers, rng: Generator) -> None:
        base_m = leaf.base_m - origin_m
        x, y = self.camera.project_point(base_m)
        length_px = leaf.length_m * self.camera.focal_px / base_m[2]
        contour = paint_leaf(buffers.color, (x, y), length_px, rng.uniform(0.6, 1.2), rng)
        rows, columns = window = self._compute_window(base_m, 1.2 * leaf.length_m)
        mask = np.zeros(buffers.depth_m[window].shape, np.uint8)
        if mask.size:
            cv2.fillPoly(mask, [contour], (1,), offset=(-columns.start, -rows.start))
            buffers.depth_m[window][mask > 0] = base_m[2]
            buffers.fruit_index[window][mask > 0] = _NO_FRUIT


@cache
def _create_background_texture() -> ImageArray:
    return draw_foliage((_BACKGROUND_SIZE_PX, _BACKGROUND_SIZE_PX), 80, np.random.default_rng(0))


def _sample_correlated_noise(shape: tuple[int, ...], cell_px: int, rng: Generator) -> FloatArray:
    """Return noise with unit variance and a correlation length of about `cell_px`."""
    coarse_noise = rng.standard_normal(np.add(shape, cell_px) // cell_px, np.float32)
    noise = cv2.resize(coarse_noise, shape[::-1], interpolation=cv2.INTER_CUBIC)
    return np.asarray(noise / noise.std())


def _simulate_depth_sensor(
    depth_m: FloatArray, noise_factor: float, hole_fraction: float, rng: Generator
) -> NDArray[np.uint16]:
    """Return depth in millimeters, with blurred edges, spatially correlated noise, holes and stereo shadows."""
    noise_std_m = noise_factor * (0.001 + 0.003 * depth_m**2)
    measured_m = cv2.GaussianBlur(depth_m, (3, 3), 0.5) + noise_std_m * _sample_correlated_noise(depth_m.shape, 2, rng)
    if hole_fraction:
        hole_field = _sample_correlated_noise(depth_m.shape, 9, rng)
        is_shadow = depth_m - np.roll(depth_m, -2, 1) > _MIN_SHADOW_DEPTH_STEP_M
        measured_m[(hole_field < np.quantile(hole_field, hole_fraction)) | is_shadow] = 0
    return np.asarray((1000 * measured_m).round().clip(0, 65535), np.uint16)
