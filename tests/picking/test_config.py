import inspect

import numpy as np
import pytest

import drupe
from drupe.errors import UsageError
from drupe.picking.config import LocatorConfig
from drupe.picking.mass import MassModel


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("reach", "1,2,3", "reach must be 1 or 2 or 6 finite numbers, got '1,2,3'"),
        ("reach", "2,1", "reach must list its lower limits"),
        ("reach", float("nan"), "reach must be"),
        ("mass", "heavy", "mass must be 1 or 3 finite numbers"),
        ("mass", -1, "coefficient of mass"),
        ("mass", "1,6,0", "exponents of mass"),
        ("size_mm", 5, "size_mm must be 2 finite numbers"),
        ("size_mm", (80, 60), "0 <= MIN < MAX"),
        ("depth_unit", "yd", "depth.unit"),
        ("depth_unit", 1000, "depth.unit"),
        ("confidence", 1.5, r"confidence must be in \(0, 1\], got 1.5"),
        ("max_skew_seconds", float("nan"), "max_skew_seconds must be at least 0"),
        ("assumed_diameter_mm", 300, r"assumed_diameter_mm must be in \[5, 299\], got 300"),
    ],
)
def test_locator_rejects_invalid_option(apple_detector, name, value, message):
    with pytest.raises(UsageError, match=message):
        drupe.Locator(apple_detector, **{name: value})


def test_config_parses_text_options():
    config = LocatorConfig(depth_unit="cm", size_mm="60,80", mass="0.5")
    assert config.depth_unit_m == 0.01
    assert config.diameter_range_mm == (60, 80)
    assert config.mass_model == MassModel(0.5, 1, 2)


@pytest.mark.parametrize(
    ("reach", "expected"),
    [(1, [True, True, False]), ("0.5,2", [False, True, True]), ((-1, -1, 0, 0.1, 1, 2), [True, False, True])],
)
def test_workspace_is_a_sphere_a_shell_or_a_box(reach, expected):
    points_m = np.array([[0, 0, 0.3], [0.6, 0, 0.6], [0, 0, 1.5]])
    assert LocatorConfig(reach=reach).workspace.contains(points_m).tolist() == expected


def test_locate_accepts_every_option_with_the_same_default():
    locate_parameters = inspect.signature(drupe.locate).parameters
    for name, parameter in inspect.signature(LocatorConfig).parameters.items():
        assert locate_parameters[name].default == parameter.default
