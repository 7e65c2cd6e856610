"""The container for bounding boxes, used for both predictions and ground truth."""

import importlib
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from drupe.io.html_table import render_html_table

if TYPE_CHECKING:
    from PIL.Image import Image

FloatArray = NDArray[np.floating[Any]]
IndexArray = NDArray[np.intp]

_XYXY_COLUMNS = ["x1", "y1", "x2", "y2"]
_COLOR_FIELDS = ("color_rgb", "color_index", "ripeness")


@dataclass(frozen=True, eq=False)
class Detections:
    """Bounding boxes as parallel arrays. An integer, slice, index array or boolean mask selects a subset.

    Attributes:
        xyxy: Box corners in pixels of the EXIF-oriented image, shape (N, 4).
        confidence: Scores in [0, 1], shape (N,).
        class_id: Class indices, shape (N,).
        class_names: The name of each class, indexed by `class_id`, or None if the names are unknown.
        color_rgb: Mean skin colors, uint8 of shape (N, 3). This and the next two are None unless they were measured,
            as by `detect(image, ripeness=True)`.
        color_index: The color index, from 0 (green) to 100 (red), shape (N,). It is NaN for a box without color.
        ripeness: "unripe", "turning" or "ripe", or None for a fruit whose color does not show it; shape (N,).
    """

    xyxy: FloatArray
    confidence: FloatArray
    class_id: IndexArray
    class_names: tuple[str, ...] | None = None
    color_rgb: NDArray[np.uint8] | None = None
    color_index: FloatArray | None = None
    ripeness: NDArray[np.object_] | None = None

    @classmethod
    def from_arrays(
        cls,
        xyxy: ArrayLike = (),
        confidence: ArrayLike = 1.0,
        class_id: ArrayLike = 0,
        class_names: Sequence[str] | None = None,
    ) -> Self:
        """Create detections from array-likes. A scalar `confidence` or `class_id` is broadcast to every box."""
        xyxy = np.asarray(xyxy, np.float32).reshape(-1, 4)
        return cls(
            xyxy,
            np.full(len(xyxy), confidence, np.float32),
            np.full(len(xyxy), class_id, np.intp),
            None if class_names is None else tuple(class_names),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Concatenate `parts` in order. Class names and colors are kept if all non-empty parts have them."""
        if len(parts) <= 1:
            return parts[0] if parts else cls.from_arrays()
        nonempty_parts = [part for part in parts if len(part.xyxy)] or parts[:1]
        distinct_names = {part.class_names for part in nonempty_parts}
        color_arrays = [part._get_color_arrays() for part in nonempty_parts]
        return cls(
            np.concatenate([part.xyxy for part in parts]),
            np.concatenate([part.confidence for part in parts]),
            np.concatenate([part.class_id for part in parts]),
            distinct_names.pop() if len(distinct_names) == 1 else None,
            **{
                name: np.concatenate([arrays[name] for arrays in color_arrays])
                for name in color_arrays[0]
                if all(name in arrays for arrays in color_arrays)
            },
        )

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, index: int | slice | Sequence[int] | NDArray[Any]) -> Self:
        indices = np.arange(len(self.xyxy))[index].reshape(-1)
        xyxy = self.xyxy.take(indices, 0)  # ten times as fast as fancy indexing of rows
        color_arrays = {name: values[indices] for name, values in self._get_color_arrays().items()}
        return type(self)(xyxy, self.confidence[indices], self.class_id[indices], self.class_names, **color_arrays)

    @property
    def center_xy(self) -> FloatArray:
        """Box centers in pixels, shape (N, 2)."""
        return (self.xyxy[:, :2] + self.xyxy[:, 2:]) / 2

    @property
    def size_wh(self) -> FloatArray:
        """Box widths and heights in pixels, shape (N, 2)."""
        return self.xyxy[:, 2:] - self.xyxy[:, :2]

    @property
    def side(self) -> FloatArray:
        """The square root of each box's area, in pixels, shape (N,)."""
        x1, y1, x2, y2 = self.xyxy.T
        return np.sqrt((x2 - x1) * (y2 - y1))

    def scale_and_translate(self, scale_xy: ArrayLike = 1.0, offset_xy: ArrayLike = 0.0) -> Self:
        """Map each corner to `corner * scale_xy + offset_xy`. A negative scale flips, and keeps x1 <= x2, y1 <= y2."""
        corners = self.xyxy.reshape(-1, 2, 2) * np.asarray(scale_xy, np.float32)
        corners += np.asarray(offset_xy, np.float32)
        first, second = corners[:, 0], corners[:, 1]
        return self._replace_corners(np.concatenate([np.minimum(first, second), np.maximum(first, second)], 1))

    def clip_to_image(self, size_wh: tuple[int, int]) -> Self:
        """Clip the boxes to an image of `size_wh` pixels. A box outside it is kept, with zero area."""
        return self._replace_corners(np.minimum(np.maximum(self.xyxy, 0), np.array(size_wh * 2, np.float32)))

    def clip_and_drop_truncated(self, size_wh: tuple[int, int]) -> Self:
        """Clip the boxes to a crop of `size_wh` pixels, and drop those with under a quarter of their area inside it."""
        clipped = self.clip_to_image(size_wh)
        return clipped[(clipped.side >= self.side / 2) & (clipped.side > 0)]

    def sort_by_confidence(self) -> Self:
        """Sort by descending confidence. Ties keep their order."""
        return self[(-self.confidence).argsort(kind="stable")]

    def get_class_labels(self) -> list[str]:
        """Return each box's class name, or its class index as text if it has no name."""
        names = dict(enumerate(self.class_names or ()))
        return [names.get(class_id, str(class_id)) for class_id in self.class_id.tolist()]

    def serialize_colors(self) -> dict[str, list[Any]]:
        """Return `color` ("#rrggbb"), `color_index` and `ripeness` as lists for JSON, with None for unknown values."""
        if self.color_rgb is None or self.color_index is None or self.ripeness is None:
            return {key: [None] * len(self) for key in ("color", "color_index", "ripeness")}
        return {
            "color": [f"#{bytes(color).hex()}" for color in self.color_rgb.tolist()],
            "color_index": [None if math.isnan(value) else round(value, 1) for value in self.color_index.tolist()],
            "ripeness": self.ripeness.tolist(),
        }

    def deserialize_colors(self, columns: Mapping[str, Any]) -> Self:
        """Return a copy with the colors in `columns`, which has the keys of `serialize_colors`."""
        color_bytes = bytearray.fromhex("".join(columns["color"]).replace("#", ""))
        return replace(
            self,
            color_rgb=np.frombuffer(color_bytes, np.uint8).reshape(-1, 3),
            color_index=np.array(columns["color_index"], np.float32),
            ripeness=np.array([stage if isinstance(stage, str) else None for stage in columns["ripeness"]], object),
        )

    @classmethod
    def from_supervision(cls, detections: Any) -> Self:
        """Convert a `supervision.Detections`. Class names come from its `data["class_name"]`, if present."""
        confidence = 1.0 if detections.confidence is None else detections.confidence
        classes = _resolve_classes(detections.class_id, detections.data.get("class_name"))
        return cls.from_arrays(detections.xyxy, confidence, *classes)

    def to_supervision(self) -> Any:
        """Copy to a `supervision.Detections`, with any class names and colors in its `data`. Requires supervision."""
        class_names = {"class_name": np.array(self.get_class_labels(), str)} if self.class_names else {}
        return importlib.import_module("supervision").Detections(
            xyxy=self.xyxy.copy(),
            confidence=self.confidence.copy(),
            class_id=self.class_id.copy(),
            data=class_names | {name: values.copy() for name, values in self._get_color_arrays().items()},
        )

    @classmethod
    def from_pandas(cls, frame: Any) -> Self:
        """Convert a DataFrame with the columns x1, y1, x2, y2 and, optionally, the others of `to_pandas`."""
        classes = _resolve_classes(frame.get("class_id"), frame.get("class_name"))
        detections = cls.from_arrays(frame[_XYXY_COLUMNS], frame.get("confidence", 1.0), *classes)
        return (
            detections.deserialize_colors(frame) if {"color", "color_index", "ripeness"} <= set(frame) else detections
        )

    def to_pandas(self) -> Any:
        """Return a DataFrame with a row for each box. Requires pandas.

        The columns are x1, y1, x2, y2, confidence, class_id and, if known, class_name, color, color_index and ripeness.
        """
        return importlib.import_module("pandas").DataFrame(self._get_columns())

    def plot(
        self, image: "str | os.PathLike[str] | NDArray[np.uint8] | Image", channel_order: Literal["rgb", "bgr"] = "rgb"
    ) -> "Image":
        """Draw a ring around each box, colored by ripeness stage or else by class.

        Args:
            image: The image that the boxes refer to, in any form that `Detector.detect` accepts. It is not modified.
            channel_order: The channel order of `image`, if it is an array.

        Returns:
            An RGB image of the same size as the EXIF-oriented input.
        """
        from drupe.visualization.result_plots.detections import plot_detections

        return plot_detections(self, image, channel_order)

    def __repr__(self) -> str:
        return f"Detections({self._format_summary()})"

    def _repr_html_(self) -> str:
        columns = self._get_columns()
        rows = zip(*(values.tolist() for values in columns.values()), strict=True)
        return render_html_table(self._format_summary(), (dict(zip(columns, row, strict=True)) for row in rows))

    def _replace_corners(self, xyxy: FloatArray) -> Self:
        """Like `dataclasses.replace`, in a third of its time."""
        fields: dict[str, Any] = {**vars(self), "xyxy": xyxy}
        return type(self)(**fields)

    def _get_columns(self) -> dict[str, Any]:
        columns = dict(zip(_XYXY_COLUMNS, self.xyxy.T, strict=True))
        columns |= {"confidence": self.confidence, "class_id": self.class_id}
        if self.class_names:
            columns["class_name"] = np.array(self.get_class_labels(), str)
        color_arrays = self._get_color_arrays()
        if color_arrays.pop("color_rgb", None) is not None:
            columns["color"] = np.array(self.serialize_colors()["color"], str)
        return columns | color_arrays

    def _get_color_arrays(self) -> dict[str, Any]:
        return {name: values for name in _COLOR_FIELDS if (values := getattr(self, name)) is not None}

    def _format_summary(self) -> str:
        summary = "1 box" if len(self) == 1 else f"{len(self)} boxes"
        if not len(self):
            return summary
        if self.class_names:
            names, counts = np.unique(self.get_class_labels(), return_counts=True)
            summary += ": " + ", ".join(f"{count} {name}" for name, count in zip(names, counts, strict=True))
        return f"{summary}; confidence {self.confidence.min():.2f} to {self.confidence.max():.2f}"


def _resolve_classes(class_id: Any, labels: Iterable[object] | None) -> tuple[ArrayLike, list[str] | None]:
    """Return (class_id, class_names) from per-box class indices and names, either of which may be None.

    Without indices, the names are numbered in sorted order. An index that no box uses is named by its number.
    """
    box_names = [] if labels is None else [str(label) for label in labels]
    if not box_names:
        return 0 if class_id is None else class_id, None
    if class_id is None:
        class_names, class_id = np.unique(box_names, return_inverse=True)
        return class_id, class_names.tolist()
    name_by_id = dict(zip(map(int, class_id), box_names, strict=True))
    return class_id, [name_by_id.get(index, str(index)) for index in range(max(name_by_id) + 1)]
