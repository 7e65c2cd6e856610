"""`drupe locate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from drupe.cli import options
from drupe.cli.console import print_json, print_message, print_table, report_preserved_files
from drupe.cli.locator_options import INTRINSICS_OPTION, add_locator_options
from drupe.errors import UsageError
from drupe.io.output_directory import OutputDirectory

if TYPE_CHECKING:
    from drupe.picking.locator import Locator


@add_locator_options
def locate(
    *,
    color: Annotated[Path, Argument(help="The colour image.")],
    depth: Annotated[Path | None, Argument(help="The depth aligned to it: 16-bit PNG, TIFF or .npy.")] = None,
    intrinsics: Annotated[Path, INTRINSICS_OPTION],
    locator: "Locator",
    output_path: Annotated[
        Path | None, Option("--out", metavar="DIR", help="Write the targets and an overlay here.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Give each fruit's centre and size in 3-D, in picking order."""
    from drupe.camera.frame import read_frame
    from drupe.picking.targets import TABLE_HEADER
    from drupe.report.locate_results import write_locate_result

    if depth is None and locator.config.assumed_diameter_mm is None:
        raise UsageError("give a depth image, or --assumed-diameter-mm")
    result = locator(read_frame(color, depth, intrinsics))
    if output_path:
        output_directory = OutputDirectory(output_path)
        write_locate_result(output_directory, color.stem, result)
        report_preserved_files(output_directory)
    if as_json:
        print_json(result.to_dict())
        return
    if result.targets:
        print_table(TABLE_HEADER, result.format_table_rows())
        print_message("")
    print_message("\n".join(result.format_summary()))
