"""The `drupe live` child process, and the protocol of its pipes."""

import json
import os
import subprocess
from contextlib import suppress
from typing import Any

PROTOCOL_VERSION = 1

_EXIT_TIMEOUT_SECONDS = 4.0  # `ros2 launch` sends SIGTERM 5 s after SIGINT
_IMAGE_FIELDS = "height", "width", "encoding", "is_bigendian", "step"
_CAMERA_INFO_FIELDS = "height", "width", "distortion_model", "binning_x", "binning_y"


class DrupeProcess:
    """Sends frames on an inherited pipe and commands on standard input, and reads results from standard output.

    Args:
        command: The program that runs Drupe, with its arguments before the subcommand.
        options: The options of `drupe live`.

    Raises:
        OSError: If the program cannot be started.
    """

    def __init__(self, command: list[str], options: list[str]) -> None:
        # ROS puts packages that were built for its own Python on PYTHONPATH.
        environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
        read_descriptor, write_descriptor = os.pipe()
        self._frame_pipe = os.fdopen(write_descriptor, "wb")
        try:
            self._process = subprocess.Popen(
                [*command, "live", f"pipe:{read_descriptor}", *options],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[read_descriptor],
                env=environment,
                start_new_session=True,  # Ctrl-C reaches only the node, which then closes the pipes
            )
        finally:
            os.close(read_descriptor)

    def get_exit_status(self) -> int | None:
        """Return the process's exit status, or None while it is running."""
        return self._process.poll()

    def process_frame(self, color: Any, depth: Any, camera_info: Any, color_topic: str, transform: Any) -> dict:
        """Send one frame, and block until its result arrives.

        Args:
            color: A `sensor_msgs/Image`.
            depth: Likewise, aligned to `color`.
            camera_info: The color camera's `sensor_msgs/CameraInfo`.
            color_topic: Its name tells Drupe whether the images are rectified.
            transform: A `geometry_msgs/Transform` from the camera's optical frame to the robot frame, or None.

        Raises:
            BrokenPipeError: If the process has exited.
        """
        header = {
            "version": PROTOCOL_VERSION,
            "color": _serialize_image(color),
            "depth": _serialize_image(depth),
            "camera_info": _serialize_camera_info(camera_info),
            "color_topic": color_topic,
            "transform": None if transform is None else _serialize_transform(transform),
        }
        self._frame_pipe.writelines([_encode_line(header), color.data, depth.data])
        self._frame_pipe.flush()
        if not (line := self._process.stdout.readline()):
            raise BrokenPipeError("Drupe closed its standard output")
        return json.loads(line)

    def send_command(self, name: str, fruit_id: int | None = None) -> None:
        """Send a command, which applies before the next frame. It is discarded if the process has exited."""
        with suppress(BrokenPipeError):
            self._process.stdin.write(_encode_line({"command": name} | ({} if fruit_id is None else {"id": fruit_id})))
            self._process.stdin.flush()

    def close(self) -> None:
        """End the input, so that Drupe finishes its files and exits."""
        for pipe in (self._frame_pipe, self._process.stdin):
            with suppress(BrokenPipeError):
                pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_SECONDS)
        self.kill()
        self._process.stdout.close()

    def kill(self) -> None:
        """Stop the process at once, if it is still running."""
        self._process.kill()
        self._process.wait()


def _encode_line(document: dict) -> bytes:
    return json.dumps(document).encode() + b"\n"


def _get_fields(message: Any, *names: str) -> dict:
    return {name: getattr(message, name) for name in names}


def _serialize_image(image: Any) -> dict:
    header = {"stamp": _get_fields(image.header.stamp, "sec", "nanosec"), "frame_id": image.header.frame_id}
    return _get_fields(image, *_IMAGE_FIELDS) | {"header": header, "byte_count": len(image.data)}


def _serialize_camera_info(camera_info: Any) -> dict:
    matrices = {name: list(map(float, getattr(camera_info, name))) for name in "dkp"}
    roi = _get_fields(camera_info.roi, "x_offset", "y_offset", "width", "height")
    return _get_fields(camera_info, *_CAMERA_INFO_FIELDS) | matrices | {"roi": roi}


def _serialize_transform(transform: Any) -> dict:
    return {
        "translation": _get_fields(transform.translation, *"xyz"),
        "rotation": _get_fields(transform.rotation, *"xyzw"),
    }
