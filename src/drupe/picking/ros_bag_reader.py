"""Read RGB-D frames from a ROS bag, without a ROS installation."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from drupe.boxes.detections import FloatArray
from drupe.camera.frame import Frame, InvalidFrame
from drupe.camera.intrinsics import Intrinsics
from drupe.camera.sources.sdk_import import convert_sdk_import_error
from drupe.errors import DrupeError, UsageError
from drupe.picking.ros_bag_files import UriQuotedPath, find_bag_files
from drupe.picking.ros_messages import create_frame, stamp_ns, validate_frame_ids
from drupe.picking.ros_tf_buffer import TransformBuffer

_IMAGE_TYPES = {"sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"}
_CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
_REALSENSE_TOPIC_PREFIX = "/device_0/"
_COLOR_TOPIC_KEYWORDS = ("color", "rgb")
_DEPTH_TOPIC_KEYWORDS = ("aligned", "registered", "depth_to_rgb")
# A color message is held back for this long, because its depth and poses may be logged after it.
_DEPTH_LOOKAHEAD_NS = 500_000_000
_POSE_LOOKAHEAD_NS = 2_000_000_000  # only while the pose is missing
_MAX_PENDING_FRAMES = 90


class _CameraTopics(NamedTuple):
    color: str
    depth: str
    camera_info: str | None


def read_bag_frames(
    path: Path,
    intrinsics: Intrinsics | None = None,
    *,
    color_topic: str | None = None,
    depth_topic: str | None = None,
    robot_frame: str | None = None,
) -> Iterator[Frame | InvalidFrame]:
    """Yield each color image with the depth image that is nearest in time.

    Args:
        path: A ROS 2 bag directory, or an .mcap, .db3 or ROS 1 .bag file. A RealSense Viewer recording is played by
            the RealSense SDK.
        intrinsics: Replaces the bag's `CameraInfo`.
        color_topic: The color topic. The default is inferred from the topic names.
        depth_topic: The topic of depth that is aligned to color. The default is inferred likewise.
        robot_frame: If given, each frame's `transform` is the camera's pose in this frame, from tf and tf_static.

    Yields:
        A `BagFrame`, or an `InvalidFrame` if its depth, intrinsics or pose is missing or corrupt.

    Raises:
        DrupeError: If the bag is unreadable, or its depth is not aligned to color.
        UsageError: If a topic does not exist or cannot be inferred.
    """
    has_yielded = False
    try:
        file_paths: list[Path] = [UriQuotedPath(file_path) for file_path in find_bag_files(path)]
        with AnyReader(file_paths, default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as reader:
            if any(topic.startswith(_REALSENSE_TOPIC_PREFIX) for topic in reader.topics):
                if color_topic or depth_topic or robot_frame:
                    raise UsageError("is a RealSense recording, which has no topics to choose and no robot frames")
                with convert_sdk_import_error():
                    from drupe.camera.sources.realsense_recording import read_recorded_frames
                frames: Iterator[Frame | InvalidFrame] = read_recorded_frames(path, intrinsics)
            else:
                topics = _select_topics(reader, color_topic, depth_topic, needs_camera_info=not intrinsics)
                frames = _synchronize_messages(reader, topics, intrinsics, robot_frame)
            for frame in frames:
                has_yielded = True
                yield frame
    except ModuleNotFoundError:  # the command line names the extra to install
        raise
    except DrupeError as error:
        raise type(error)(f"{path}: {error}") from error
    except Exception as error:  # each storage format and decompressor has its own exception types
        if not has_yielded:
            raise DrupeError(f"{path}: cannot be read as a ROS bag: {error}") from error
        yield InvalidFrame(None, f"{path}: the rest of the bag is corrupt: {error}")


def _select_topics(
    reader: AnyReader, color_topic: str | None, depth_topic: str | None, *, needs_camera_info: bool
) -> _CameraTopics:
    type_by_topic = {connection.topic: connection.msgtype for connection in reader.connections if connection.msgcount}
    image_topics = [topic for topic, message_type in type_by_topic.items() if message_type in _IMAGE_TYPES]
    depth_topics = [topic for topic in image_topics if _is_depth_topic(topic)]
    color_topics = [topic for topic in image_topics if topic not in depth_topics]
    color_topic = _select_image_topic(color_topic, image_topics, color_topics, _COLOR_TOPIC_KEYWORDS, "--color-topic")
    depth_topic = _select_image_topic(depth_topic, image_topics, depth_topics, _DEPTH_TOPIC_KEYWORDS, "--depth-topic")
    if not needs_camera_info:
        return _CameraTopics(color_topic, depth_topic, None)
    info_topics = [topic for topic, message_type in type_by_topic.items() if message_type == _CAMERA_INFO_TYPE]
    return _CameraTopics(color_topic, depth_topic, _select_camera_info_topic(info_topics, color_topic, depth_topic))


def _is_depth_topic(topic: str) -> bool:
    # "depth_camera" and "depthai" name devices, and also occur in their color topics.
    return "depth" in topic.lower().replace("depth_camera", "").replace("depthai", "")


def _get_namespace(topic: str) -> str:
    return topic.rpartition("/")[0]


def _select_image_topic(
    requested_topic: str | None, image_topics: list[str], candidates: list[str], keywords: tuple[str, ...], flag: str
) -> str:
    if requested_topic:
        matches = [topic for topic in image_topics if topic.lstrip("/") == requested_topic.lstrip("/")]
    else:
        preferred = [topic for topic in candidates if any(word in topic.lower() for word in keywords)] or candidates
        # Prefer a raw topic to its transports, such as image_raw/compressed.
        matches = [topic for topic in preferred if _get_namespace(topic) not in preferred]
    if len(matches) != 1:
        raise UsageError(f"choose {flag} from its image topics: {', '.join(image_topics) or 'it has none'}")
    return matches[0]


def _select_camera_info_topic(info_topics: list[str], color_topic: str, depth_topic: str) -> str:
    """Choose the topic in the innermost namespace of the color topic, or else of the depth topic."""
    for image_topic in (color_topic, depth_topic):
        if matches := [topic for topic in info_topics if image_topic.startswith(_get_namespace(topic) + "/")]:
            return max(matches, key=len)
    raise DrupeError(f"has no camera_info in the namespace of {color_topic}; give --intrinsics")


def _select_tf_topics(reader: AnyReader, color_topic: str) -> set[str]:
    """Return the TF topics of every namespace, or only the camera's and the root's if the camera has its own."""
    topics = {topic for topic in reader.topics if topic.rpartition("/")[2] in ("tf", "tf_static")}
    enclosing_topics = {topic for topic in topics if color_topic.startswith(_get_namespace(topic) + "/")}
    return enclosing_topics if any(map(_get_namespace, enclosing_topics)) else topics


def _synchronize_messages(
    reader: AnyReader, topics: _CameraTopics, intrinsics: Intrinsics | None, robot_frame: str | None
) -> Iterator[Frame | InvalidFrame]:
    pending_colors: deque[tuple[int, Any]] = deque()  # log time in ns, and message
    depth_messages: deque[Any] = deque(maxlen=2 * _MAX_PENDING_FRAMES)
    transform_buffer = TransformBuffer()
    camera_info = None

    def lookup_pose(color_message: Any) -> FloatArray | None:
        if not robot_frame:
            return None
        return transform_buffer.lookup_transform(robot_frame, color_message.header.frame_id, stamp_ns(color_message))

    def is_frame_ready(color_message: Any, age_ns: int) -> bool:
        if len(pending_colors) > _MAX_PENDING_FRAMES or age_ns > _POSE_LOOKAHEAD_NS:
            return True
        if age_ns <= _DEPTH_LOOKAHEAD_NS:
            return False
        try:
            lookup_pose(color_message)
        except DrupeError:
            return False
        return True

    def assemble_frame(color_message: Any) -> Frame | InvalidFrame:
        time_ns = stamp_ns(color_message)
        depth_message = _advance_to_nearest(depth_messages, time_ns)
        if depth_message is None:
            return InvalidFrame(time_ns / 1e9, f"no message has been recorded on {topics.depth} yet")
        validate_frame_ids(color_message, depth_message)
        if not (intrinsics or camera_info):
            return InvalidFrame(time_ns / 1e9, f"no message has been recorded on {topics.camera_info} yet")
        try:
            pose = lookup_pose(color_message)
            return create_frame(color_message, depth_message, intrinsics or camera_info, topics.color, pose)
        except DrupeError as error:
            return InvalidFrame(time_ns / 1e9, str(error))

    subscribed_topics = {*topics, *(_select_tf_topics(reader, topics.color) if robot_frame else ())}
    connections = [connection for connection in reader.connections if connection.topic in subscribed_topics]
    for connection, log_time_ns, data in reader.messages(connections):
        while pending_colors and is_frame_ready(pending_colors[0][1], log_time_ns - pending_colors[0][0]):
            yield assemble_frame(pending_colors.popleft()[1])
        topic, message = connection.topic, reader.deserialize(data, connection.msgtype)
        if topic == topics.color:
            pending_colors.append((log_time_ns, message))
        elif topic == topics.depth:
            depth_messages.append(message)
        elif topic == topics.camera_info:
            camera_info = message
        else:
            transform_buffer.add_message(message, is_static=topic.endswith("static"), namespace=_get_namespace(topic))
    yield from (assemble_frame(color_message) for _, color_message in pending_colors)


def _advance_to_nearest(messages: deque[Any], time_ns: int) -> Any:
    """Discard the messages before the one nearest to `time_ns`, and return that one, or None if there are none."""
    while len(messages) > 1 and abs(stamp_ns(messages[1]) - time_ns) <= abs(stamp_ns(messages[0]) - time_ns):
        messages.popleft()
    return messages[0] if messages else None
