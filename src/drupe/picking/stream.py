"""The loop that tracks targets through the frames of a camera or a recording."""

import os
import time
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from drupe.camera.calibration_reader import IntrinsicsSource, read_intrinsics
from drupe.camera.frame import Frame, InvalidFrame, InvalidFrameError
from drupe.camera.sources.latest_frame import enumerate_frames, read_latest_frames, replay_in_real_time
from drupe.errors import UsageError
from drupe.picking.commands import CommandReader, apply_command
from drupe.picking.locator import Locator
from drupe.picking.source_factory import FrameSource, open_source
from drupe.picking.target_tracker import Follower
from drupe.picking.targets import FORMAT_VERSION, LocateResult, Point, Target


@dataclass(frozen=True)
class FrameResult:
    """The outcome of one frame of a stream.

    Attributes:
        frame_index: From 0. Dropped frames leave gaps.
        seconds: The frame's timestamp.
        latency_ms: The time from the frame's arrival to this result.
        locate_result: The frame's targets and skipped fruit, or None if it was rejected.
        refused: Why the frame was rejected, or None.
        locked_id: The ID of the locked target, or None.
        locked_robot_m: Its position in the map, even if it is out of view; None without a lock or poses.
        commands: The acknowledgments of the commands that were applied before this frame.
    """

    frame_index: int
    seconds: float | None
    latency_ms: float
    locate_result: LocateResult | None = None
    refused: str | None = None
    locked_id: int | None = None
    locked_robot_m: Point | None = None
    commands: list[dict[str, Any]] = field(default_factory=list)

    @property
    def frame(self) -> Frame | None:
        """The input frame, or None if it was rejected."""
        return None if self.locate_result is None else self.locate_result.frame

    @property
    def targets(self) -> list[Target]:
        """The targets in picking order; empty if the frame was rejected."""
        return [] if self.locate_result is None else self.locate_result.targets

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON line that `drupe live` prints."""
        return {
            "format": FORMAT_VERSION,
            "frame": self.frame_index,
            "seconds": self.seconds,
            "latency_ms": round(self.latency_ms, 1),
            "refused": self.refused,
            "locked_id": self.locked_id,
            "locked_robot_m": self.locked_robot_m and [round(coordinate, 4) for coordinate in self.locked_robot_m],
            "commands": self.commands,
            **({"targets": [], "skipped": []} if self.locate_result is None else self.locate_result.to_dict()),
        }


def follow(
    locator: Locator | Follower,
    source: str | int | os.PathLike[str] | FrameSource | Iterable[Frame],
    intrinsics: IntrinsicsSource | None = None,
    *,
    real_time: bool = False,
    command_reader: CommandReader | None = None,
) -> Generator[FrameResult, None, None]:
    """Track targets through a stream of frames, until it ends or its camera disconnects.

    From a camera, only the latest frame is processed. From a recording or an iterable, every frame is.

    Args:
        locator: Measures and ranks the fruit of each frame. Pass a `Follower` to mark and lock its targets meanwhile.
        source: "realsense", a webcam index, a stream URL, a ROS bag, a directory of frames, a video file, or an
            iterable of `Frame`.
        intrinsics: The color camera's intrinsics, in place of those of a named source.
        real_time: Treat a recording or an iterable as a camera, dropping the frames that arrive during processing.
        command_reader: A source of commands, which are applied before each frame.

    Yields:
        A result for each processed frame, including those that were rejected.

    Raises:
        UsageError: `source` is not recognized, or `intrinsics` is given with an iterable of frames.
    """
    if isinstance(source, str | int | os.PathLike):
        source = open_source(source, None if intrinsics is None else read_intrinsics(intrinsics))
    elif intrinsics is not None:
        raise UsageError("intrinsics must be None when source is an iterable of frames; set Frame.intrinsics instead")
    elif not isinstance(source, FrameSource):
        source = FrameSource(source, is_live=real_time)
    frames = replay_in_real_time(source.frames) if real_time and not source.is_live else source.frames
    received_frames = read_latest_frames(frames) if source.is_live or real_time else enumerate_frames(frames)

    tracker = locator if isinstance(locator, Follower) else Follower(locator)
    with closing(received_frames):
        for frame_index, frame, receive_time in received_frames:
            commands = [apply_command(tracker, line) for line in command_reader.take_lines()] if command_reader else []
            result, rejection = _process_frame(tracker, frame)
            yield FrameResult(
                frame_index,
                frame.seconds,
                1000 * (time.monotonic() - receive_time),
                result,
                rejection,
                tracker.locked_id,
                tracker.get_locked_position_m(),
                commands,
            )


def _process_frame(tracker: Follower, frame: Frame | InvalidFrame) -> tuple[LocateResult | None, str | None]:
    """Return either the frame's result or the reason for its rejection."""
    if isinstance(frame, InvalidFrame):
        return None, frame.reason
    try:
        return tracker(frame), None
    except InvalidFrameError as error:
        return None, str(error)
