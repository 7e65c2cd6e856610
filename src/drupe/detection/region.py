"""A region of interest, outside which detections are discarded."""

import re
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import FloatArray
from drupe.errors import UsageError


class Region:
    """A polygon in normalized coordinates, so that it applies to images of any resolution.

    Args:
        coordinates: (left, top, right, bottom), or the x, y of three or more vertices, each in [0, 1]. In a string,
            the numbers are separated by commas, semicolons or spaces.

    Raises:
        UsageError: If `coordinates` is malformed or out of range, or encloses no area.
    """

    def __init__(self, coordinates: str | Sequence[float]) -> None:
        vertices_xy = _parse_vertices(coordinates)
        self._vertices_xy = vertices_xy.astype(np.float32)
        is_normalized = ((vertices_xy >= 0) & (vertices_xy <= 1)).all()
        if len(vertices_xy) < 3 or not is_normalized or not cv2.contourArea(self._vertices_xy):
            raise UsageError(
                f"a region is left,top,right,bottom or three or more x,y points, each from 0 to 1; got {coordinates}"
            )

    def __repr__(self) -> str:
        return f"Region({self._vertices_xy.astype(float).round(6).ravel().tolist()})"

    def contains(self, points_xy: FloatArray, size_wh: tuple[int, int]) -> NDArray[np.bool_]:
        """Return a mask of the `points_xy` (N, 2), in pixels of a `size_wh` image, that are inside or on the edge."""
        normalized_xy = (points_xy / size_wh).tolist()
        return np.array([cv2.pointPolygonTest(self._vertices_xy, point, False) >= 0 for point in normalized_xy], bool)

    def get_polygon_xy(self, size_wh: tuple[int, int]) -> NDArray[np.int32]:
        """Return the vertices in pixels of a `size_wh` image, shape (V, 2)."""
        return (self._vertices_xy * size_wh).round().astype(np.int32)


def _parse_vertices(coordinates: str | Sequence[float]) -> FloatArray:
    """Return an array of shape (V, 2), which is empty if `coordinates` is malformed."""
    try:
        numbers = re.split(r"[,;\s]+", coordinates.strip()) if isinstance(coordinates, str) else coordinates
        values = np.array(numbers, float).ravel()
        if len(values) == 4:
            left, top, right, bottom = values
            return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
        return values.reshape(-1, 2)
    except ValueError:
        return np.zeros((0, 2))
