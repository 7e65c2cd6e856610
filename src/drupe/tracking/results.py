"""The results of tracking the fruit of a video."""

import importlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import Detections, FloatArray, IndexArray
from drupe.io.html_table import render_html_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class FrameTracks(NamedTuple):
    """The visible tracks of one frame."""

    ids: IndexArray
    boxes: Detections


class PredictedTracks(FrameTracks):
    """The tracks of a frame between keyframes. Their boxes are predicted from the camera motion, and less exact."""


@dataclass(frozen=True, eq=False, repr=False)
class VideoCount:
    """The confirmed tracks of a video, sorted by position. `len` is the number of fruit in the near row.

    The arrays have shape (N,), with an element for each fruit of the near and the far row.

    Attributes:
        ids: Track ids.
        is_near: Whether the fruit is in the near row.
        class_id: Indices into `classes`.
        confidence: Mean confidence of the track's detections.
        position: Distance along the row from the center of the first frame, in frame lengths.
        seconds: Timestamp of the detection that was nearest to the frame center.
        size_px: Square root of the area of that detection's box.
        classes: The detector's class names.
        size_wh: Frame width and height in pixels.
        frame_count: Number of decoded frames.
        duration_seconds: Timestamp of the last decoded frame.
        damage_warning: A message if only part of the file could be decoded.
        id_by_merged_id: The element of `ids` for each later track of the same fruit, which `FrameTracks` may hold.
    """

    ids: IndexArray
    is_near: NDArray[np.bool_]
    class_id: IndexArray
    confidence: FloatArray
    position: FloatArray
    seconds: FloatArray
    size_px: FloatArray
    classes: list[str]
    size_wh: tuple[int, int]
    frame_count: int
    duration_seconds: float
    damage_warning: str | None
    id_by_merged_id: dict[int, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.is_near.sum())

    def __repr__(self) -> str:
        return f"VideoCount(count={len(self)}, far_row_count={self.far_row_count}, frame_count={self.frame_count})"

    @property
    def far_row_count(self) -> int:
        """Number of fruit in the row behind."""
        return len(self.ids) - len(self)

    def to_columns(self) -> dict[str, list[Any]]:
        """Return the columns of `rows/NAME.csv`."""
        return {
            "id": self.ids.tolist(),
            "row": np.where(self.is_near, "near", "far").tolist(),
            "class": [self.classes[class_id] for class_id in self.class_id],
            "position": self.position.round(3).tolist(),
            "seconds": self.seconds.round(3).tolist(),
            "size_px": self.size_px.round(3).tolist(),
            "confidence": self.confidence.round(3).tolist(),
        }

    def to_pandas(self) -> Any:
        """Return a DataFrame with the columns of `rows/NAME.csv`, and a row for each fruit, near or far."""
        return importlib.import_module("pandas").DataFrame(self.to_columns())

    def plot(self) -> "Figure":
        """Return a histogram of the fruit's positions along the row."""
        from drupe.visualization.result_plots.video import plot_fruit_along_row

        return plot_fruit_along_row(self)

    def _repr_html_(self) -> str:
        caption = f"{len(self):,} fruit in {self.frame_count:,} frames ({self.duration_seconds:.1f} s)"
        rows = [
            {
                "class": name,
                "near row": np.sum(self.class_id[self.is_near] == class_id),
                "far row, not counted": np.sum(self.class_id[~self.is_near] == class_id),
            }
            for class_id, name in enumerate(self.classes)
        ]
        return render_html_table(f"{caption}. {self.damage_warning}" if self.damage_warning else caption, rows)
