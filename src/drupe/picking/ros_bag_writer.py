"""Write picking targets to a ROS 2 bag as `vision_msgs/Detection3DArray`, without a ROS installation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

import numpy as np
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from drupe.io.atomic import create_directory_atomically
from drupe.picking.ros_bag_files import UriQuotedPath
from drupe.picking.ros_messages import BagFrame
from drupe.picking.stream import FrameResult
from drupe.picking.targets import Target

TARGETS_TOPIC = "/drupe/targets"

_MESSAGE_TYPE = "vision_msgs/msg/Detection3DArray"
_DEFAULT_CAMERA_FRAME = "camera_color_optical_frame"  # for sources other than bags
_BAG_VERSION: Final = 8  # ROS 2 Humble cannot open version 9
# The definitions of vision_msgs 4, which ROS 2 has used since Humble.
VISION_MSGS_FIELDS = {
    "ObjectHypothesis": ["string class_id", "float64 score"],
    "ObjectHypothesisWithPose": ["ObjectHypothesis hypothesis", "geometry_msgs/PoseWithCovariance pose"],
    "BoundingBox3D": ["geometry_msgs/Pose center", "geometry_msgs/Vector3 size"],
    "Detection3D": ["std_msgs/Header header", "ObjectHypothesisWithPose[] results", "BoundingBox3D bbox", "string id"],
    "Detection3DArray": ["std_msgs/Header header", "Detection3D[] detections"],
}


@contextmanager
def open_target_bag(path: Path, robot_frame: str | None) -> Iterator[Callable[[FrameResult], None]]:
    """Create a bag atomically, and yield a function that writes the targets of one frame to it.

    Results without a timestamp are not written.

    Args:
        path: The new bag directory.
        robot_frame: The name of the robot's coordinate frame, to write positions in it instead of the camera frame.
    """
    typestore = get_typestore(Stores.ROS2_HUMBLE)
    for name, fields in VISION_MSGS_FIELDS.items():
        typestore.register(get_types_from_msg("\n".join(fields), f"vision_msgs/msg/{name}"))
    message_types: dict[str, Any] = dict(typestore.types)
    camera_frame = _DEFAULT_CAMERA_FRAME

    def write_result(result: FrameResult) -> None:
        nonlocal camera_frame
        if result.seconds is None:
            return
        time_ns = round(result.seconds * 1e9)
        if isinstance(result.frame, BagFrame):
            time_ns, camera_frame = result.frame.stamp_ns, result.frame.frame_id
        stamp = message_types["builtin_interfaces/msg/Time"](*divmod(time_ns, 10**9))
        header = message_types["std_msgs/msg/Header"](stamp, robot_frame or camera_frame)
        detections = [
            _create_detection(message_types, header, target, use_robot_frame=bool(robot_frame))
            for target in result.targets
        ]
        message = message_types[_MESSAGE_TYPE](header, detections)
        writer.write(connection, time_ns, typestore.serialize_cdr(message, _MESSAGE_TYPE))

    with create_directory_atomically(path) as staging_directory:
        # `Writer` must create its own directory, so its files are moved up afterwards.
        bag_directory = staging_directory / "targets"
        writer = Writer(bag_directory, version=_BAG_VERSION)
        writer.path = UriQuotedPath(bag_directory)
        with writer:
            connection = writer.add_connection(TARGETS_TOPIC, _MESSAGE_TYPE, typestore=typestore)
            yield write_result
        for file_path in bag_directory.iterdir():
            file_path.rename(staging_directory / file_path.name)
        bag_directory.rmdir()


def _create_detection(message_types: dict[str, Any], header: Any, target: Target, *, use_robot_frame: bool) -> Any:
    """Return a `Detection3D` whose box is an axis-aligned cube with the fruit's diameter."""
    position_m = target.robot_m if use_robot_frame and target.robot_m else target.position_m
    pose = message_types["geometry_msgs/msg/Pose"](
        message_types["geometry_msgs/msg/Point"](*position_m),
        message_types["geometry_msgs/msg/Quaternion"](0.0, 0.0, 0.0, 1.0),
    )
    hypothesis = message_types["vision_msgs/msg/ObjectHypothesisWithPose"](
        message_types["vision_msgs/msg/ObjectHypothesis"](target.class_name, target.confidence),
        message_types["geometry_msgs/msg/PoseWithCovariance"](pose, np.zeros(36)),
    )
    size_m = message_types["geometry_msgs/msg/Vector3"](*[target.diameter_mm / 1000] * 3)
    box = message_types["vision_msgs/msg/BoundingBox3D"](pose, size_m)
    return message_types["vision_msgs/msg/Detection3D"](header, [hypothesis], box, str(target.id))
