"""Synthetic videos of an orchard row, with parallax between depth layers, a far row, and camera shake."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from drupe.boxes.detections import FloatArray
from drupe.media.image import ImageArray
from drupe.synthetic.canopy import LEAF_TO_FRUIT_RATIO, draw_foliage
from drupe.synthetic.sprites import FRUIT_STYLES, paint_fruit, paint_leaf


class _LayerConfig(NamedTuple):
    inverse_depth: float  # 1 at the near row's nominal distance
    leaf_density: float | None  # relative; None is opaque foliage without gaps between trees
    fruit_fraction: float  # of `fruit_per_frame`


@dataclass(frozen=True)
class _Layer:
    inverse_depth: float
    image: ImageArray
    mask: ImageArray  # (H, W), nonzero where the layer is opaque
    fruit_xy: FloatArray  # (N, 2)


_FAR_ROW_LAYER = _LayerConfig(0.45, None, 1)
_NEAR_ROW_LAYERS = (  # back to front
    _LayerConfig(0.85, 2.2, 0.4),
    _LayerConfig(1.0, 0.5, 0.4),
    _LayerConfig(1.15, 0.25, 0.2),
    _LayerConfig(1.45, 0.1, 0.0),
)
_FRAME_RATE_HZ = 30
_FOCAL_LENGTH = 0.8  # in frame widths, as on a phone
_MARGIN_PX = 40  # around the frame, for camera shake
_MIN_LEAF_PX = 30
_MIN_OPAQUE_LEVEL = 20  # gray level
_MAX_VISIBLE_OCCLUSION = 0.5
_MIN_VISIBLE_FRAMES = 3


def simulate_camera_path(frame_count: int, speed_px: float, *, step_back: bool = False) -> FloatArray:
    """Return the camera's position along the row in each frame, in pixels at an inverse depth of 1.

    Args:
        frame_count: The length of the result.
        speed_px: The mean translation per frame. It oscillates by ±20 %.
        step_back: Include a stop, and a stretch of backward motion.
    """
    speed_factors = 1 + 0.2 * np.sin(np.arange(frame_count) / 3)
    if step_back:
        key_times, key_factors = [0.2, 0.24, 0.3, 0.34, 0.5, 0.55, 0.65, 0.7], [1, 0, 0, 1, 1, -1, -1, 1]
        speed_factors *= np.interp(np.linspace(0, 1, frame_count), key_times, key_factors)
    return speed_px * (np.cumsum(speed_factors) - speed_factors[0])


def render_pan(image: ImageArray, frame_count: int, shake_px: float = 5) -> Iterator[tuple[float, ImageArray]]:
    """Yield (seconds, frame) of a left-to-right pan across all of `image`, in frames of half its width."""
    height, width = image.shape[:2]
    size_wh = width // 4 * 2, (height + round(5 * shake_px)) // 2 * 2  # video encoders need even sizes
    for frame_index, x in enumerate(np.linspace(-_MARGIN_PX, width - size_wh[0] + _MARGIN_PX, frame_count)):
        yield (
            frame_index / _FRAME_RATE_HZ,
            _crop_with_shake(image, size_wh, (x, -2.5 * shake_px), frame_index, shake_px),
        )


class SyntheticRow:
    """A video of two rows of litchi trees, from a camera that translates along them.

    Args:
        camera_path: The result of `simulate_camera_path`.
        size_wh: The frame size in pixels.
        fruit_px: The fruit size at an inverse depth of 1.
        fruit_per_frame: The nominal number of fruit of each row in one frame.
        shake_px: The amplitude of the camera shake in pixels.
        seed: Equal arguments give equal videos.

    Attributes:
        ground_truth_count: The near row's fruit that are less than half occluded in at least three frames.
    """

    def __init__(
        self,
        camera_path: FloatArray,
        size_wh: tuple[int, int] = (960, 540),
        fruit_px: float = 26,
        fruit_per_frame: int = 50,
        shake_px: float = 4,
        seed: int = 0,
    ) -> None:
        self._camera_x = camera_path - camera_path.min()
        self._size_wh = size_wh
        self._fruit_px = fruit_px
        self._shake_px = shake_px
        rng = np.random.default_rng(seed)
        self._layers = [
            self._create_layer(config, fruit_per_frame, rng) for config in (_FAR_ROW_LAYER, *_NEAR_ROW_LAYERS)
        ]
        self.ground_truth_count = sum(map(self._count_visible_fruit, range(1, len(self._layers))))

    def render_frames(self) -> Iterator[tuple[float, ImageArray]]:
        """Yield (seconds, RGB frame) at 30 frames per second."""
        width = self._size_wh[0] + 2 * _MARGIN_PX
        for frame_index, camera_x in enumerate(self._camera_x):
            scene = np.zeros((len(self._layers[0].image), width, 3), np.uint8)
            for layer in self._layers:
                left = round(layer.inverse_depth * camera_x)
                cv2.copyTo(layer.image[:, left : left + width], layer.mask[:, left : left + width], scene)
            frame = _crop_with_shake(scene, self._size_wh, (_MARGIN_PX, _MARGIN_PX), frame_index, self._shake_px)
            yield frame_index / _FRAME_RATE_HZ, frame

    def render_oblique_frames(
        self, yaw_degrees: float, distance: FloatArray | float = 1
    ) -> Iterator[tuple[float, ImageArray]]:
        """Like `render_frames`, through a pinhole camera. `ground_truth_count` then holds only approximately.

        Args:
            yaw_degrees: 0 faces the row, and 90 faces along it, in the direction of increasing position.
            distance: The distance from the near row, as a fraction of the nominal one, for all frames or for each.
        """
        width, height = self._size_wh
        scene_wh = width + 2 * _MARGIN_PX, height + 2 * _MARGIN_PX
        focal_px, yaw = _FOCAL_LENGTH * width, np.radians(yaw_degrees)
        x, y = np.meshgrid(*(np.arange(size, dtype=np.float32) - size / 2 for size in scene_wh))
        ray_z = np.maximum(focal_px * np.cos(yaw) - x * np.sin(yaw), 1e-3)
        ray_xy = (np.dstack([x * np.cos(yaw) + focal_px * np.sin(yaw), y]) / ray_z[..., None]).astype(np.float32)
        for frame_index, (camera_x, relative_distance) in enumerate(np.broadcast(self._camera_x, distance)):
            scene = np.zeros((*x.shape, 3), np.uint8)
            for layer in self._layers:
                scale = float(focal_px * (1 + layer.inverse_depth * (relative_distance - 1)))
                center_xy = np.array([scene_wh[0] / 2 + layer.inverse_depth * camera_x, scene_wh[1] / 2], np.float32)
                map_xy = ray_xy * scale + center_xy
                mask = cv2.remap(layer.mask, map_xy, None, cv2.INTER_NEAREST)
                cv2.copyTo(cv2.remap(layer.image, map_xy, None, cv2.INTER_LINEAR), mask, scene)
            frame = _crop_with_shake(scene, self._size_wh, (_MARGIN_PX, _MARGIN_PX), frame_index, self._shake_px)
            yield frame_index / _FRAME_RATE_HZ, frame

    def _create_layer(self, config: _LayerConfig, fruit_per_frame: int, rng: Generator) -> _Layer:
        inverse_depth, leaf_density, fruit_fraction = config
        frame_width, frame_height = self._size_wh
        width = round(frame_width + inverse_depth * self._camera_x.max()) + 2 * _MARGIN_PX
        height = frame_height + 2 * _MARGIN_PX
        fruit_px = inverse_depth * self._fruit_px
        leaf_px = max(LEAF_TO_FRUIT_RATIO * fruit_px, _MIN_LEAF_PX)

        def sample_points(count: float) -> FloatArray:
            """Return uniformly distributed points, without those in the gaps between trees."""
            points_xy = rng.random((round(count), 2)) * (width, height)
            tree_phase = (points_xy[:, 0] - frame_width / 2) / inverse_depth / frame_width
            return points_xy if leaf_density is None else points_xy[np.cos(2 * np.pi * tree_phase) > -0.6]

        if leaf_density is None:
            image = draw_foliage((width, height), leaf_px, rng)
        else:
            image = np.zeros((height, width, 3), np.uint8)
            for x, y in sample_points(3 * leaf_density * width * height / leaf_px**2):
                paint_leaf(image, (x, y - leaf_px / 2), leaf_px, rng.uniform(0.5, 1.1) * min(inverse_depth, 1), rng)
        fruit_xy = np.zeros((0, 2))
        for x, y in sample_points(fruit_fraction * fruit_per_frame * width / frame_width):
            is_in_frame = _MARGIN_PX + fruit_px < y < height - _MARGIN_PX - fruit_px
            if is_in_frame and (np.hypot(*(fruit_xy - (x, y)).T) > fruit_px).all():
                paint_fruit(image, (x, y), fruit_px * rng.uniform(0.9, 1.1), FRUIT_STYLES["litchi"], rng)
                fruit_xy = np.vstack([fruit_xy, (x, y)])
        mask = (image.max(2) > _MIN_OPAQUE_LEVEL).view(np.uint8) | (leaf_density is None)
        return _Layer(inverse_depth, image, mask, fruit_xy)

    def _count_visible_fruit(self, layer_index: int) -> int:
        layer = self._layers[layer_index]
        x = layer.fruit_xy[:, :1] - layer.inverse_depth * self._camera_x  # (fruit, frames)
        is_in_frame = (x > _MARGIN_PX) & (x < _MARGIN_PX + self._size_wh[0])
        # Occlusion is sampled at the center and on a ring around it. The offsets are complex numbers x + iy.
        offsets = np.array([0, *(0.33 * np.exp(2j * np.pi * np.arange(8) / 8))]) * layer.inverse_depth * self._fruit_px
        rows = (layer.fruit_xy[:, 1:, None] + offsets.imag).astype(int)
        is_occluded = np.zeros((*x.shape, len(offsets)), bool)
        for front_layer in self._layers[layer_index + 1 :]:
            columns = (x + front_layer.inverse_depth * self._camera_x)[..., None] + offsets.real
            is_occluded |= front_layer.mask[rows, columns.clip(0, front_layer.mask.shape[1] - 1).astype(int)] > 0
        is_visible = is_in_frame & (is_occluded.mean(2) < _MAX_VISIBLE_OCCLUSION)
        return int((is_visible.sum(1) >= _MIN_VISIBLE_FRAMES).sum())


def _crop_with_shake(
    scene: ImageArray, size_wh: tuple[int, int], top_left_xy: tuple[float, float], frame_index: int, shake_px: float
) -> ImageArray:
    """Crop `scene` with a translation and a roll that are sums of a slow and a fast sinusoid of `frame_index`."""
    slow_shake = np.sin(frame_index / np.array([2.3, 1.7, 3.1]) + (0, 1, 2))
    fast_shake = np.sin(frame_index * np.array([1.9, 2.3, 1.3]))
    shake_x, shake_y, roll_px = shake_px * (slow_shake + 0.4 * fast_shake)
    affine = cv2.getRotationMatrix2D((size_wh[0] / 2, size_wh[1] / 2), 60 * roll_px / max(size_wh), 1)
    affine[:, 2] += np.add(top_left_xy, (shake_x, shake_y))
    return np.asarray(cv2.warpAffine(scene, affine, size_wh, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP), np.uint8)
