"""The options that `drupe locate` and `drupe live` share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from drupe.cli import options
from drupe.cli.ripeness_options import RipenessLimits
from drupe.detection.loading import load

if TYPE_CHECKING:
    from drupe.picking.locator import Locator

INTRINSICS_OPTION = Option(metavar="FILE", help="The colour camera's intrinsics: JSON, or a ROS camera_info YAML.")

_ROBOT_PANEL = "The robot"


def create_locator(
    *,
    fruit: options.Fruit = None,
    model: options.Model = None,
    depth_unit: Annotated[
        str | None,
        Option(
            metavar="UNIT", help="mm, cm, m, or metres for each unit. By default whole numbers are mm, and floats m."
        ),
    ] = None,
    assumed_diameter_mm: Annotated[
        float | None, Option(metavar="MM", help="Without depth, estimate rough distances from this size.")
    ] = None,
    transform: Annotated[
        Path | None,
        Option(metavar="FILE", help="From the camera's frame to the robot's.", rich_help_panel=_ROBOT_PANEL),
    ] = None,
    reach: Annotated[
        str | None,
        Option(
            metavar="METRES",
            help="FAR, or NEAR,FAR, or a box's lowest X,Y,Z and highest X,Y,Z.",
            rich_help_panel=_ROBOT_PANEL,
        ),
    ] = None,
    size_mm: Annotated[
        str | None, Option(metavar="MIN,MAX", help="Pick only these diameters.", rich_help_panel=_ROBOT_PANEL)
    ] = None,
    ripeness: Annotated[
        str | None,
        Option(metavar="STAGES", help="Pick only these of unripe,turning,ripe.", rich_help_panel=_ROBOT_PANEL),
    ] = None,
    ripeness_limits: RipenessLimits = None,
    gripper_radius_mm: Annotated[
        float,
        Option(metavar="MM", help="The radius that must be free along the approach.", rich_help_panel=_ROBOT_PANEL),
    ] = 25,
    cut_points: Annotated[
        bool, Option(help="Find where to cut each bunch of litchi.", rich_help_panel=_ROBOT_PANEL)
    ] = True,
    mass: Annotated[
        str | None, Option(metavar="K,A,B", help="Grams are K × length^A × width^B, in cm; A and B default to 1 and 2.")
    ] = None,
    confidence: Annotated[float | None, Option(help="A confidence threshold in place of the model's.")] = None,
    max_skew_ms: Annotated[float, Option(metavar="MS", help="The most time allowed between colour and depth.")] = 20,
    threads: options.Threads = None,
    runtime: options.Runtime = None,
) -> "Locator":
    """Load the model and configure a locator. Each parameter is a command-line option."""
    from drupe.picking.locator import Locator

    return Locator(
        load(options.select_model(fruit, model), threads=threads, runtime=runtime, ripeness_limits=ripeness_limits),
        depth_unit=depth_unit,
        transform=transform,
        reach=reach,
        size_mm=size_mm,
        mass=mass,
        confidence=confidence,
        max_skew_seconds=max_skew_ms / 1000,
        assumed_diameter_mm=assumed_diameter_mm,
        ripeness=ripeness,
        gripper_radius_mm=gripper_radius_mm,
        cut_points=cut_points,
    )


def add_locator_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the keyword-only `locator` parameter of `command` with the options of `create_locator`.

    Typer has no option groups, but it reads options from a function's signature, which this decorator rewrites.
    """
    shared_parameters = inspect.signature(create_locator).parameters
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        parameters += shared_parameters.values() if parameter.name == "locator" else [parameter]

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        locator = create_locator(**{name: arguments.pop(name) for name in shared_parameters})
        command(locator=locator, **arguments)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
