"""The result of locating the fruit in one frame, and its JSON and tabular forms."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from drupe.camera.frame import Frame
from drupe.io.html_table import render_html_table

if TYPE_CHECKING:
    import pandas as pd
    from PIL.Image import Image

FORMAT_VERSION = 1

# Each `reason` in the JSON, and its `why`, which the command also prints.
SKIP_REASONS = {
    "no_depth": "there is no depth on the fruit",
    "unclear_depth": "the depth on the fruit is not that of one round surface",
    "misaligned": "depth contradicts colour on much of the fruit; are they aligned, and of one moment?",
    "no_outline": "too little of the fruit's outline is in view",
    "at_edge": "it is partly outside the frame",
    "wrong_size": "at the depth read, the fruit would be an unlikely size",
    "duplicate": "it is part of another target",
    "unsteady": "its distance has jumped since the last frame",
    "unwanted_size": "it is outside the range of sizes asked for",
    "unwanted_ripeness": "its ripeness is not among the stages asked for",
    "out_of_reach": "it is out of reach",
    "picked": "it is marked as picked",
    "failed": "it is marked as failed",
}

# The attributes of `Target` that are written to JSON under the same names, rounded to multiples of 1 / scale.
_POINT_KEYS = (
    *("position_m", "robot_m", "approach", "robot_approach", "cut_point_m", "robot_cut_point_m"),
    *("stalk_direction", "axis", "stalk_end_m"),
)
_POINT_SCALE = 1e4
_SCALAR_SCALES = {
    "distance_m": 1e4,
    "diameter_mm": 10,
    "length_mm": 10,
    "width_mm": 10,
    "hidden": 100,
    "clearance_mm": 10,
    "mass_g": 10,
    "unknown_space": 100,
    "cut_confidence": 1000,
}
_LABEL_DTYPES = {"ripeness": "str", "approach_status": "str", "bunch_id": "Int64", "stalk_source": "str"}
_DATAFRAME_DTYPES = {
    "order": "int64",
    "id": "Int64",
    "class": "str",
    **dict.fromkeys(("confidence", "x1", "y1", "x2", "y2"), "float64"),
    **dict.fromkeys(("x_m", "y_m", "z_m", "robot_x_m", "robot_y_m", "robot_z_m", *_SCALAR_SCALES), "float64"),
    **_LABEL_DTYPES,
    **dict.fromkeys(("approach_x", "approach_y", "approach_z", "cut_x_m", "cut_y_m", "cut_z_m"), "float64"),
}

TABLE_HEADER = "Order", "x m", "y m", "z m", "Length mm", "Width mm", "Hidden", "Clearance mm", "Grams", "Approach"

Point = tuple[float, float, float]
Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Target:
    """A fruit to pick.

    Attributes:
        xyxy: The detection's box, in pixels.
        confidence: The detection's confidence.
        class_name: The detection's class.
        position_m: The fruit's center in the camera frame: x right, y down, z forward.
        robot_m: The same point in the robot frame, or None without a transform.
        distance_m: From the camera to the fruit's center.
        length_mm: The major axis of the fruit's contour.
        width_mm: The minor axis.
        hidden: The occlusion ratio: the fraction of the fruit's silhouette that is not visible.
        clearance_mm: From its surface to the nearest other in the depth image, up to 100; None if it is unknown.
        mass_g: The estimated mass, or None if the class has no mass model.
        id: The tracking ID, which is stable across frames, or None for a single frame.
        outline_xy: A polygon, in pixels, around the fruit's whole silhouette, including any occluded part.
        ripeness: "unripe", "turning" or "ripe", or None if the fruit's color does not show it.
        unknown_space: The fraction of the clearance's search range that has no depth.
        approach: The gripper's unit direction of travel toward the center, in the camera frame.
        robot_approach: The same direction in the robot frame, or None without a transform.
        approach_status: "clear"; "unknown" if much of the approach is hidden or has no depth; or "blocked" if every
            direction has an obstacle, in which case `approach` is the least obstructed one.
        bunch_id: Equal for the litchi of one bunch, or None for other fruit.
        cut_point_m: Where to cut the bunch's stalk, in the camera frame, or None if no stalk is visible.
        robot_cut_point_m: The same point in the robot frame, or None.
        stalk_direction: The stalk's unit direction at the cut point, away from the bunch, in the camera frame.
        cut_confidence: The confidence of the cut point, from 0 to 1.
        axis: A mango's unit major axis, toward its stalk end, in the camera frame; None if that end is ambiguous.
        stalk_end_m: The point of its surface along `axis`.
        stalk_source: "detected" with a cut point, "geometric" with a stalk end, and otherwise None.
        picking_cost: The value by which a single frame's targets are sorted.
    """

    xyxy: Box
    confidence: float
    class_name: str
    position_m: Point
    robot_m: Point | None
    distance_m: float
    length_mm: float
    width_mm: float
    hidden: float
    clearance_mm: float | None
    mass_g: float | None
    id: int | None = None
    outline_xy: list[list[float]] = field(default_factory=list, repr=False, hash=False)
    ripeness: str | None = None
    unknown_space: float = 1.0
    approach: Point = (0.0, 0.0, 1.0)
    robot_approach: Point | None = None
    approach_status: str = "unknown"
    bunch_id: int | None = None
    cut_point_m: Point | None = None
    robot_cut_point_m: Point | None = None
    stalk_direction: Point | None = None
    cut_confidence: float | None = None
    axis: Point | None = None
    stalk_end_m: Point | None = None
    stalk_source: str | None = None
    picking_cost: float = field(default=0.0, repr=False)

    @property
    def diameter_mm(self) -> float:
        """The longest visible axis."""
        return self.length_mm

    def to_dict(self) -> dict[str, Any]:
        """Return the target's entry in the JSON, rounded and without its `order`."""
        entry = _serialize_detection(self)
        # `round(value * scale) / scale` is four times as fast as `round(value, decimals)`.
        for key in _POINT_KEYS:
            point = getattr(self, key)
            entry[key] = point and [round(coordinate * _POINT_SCALE) / _POINT_SCALE for coordinate in point]
        for key, scale in _SCALAR_SCALES.items():
            value = getattr(self, key)
            entry[key] = value and round(value * scale) / scale
        for key in (*_LABEL_DTYPES, "outline_xy"):
            entry[key] = getattr(self, key)
        return entry


@dataclass(frozen=True)
class SkippedFruit:
    """A detected fruit that must not be picked. `reason` is a key of `SKIP_REASONS`; the rest is as in `Target`."""

    xyxy: Box
    confidence: float
    class_name: str
    reason: str
    id: int | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the fruit's entry in the JSON."""
        return _serialize_detection(self) | {"reason": self.reason, "why": SKIP_REASONS[self.reason]}


@dataclass(frozen=True)
class LocateResult:
    """The fruit of one frame. Its length is the number of targets.

    Attributes:
        targets: The fruit to pick, in picking order.
        skipped: The other detected fruit.
        depth_unit_m: Meters per unit of the frame's depth, or None if it has no depth.
        frame: The input frame.
    """

    targets: list[Target]
    skipped: list[SkippedFruit]
    depth_unit_m: float | None
    frame: Frame = field(repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.targets)

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `drupe locate --json` prints."""
        width, height = self.frame.size_wh
        return {
            "format": FORMAT_VERSION,
            "width": width,
            "height": height,
            "depth_unit_m": self.depth_unit_m,
            "targets": [{"order": order} | target.to_dict() for order, target in enumerate(self.targets, 1)],
            "skipped": [fruit.to_dict() for fruit in self.skipped],
        }

    def to_pandas(self) -> "pd.DataFrame":
        """Return one unrounded row per target, in picking order.

        The columns are the JSON keys, with `xyxy` split into `x1` to `y2`, `position_m` into `x_m`, `y_m` and `z_m`,
        `robot_m` into `robot_x_m` to `robot_z_m`, `approach` into `approach_x` to `approach_z`, and `cut_point_m` into
        `cut_x_m` to `cut_z_m`. The other vectors and the outline are left out.
        """
        import pandas as pd

        rows = [
            (
                *(order, target.id, target.class_name, target.confidence, *target.xyxy, *target.position_m),
                *(target.robot_m or (None, None, None)),
                *(getattr(target, key) for key in (*_SCALAR_SCALES, *_LABEL_DTYPES)),
                *target.approach,
                *(target.cut_point_m or (None, None, None)),
            )
            for order, target in enumerate(self.targets, 1)
        ]
        return pd.DataFrame(rows, columns=list(_DATAFRAME_DTYPES)).astype(_DATAFRAME_DTYPES)

    def plot(self) -> "Image":
        """Return the frame with each target's order, distance and diameter drawn on it."""
        from drupe.visualization.result_plots.targets import plot_targets

        return plot_targets(self)

    def format_table_rows(self) -> list[list[str]]:
        """Return the cells under `TABLE_HEADER`. Positions are in the robot frame if there is a transform."""
        return [
            [
                str(order),
                *(f"{coordinate:.3f}" for coordinate in target.robot_m or target.position_m),
                *(f"{size_mm:.0f}" for size_mm in (target.length_mm, target.width_mm)),
                f"{target.hidden:.0%}",
                *("-" if value is None else f"{value:.0f}" for value in (target.clearance_mm, target.mass_g)),
                target.approach_status,
            ]
            for order, target in enumerate(self.targets, 1)
        ]

    def format_summary(self) -> list[str]:
        """Return a sentence on the targets, and one for each skip reason, most frequent first."""
        origin = "robot" if self.targets and self.targets[0].robot_m else "camera"
        reason_counts = Counter(fruit.reason for fruit in self.skipped)
        return [
            f"{len(self)} to pick, in the {origin}'s frame." if self.targets else "Nothing to pick.",
            *(
                f"{count} skipped: {SKIP_REASONS[reason]}.".replace("?.", "?")
                for reason, count in reason_counts.most_common()
            ),
        ]

    def _repr_html_(self) -> str:
        rows = (dict(zip(TABLE_HEADER, row, strict=True)) for row in self.format_table_rows())
        return render_html_table(" ".join(self.format_summary()), rows)


def _serialize_detection(fruit: Target | SkippedFruit) -> dict[str, Any]:
    xyxy = [round(coordinate * 10) / 10 for coordinate in fruit.xyxy]
    entry = {"xyxy": xyxy, "confidence": round(fruit.confidence, 3), "class": fruit.class_name}
    return entry if fruit.id is None else {"id": fruit.id} | entry
