"""`drupe live`"""

import errno
import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from drupe.cli.console import print_warning, report_preserved_files
from drupe.cli.locator_options import INTRINSICS_OPTION, add_locator_options
from drupe.errors import UsageError
from drupe.io.output_directory import OutputDirectory

if TYPE_CHECKING:
    from drupe.picking.commands import CommandReader
    from drupe.picking.locator import Locator

_ROS_PANEL = "ROS bags"
_NO_DEPTH_WARNING = "This source has no depth: fruit is tracked, but located only with --assumed-diameter-mm."


@add_locator_options
def live(
    *,
    source: Annotated[
        str,
        Argument(help="`realsense`, a webcam's number, a stream's address, a ROS bag, a folder of frames or a video."),
    ],
    locator: "Locator",
    intrinsics: Annotated[Path | None, INTRINSICS_OPTION] = None,
    output_path: Annotated[
        Path | None, Option("--out", metavar="DIR", help="Write the lines and an overlay video here.")
    ] = None,
    max_frames: Annotated[
        int | None, Option("--frames", min=1, metavar="N", help="Stop after this many lines.")
    ] = None,
    real_time: Annotated[bool, Option("--real-time", help="Play a recording as a camera, dropping frames.")] = False,
    output_bag_path: Annotated[
        Path | None,
        Option("--bag-out", metavar="DIR", help="Write a new bag of Detection3DArray.", rich_help_panel=_ROS_PANEL),
    ] = None,
    robot_frame: Annotated[
        str | None, Option(metavar="NAME", help="The robot's frame, in a bag's /tf.", rich_help_panel=_ROS_PANEL)
    ] = None,
    color_topic: Annotated[str | None, Option(metavar="TOPIC", rich_help_panel=_ROS_PANEL)] = None,
    depth_topic: Annotated[str | None, Option(metavar="TOPIC", rich_help_panel=_ROS_PANEL)] = None,
) -> None:
    """Follow a camera or a recording, and print each frame's targets as one line of JSON.

    Standard input takes commands, one on each line, such as {"command": "mark_picked", "id": 7}.
    """
    from drupe.camera.calibration_reader import read_intrinsics
    from drupe.picking.source_factory import open_source
    from drupe.picking.stream import follow
    from drupe.report.live_results import open_live_writer

    bag_options = {"color_topic": color_topic, "depth_topic": depth_topic, "robot_frame": robot_frame}
    frame_source = open_source(source, read_intrinsics(intrinsics) if intrinsics else None, **bag_options)
    if any(bag_options.values()) and not frame_source.is_bag:
        raise UsageError("--robot-frame, --color-topic and --depth-topic are for ROS bags")
    if robot_frame and locator.config.transform is not None:
        raise UsageError("give either --robot-frame or --transform, not both")

    valid_count = rejected_count = 0
    with ExitStack() as stack:
        writers = []
        if output_bag_path:
            from drupe.picking.ros_bag_writer import open_target_bag

            writers.append(stack.enter_context(open_target_bag(output_bag_path, robot_frame)))
        if output_directory := OutputDirectory(output_path) if output_path else None:
            writers.append(stack.enter_context(open_live_writer(output_directory)))
        stop_event = stack.enter_context(_catch_stop_signals())
        results = follow(locator, frame_source, real_time=real_time, command_reader=_open_command_reader())
        for result in stack.enter_context(closing(results)):
            if result.frame is None:
                rejected_count += 1
            else:
                valid_count += 1
                if valid_count == 1 and result.frame.depth is None and not locator.config.assumed_diameter_mm:
                    print_warning(_NO_DEPTH_WARNING)
            is_pipe_open = _print_json_line(result.to_dict())
            for write_result in writers:
                write_result(result)
            if stop_event.is_set() or valid_count + rejected_count == max_frames or not is_pipe_open:
                stop_reason = "Stopped"
                break
        else:
            stop_reason = "The camera has gone" if frame_source.is_live else "The recording has ended"
    print_warning(f"{stop_reason}. Frames used: {valid_count}; refused, as their lines explain: {rejected_count}.")
    report_preserved_files(output_directory)
    if rejected_count:
        raise Exit(1)


def _open_command_reader() -> "CommandReader | None":
    """Read commands from standard input, unless the process has none."""
    from drupe.picking.commands import CommandReader

    if sys.platform != "win32":
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # or reading the terminal would suspend a background job
    try:
        # A second file object, because the interpreter cannot finalize `sys.stdin` while a thread is reading it.
        return CommandReader(os.fdopen(sys.stdin.fileno(), "rb", closefd=False))
    except (AttributeError, OSError, ValueError):
        return None


@contextmanager
def _catch_stop_signals() -> Iterator[Event]:
    """Make SIGINT and SIGTERM set the yielded event, so that the loop can finalize its files."""
    stop_event = Event()
    previous_handlers = {
        signal_number: signal.signal(signal_number, lambda *_: stop_event.set())
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield stop_event
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _print_json_line(document: object) -> bool:
    """Return False if the reader has closed standard output, which Windows reports as EINVAL."""
    try:
        print(json.dumps(document, allow_nan=False), flush=True)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):
            raise
        _discard_standard_output()  # or the flush at exit would fail too
        return False
    return True


def _discard_standard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
