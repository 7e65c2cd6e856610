"""Bunches and their cut points, in pixels."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from drupe.boxes.detections import Detections, FloatArray, IndexArray
from drupe.detection.detector import Detector
from drupe.detection.model_card import GENERAL_MODEL, get_bundled_fruit
from drupe.errors import UsageError
from drupe.media.image import ImageArray
from drupe.media.pyramid import ChannelOrder, ImageSource, create_pyramid
from drupe.picking.cut_points.bunches import NO_STALK, assign_stalks, can_have_stalk, cluster_fruit
from drupe.picking.cut_points.network_input import compute_fruit_size, mask_fruit
from drupe.picking.cut_points.stalk_direction import estimate_stalk_directions
from drupe.picking.cut_points.stalk_model import find_peaks, load_stalk_model

REAL_TIME_INPUT_PIXELS = 384 * 288  # a `max_input_pixels` for camera frames

_MAX_SCALE = 1.0  # upsampling adds no detail, and gives false points
_CORNER_SIGNS = np.array([1, 1, -1, -1])  # with these, the bounding box of several boxes is their minimum


@dataclass(frozen=True)
class CutPoint:
    """A point on the main stalk of a bunch. Coordinates are pixels of the EXIF-oriented image.

    Attributes:
        point_xy: Where to cut.
        confidence: The stalk model's score, from 0 to 1.
        direction_xy: The unit vector along the stalk, pointing away from the bunch.
        bunch_xyxy: The bounding box of the bunch's fruit.
        fruit_indices: The bunch's fruit, as indices into the detections.
        bunch_id: The bunch's value in `Bunches.bunch_id`.
    """

    point_xy: tuple[float, float]
    confidence: float
    direction_xy: tuple[float, float]
    bunch_xyxy: tuple[float, float, float, float]
    fruit_indices: tuple[int, ...]
    bunch_id: int

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as JSON values."""
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}


class Bunches(NamedTuple):
    """The bunches of one image.

    Attributes:
        bunch_id: Each fruit's bunch, shape (N,). Bunches are numbered from 0, and those with a cut point come first.
        cut_points: One for each bunch whose stalk is visible, by descending confidence: `cut_points[i].bunch_id` is i.
    """

    bunch_id: IndexArray
    cut_points: list[CutPoint]


def find_cut_points(
    detector: Detector, image: ImageSource, confidence: float | None = None, channel_order: ChannelOrder = "rgb"
) -> list[CutPoint]:
    """Find where to cut each bunch of litchi. A bunch whose main stalk is not visible has no cut point.

    Args:
        detector: A detector of litchi.
        image: An upright image, in any form that `Detector.detect` accepts.
        confidence: The threshold for stalks, in (0, 1]. The default is the stalk model's.
        channel_order: The channel order of an array: "bgr" for OpenCV's.

    Returns:
        Cut points by descending confidence. Their `fruit_indices` refer to `detector.detect(image)`.

    Raises:
        UsageError: `detector` is a model of another fruit, or an argument is invalid.
        DrupeError: `image` cannot be read.
    """
    if all(get_bundled_fruit(name) not in (None, "litchi", GENERAL_MODEL) for name in detector.classes):
        raise UsageError(f"cut points are for litchi, but the detector's classes are {', '.join(detector.classes)}")
    pyramid = create_pyramid(image, channel_order)
    return find_bunches(pyramid, detector.detect(pyramid), confidence, flip=True).cut_points


def find_bunches(
    image: ImageSource,
    fruit: Detections,
    confidence: float | None = None,
    channel_order: ChannelOrder = "rgb",
    *,
    flip: bool = False,
    max_input_pixels: float = math.inf,
    threads: int | None = None,
) -> Bunches:
    """Group detected litchi into bunches, and find the cut point of each bunch whose main stalk is visible.

    Args:
        image: An upright image, in any form that `Detector.detect` accepts.
        fruit: The fruit in `image`, from any detector.
        confidence: The threshold for stalks, in (0, 1]. The default is the stalk model's.
        channel_order: The channel order of an array: "bgr" for OpenCV's.
        flip: Add horizontal-flip TTA, which doubles the time.
        max_input_pixels: Limits the area of the network's input, and so the time. The stalks of small fruit are
            then missed more often.
        threads: The maximum number of CPU threads; by default all cores.

    Raises:
        UsageError: An argument is invalid.
        DrupeError: `image` cannot be read.
    """
    search = BunchSearch(image, fruit, confidence, channel_order, max_input_pixels=max_input_pixels, threads=threads)
    return search.extract_bunches(search.predict_heat_map(flip=flip))


class BunchSearch:
    """The steps of `find_bunches`, with the same arguments, so that the network alone can run on another thread."""

    def __init__(
        self,
        image: ImageSource,
        fruit: Detections,
        confidence: float | None = None,
        channel_order: ChannelOrder = "rgb",
        *,
        max_input_pixels: float = math.inf,
        threads: int | None = None,
    ) -> None:
        if confidence is not None and not 0 < confidence <= 1:
            raise UsageError(f"confidence must be above 0 and at most 1, got {confidence}")
        if not max_input_pixels >= 1:
            raise UsageError(f"max_input_pixels must be at least 1, got {max_input_pixels}")
        if not (np.isfinite(fruit.xyxy).all() and (fruit.size_wh > 0).all()):
            raise UsageError("each box of fruit must have finite corners, with x1 < x2 and y1 < y2")
        pyramid, self._model = create_pyramid(image, channel_order), load_stalk_model(threads)
        self._threshold = confidence or self._model.card.threshold
        self._scale = min(_MAX_SCALE, math.sqrt(max_input_pixels / math.prod(pyramid.size_wh)))
        if len(fruit):
            self._scale = min(self._scale, self._model.card.fruit_px / compute_fruit_size(fruit))
        self._fruit, self._scaled_fruit = fruit, fruit.scale_and_translate(self._scale)
        self._cluster_index = cluster_fruit(fruit)
        self._network_input: ImageArray | None = None
        if can_have_stalk(self._scaled_fruit, self._cluster_index).any():
            self._resized = pyramid.resize(self._scale)
            self._network_input = self._resized.copy()
            mask_fruit(self._network_input, self._scaled_fruit)

    def predict_heat_map(self, *, flip: bool = False) -> FloatArray:
        """Run the network, unless no fruit can have a stalk. Nearly all of the time is spent without the GIL."""
        if self._network_input is None:
            return np.zeros((1, 1), np.float32)
        heat_map = self._model.predict_heat_map(self._network_input)
        return (heat_map + self._model.predict_heat_map(self._network_input, mirrored=True)) / 2 if flip else heat_map

    def extract_bunches(self, heat_map: FloatArray) -> Bunches:
        """Assign the peaks of `heat_map` to the fruit."""
        points_xy, confidences = find_peaks(heat_map, self._threshold)
        stalk_index = assign_stalks(self._scaled_fruit, self._cluster_index, points_xy)
        group_index = np.where(stalk_index == NO_STALK, len(points_xy) + self._cluster_index, stalk_index)
        group_indices = np.flatnonzero(np.bincount(group_index))
        bunch_id, point_indices = group_indices.searchsorted(group_index), group_indices[group_indices < len(points_xy)]
        if not len(point_indices):
            return Bunches(bunch_id, [])

        points_xy, is_member = points_xy[point_indices], stalk_index == point_indices[:, None]  # (B, N)
        centers_xy = is_member @ self._scaled_fruit.center_xy / is_member.sum(1, keepdims=True)
        directions_xy = estimate_stalk_directions(self._resized, points_xy, centers_xy)
        bunch_xyxy = np.where(is_member[..., None], self._fruit.xyxy * _CORNER_SIGNS, np.inf).min(1) * _CORNER_SIGNS
        cut_points = map(
            CutPoint,
            map(tuple, (points_xy / self._scale).tolist()),
            confidences[point_indices].tolist(),
            map(tuple, directions_xy.tolist()),
            map(tuple, bunch_xyxy.tolist()),
            (tuple(mask.nonzero()[0].tolist()) for mask in is_member),
            range(len(point_indices)),
        )
        return Bunches(bunch_id, list(cut_points))
