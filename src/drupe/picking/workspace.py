"""The workspace that a robot's arm can reach."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import FloatArray


@dataclass(frozen=True)
class RobotWorkspace:
    """A spherical shell around the origin if the limits have shape (1,), or an axis-aligned box if they have (3,)."""

    lower_m: FloatArray
    upper_m: FloatArray

    def contains(self, points_m: FloatArray) -> NDArray[np.bool_]:
        """Return whether each of the (N, 3) points is within the limits, inclusive."""
        coordinates_m = points_m if len(self.lower_m) == 3 else np.linalg.norm(points_m, axis=1, keepdims=True)
        return np.asarray(((coordinates_m >= self.lower_m) & (coordinates_m <= self.upper_m)).all(1))
