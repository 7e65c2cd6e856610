"""Open a camera or a recording, choosing the reader from the source's name."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from drupe.camera.frame import Frame, InvalidFrame
from drupe.camera.intrinsics import Intrinsics
from drupe.camera.sources.directory import read_directory_frames
from drupe.camera.sources.opencv_capture import read_stream_frames, read_video_frames, read_webcam_frames
from drupe.camera.sources.sdk_import import convert_sdk_import_error
from drupe.errors import UsageError
from drupe.media.file_discovery import has_video_suffix
from drupe.picking.ros_bag_files import find_bag_files

_MAX_WEBCAM_INDEX_DIGITS = 2


class FrameSource(NamedTuple):
    """The frames of a camera or a recording.

    Attributes:
        frames: A lazy iterable. Errors in opening the source are raised when iteration starts.
        is_live: Whether frames arrive in real time, so that a slow consumer must drop some.
        is_bag: Whether the source is a ROS bag.
    """

    frames: Iterable[Frame | InvalidFrame]
    is_live: bool
    is_bag: bool = False


def open_source(
    source: str | int | os.PathLike[str], intrinsics: Intrinsics | None = None, **bag_options: str | None
) -> FrameSource:
    """Open a frame source.

    Args:
        source: "realsense" or "realsense:SERIAL", a webcam's index or device path, a stream URL, "pipe:N" for
            the ROS node's frames on file descriptor N, or the path of a ROS bag, a RealSense recording,
            a directory of frames or a video file.
        intrinsics: Replaces the source's own calibration, if it has one.
        **bag_options: `color_topic`, `depth_topic` and `robot_frame`, as in `read_bag_frames`.

    Raises:
        UsageError: If `source` is none of these.
    """
    name = str(source) if isinstance(source, int) else os.fspath(source)
    if not isinstance(source, os.PathLike):
        prefix, _, argument = name.partition(":")
        if prefix.lower() == "realsense":
            with convert_sdk_import_error():
                from drupe.camera.sources.realsense import read_realsense_frames
            return FrameSource(read_realsense_frames(argument, intrinsics), is_live=True)
        if prefix == "pipe" and argument.isdecimal():
            from drupe.picking.ros_pipe_reader import read_pipe_frames

            # The writer drops frames itself, and expects one result for each frame that it sends.
            return FrameSource(read_pipe_frames(int(argument), intrinsics), is_live=False)
        if "://" in name:
            return FrameSource(read_stream_frames(name, intrinsics), is_live=True)

    path = Path(name)
    is_webcam_index = name.isdecimal() and len(name) <= _MAX_WEBCAM_INDEX_DIGITS and not path.exists()
    if isinstance(source, int) or is_webcam_index or path.is_char_device():
        return FrameSource(read_webcam_frames(int(name) if name.isdecimal() else name, intrinsics), is_live=True)
    if find_bag_files(path):
        from drupe.picking.ros_bag_reader import read_bag_frames

        return FrameSource(read_bag_frames(path, intrinsics, **bag_options), is_live=False, is_bag=True)
    if path.is_dir():
        return FrameSource(read_directory_frames(path, intrinsics), is_live=False)
    if has_video_suffix(path):
        return FrameSource(read_video_frames(path, intrinsics), is_live=False)
    raise UsageError(
        f"{name}: is not a frame source. Give `realsense`, a webcam index, a stream URL, "
        "a ROS bag, a directory of frames or a video"
    )
