"""The options of the locator, validated once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.camera.calibration_file import parse_numbers
from drupe.camera.depth_reader import parse_depth_unit
from drupe.camera.frame import MAX_SKEW_SECONDS
from drupe.camera.transforms import TransformSource, read_transform
from drupe.detection.ripeness import RIPENESS_STAGES
from drupe.errors import UsageError
from drupe.picking.fruit_classes import MAX_LENGTH_MM, MIN_LENGTH_MM
from drupe.picking.mass import MassModel
from drupe.picking.workspace import RobotWorkspace

NumericOption = str | float | Sequence[float]  # a number, a sequence of numbers, or comma-separated text

DEFAULT_GRIPPER_RADIUS_MM = 25.0

_GRIPPER_RADIUS_RANGE_MM = 1, 100
_MAX_ASSUMED_DIAMETER_MM = MAX_LENGTH_MM - 1  # rounding must not take the measured length over the limit
_MAX_MASS_COEFFICIENT = 1e6
_MAX_MASS_EXPONENT = 5


@dataclass(kw_only=True, eq=False)
class LocatorConfig:
    """The keywords of `Locator` and `locate`. Lists of numbers may also be comma-separated text.

    Args:
        depth_unit: "mm", "cm", "m", or meters per unit. By default, integer depth is in mm and float depth in m.
        transform: From the camera frame to the robot frame, in meters: a 4×4 matrix, a translation and a quaternion,
            or a file of either. For frames that carry a pose, it is the camera's mount on the wrist.
        reach: The robot's workspace in meters, in the robot frame if there is one and otherwise in the camera frame:
            a maximum radius, a minimum and a maximum radius, or a box as (x0, y0, z0, x1, y1, z1).
        size_mm: The minimum and maximum diameter to pick.
        mass: k, or (k, a, b), for a mass in grams of k * length^a * width^b with sizes in cm. By default a = 1, b = 2.
        confidence: The detection threshold, in (0, 1]. By default, the model's.
        max_skew_seconds: The largest allowed difference between the color and depth timestamps.
        assumed_diameter_mm: For frames without depth, the diameter from which to estimate approximate distances.
        ripeness: The stages to pick, among "unripe", "turning" and "ripe". By default, all fruit.
        gripper_radius_mm: The radius of the cylinder that must be free along each target's `approach`.
        cut_points: Whether to group litchi into bunches and find their cut points, which runs a second network.

    Raises:
        UsageError: An option is malformed or out of range.
        DrupeError: `transform` cannot be read, or is not a rigid transform.
    """

    depth_unit: str | float | None = None
    transform: TransformSource | None = None
    reach: NumericOption | None = None
    size_mm: NumericOption | None = None
    mass: NumericOption | None = None
    confidence: float | None = None
    max_skew_seconds: float = MAX_SKEW_SECONDS
    assumed_diameter_mm: float | None = None
    ripeness: str | Sequence[str] | None = None
    gripper_radius_mm: float = DEFAULT_GRIPPER_RADIUS_MM
    cut_points: bool = True

    # The parsed forms of `depth_unit`, `transform`, `reach`, `size_mm`, `mass` and `ripeness`.
    depth_unit_m: float | None = field(init=False, repr=False)
    transform_matrix: FloatArray | None = field(init=False, repr=False)
    workspace: RobotWorkspace | None = field(init=False, repr=False)
    diameter_range_mm: tuple[float, float] | None = field(init=False, repr=False)
    mass_model: MassModel | None = field(init=False, repr=False)
    ripeness_stages: frozenset[str] | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not self.max_skew_seconds >= 0:
            raise UsageError(f"max_skew_seconds must be at least 0, got {self.max_skew_seconds}")
        if self.assumed_diameter_mm is not None and not (
            MIN_LENGTH_MM <= self.assumed_diameter_mm <= _MAX_ASSUMED_DIAMETER_MM
        ):
            raise UsageError(
                f"assumed_diameter_mm must be in [{MIN_LENGTH_MM:g}, {_MAX_ASSUMED_DIAMETER_MM:g}], "
                f"got {self.assumed_diameter_mm}"
            )
        if self.confidence is not None and not 0 < self.confidence <= 1:
            raise UsageError(f"confidence must be in (0, 1], got {self.confidence}")
        min_radius_mm, max_radius_mm = _GRIPPER_RADIUS_RANGE_MM
        if not min_radius_mm <= self.gripper_radius_mm <= max_radius_mm:
            raise UsageError(
                f"gripper_radius_mm must be in [{min_radius_mm}, {max_radius_mm}], got {self.gripper_radius_mm}"
            )
        self.ripeness_stages = None if self.ripeness is None else _parse_ripeness_stages(self.ripeness)
        self.depth_unit_m = parse_depth_unit(self.depth_unit)
        self.transform_matrix = None if self.transform is None else read_transform(self.transform)
        self.workspace = None if self.reach is None else _parse_workspace(self.reach)
        self.diameter_range_mm = None if self.size_mm is None else _parse_diameter_range(self.size_mm)
        self.mass_model = None if self.mass is None else _parse_mass_model(self.mass)


def _parse_ripeness_stages(ripeness: str | Sequence[str]) -> frozenset[str]:
    names = ripeness.split(",") if isinstance(ripeness, str) else ripeness
    stages = frozenset(str(name).strip().lower() for name in names)
    if not stages or not stages.issubset(RIPENESS_STAGES):
        raise UsageError(f"ripeness must list stages among {', '.join(RIPENESS_STAGES)}, got {ripeness!r}")
    return stages


def _parse_workspace(reach: NumericOption) -> RobotWorkspace:
    limits_m = _parse_numeric_option(reach, "reach", lengths=(1, 2, 6))
    lower_m, upper_m = np.split(np.append(0.0, limits_m) if len(limits_m) == 1 else limits_m, 2)
    if not (lower_m < upper_m).all():
        raise UsageError(f"reach must list its lower limits, then greater upper limits, got {reach!r}")
    return RobotWorkspace(lower_m, upper_m)


def _parse_diameter_range(size_mm: NumericOption) -> tuple[float, float]:
    min_mm, max_mm = _parse_numeric_option(size_mm, "size_mm", lengths=(2,)).tolist()
    if not 0 <= min_mm < max_mm:
        raise UsageError(f"size_mm must be MIN,MAX with 0 <= MIN < MAX, got {size_mm!r}")
    return min_mm, max_mm


def _parse_mass_model(mass: NumericOption) -> MassModel:
    model = MassModel(*_parse_numeric_option(mass, "mass", lengths=(1, 3)).tolist())
    if not 0 < model.coefficient < _MAX_MASS_COEFFICIENT:
        raise UsageError(f"the coefficient of mass must be in (0, {_MAX_MASS_COEFFICIENT:,.0f}), got {mass!r}")
    if not all(0 <= exponent <= _MAX_MASS_EXPONENT for exponent in (model.length_exponent, model.width_exponent)):
        raise UsageError(f"the exponents of mass must be in [0, {_MAX_MASS_EXPONENT}], got {mass!r}")
    return model


def _parse_numeric_option(value: NumericOption, name: str, lengths: Sequence[int]) -> FloatArray:
    try:
        numbers = parse_numbers(value)
    except (ValueError, TypeError):
        numbers = np.zeros(0)
    if len(numbers) not in lengths or not np.isfinite(numbers).all():
        raise UsageError(f"{name} must be {' or '.join(map(str, lengths))} finite numbers, got {value!r}")
    return numbers
