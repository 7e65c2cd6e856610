"""The node: it forwards the newest RGB-D frame to Drupe, and publishes the result."""

import json
import shlex
import sys
import threading
from contextlib import suppress
from types import SimpleNamespace

import rclpy
from cv_bridge import CvBridgeError
from message_filters import ApproximateTimeSynchronizer, Subscriber
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.duration import Duration
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Empty, Header, Int32, String
from tf2_ros import Buffer, TransformBroadcaster, TransformException, TransformListener
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

from drupe_ros.messages import create_debug_image, create_detection_array, create_marker_array, create_transforms
from drupe_ros.process import DrupeProcess

DEFAULT_PARAMETERS = {
    "drupe_command": "drupe",
    "fruit": "apple",
    "model": "",
    "live_options": "",
    "color_topic": "/camera/camera/color/image_raw",
    "depth_topic": "/camera/camera/aligned_depth_to_color/image_raw",
    "camera_info_topic": "/camera/camera/color/camera_info",
    "max_skew_seconds": 0.02,
    "robot_frame": "",
    "tf_timeout_seconds": 0.6,
    "tf_prefix": "drupe",
}

_FRUIT_COMMANDS = "mark_picked", "mark_failed", "clear_mark", "lock"
_QUEUE_SIZE = 10
_WARNING_INTERVAL_SECONDS = 5.0
_SPIN_TIMEOUT_SECONDS = 0.2
_WORKER_TIMEOUT_SECONDS = 1.0


class DrupeNode(Node):
    """Callbacks only store the newest frame. A worker thread sends it when Drupe has answered the previous one."""

    def __init__(self) -> None:
        super().__init__("drupe")
        self._config = config = SimpleNamespace(
            **{
                name: self.declare_parameter(name, default, ParameterDescriptor(read_only=True)).value
                for name, default in DEFAULT_PARAMETERS.items()
            }
        )
        self._process = DrupeProcess(shlex.split(config.drupe_command), _create_live_options(config))
        self._frame_condition = threading.Condition()
        self._latest_images: tuple[Image, Image] | None = None
        self._camera_info: CameraInfo | None = None
        self._is_stopping = False

        self._targets_publisher = self.create_publisher(Detection3DArray, "~/targets", 1)
        self._result_publisher = self.create_publisher(String, "~/result", _QUEUE_SIZE)
        self._markers_publisher = self.create_publisher(MarkerArray, "~/markers", 1)
        self._debug_image_publisher = self.create_publisher(Image, "~/debug_image", 1)
        self._tf_broadcaster = TransformBroadcaster(self)
        self._tf_buffer = Buffer()
        self._tf_listener = TransformListener(self._tf_buffer, self)
        self._subscribe_to_camera()
        self._subscribe_to_commands()
        self._worker = threading.Thread(target=self._forward_frames, daemon=True)
        self._worker.start()

    def is_running(self) -> bool:
        """Return whether Drupe and the worker thread are both running."""
        return self._process.get_exit_status() is None and self._worker.is_alive()

    def destroy_node(self) -> None:
        """Stop the worker thread and Drupe."""
        with self._frame_condition:
            self._is_stopping = True
            self._frame_condition.notify()
        self._worker.join(_WORKER_TIMEOUT_SECONDS + self._config.tf_timeout_seconds)
        if self._worker.is_alive():  # blocked on a pipe
            self._process.kill()
        self._process.close()
        super().destroy_node()

    def _subscribe_to_camera(self) -> None:
        config, qos = self._config, qos_profile_sensor_data
        self.create_subscription(CameraInfo, config.camera_info_topic, self._store_camera_info, qos)
        subscribers = [
            Subscriber(self, Image, name, qos_profile=qos) for name in (config.color_topic, config.depth_topic)
        ]
        self._synchronizer = ApproximateTimeSynchronizer(subscribers, _QUEUE_SIZE, config.max_skew_seconds)
        self._synchronizer.registerCallback(self._store_images)

    def _subscribe_to_commands(self) -> None:
        def subscribe_to_fruit_command(name: str) -> None:
            self.create_subscription(
                Int32, f"~/{name}", lambda message: self._process.send_command(name, message.data), _QUEUE_SIZE
            )

        for name in _FRUIT_COMMANDS:
            subscribe_to_fruit_command(name)
        self.create_subscription(Empty, "~/unlock", lambda _: self._process.send_command("unlock"), _QUEUE_SIZE)

    def _store_camera_info(self, camera_info: CameraInfo) -> None:
        self._camera_info = camera_info

    def _store_images(self, color: Image, depth: Image) -> None:
        with self._frame_condition:
            self._latest_images = color, depth
            self._frame_condition.notify()

    def _forward_frames(self) -> None:
        with suppress(BrokenPipeError):  # `main` reports that Drupe has exited
            while images := self._wait_for_images():
                self._publish_result(images[0], self._locate_fruit(*images))

    def _wait_for_images(self) -> tuple[Image, Image] | None:
        with self._frame_condition:
            while not self._frame_condition.wait_for(
                lambda: self._latest_images or self._is_stopping, _WARNING_INTERVAL_SECONDS
            ):
                topics = f"{self._config.color_topic} and {self._config.depth_topic}"
                self.get_logger().warning(f"waiting for images on {topics}, at most max_skew_seconds apart")
            images, self._latest_images = self._latest_images, None
            return None if self._is_stopping else images

    def _locate_fruit(self, color: Image, depth: Image) -> dict:
        config, transform = self._config, None
        if self._camera_info is None:
            return _create_rejection(f"no message has arrived on {config.camera_info_topic} yet")
        if config.robot_frame:
            capture_time, timeout = Time.from_msg(color.header.stamp), Duration(seconds=config.tf_timeout_seconds)
            try:
                stamped = self._tf_buffer.lookup_transform(
                    config.robot_frame, color.header.frame_id, capture_time, timeout
                )
            except TransformException as error:
                return _create_rejection(f"TF has no pose of {color.header.frame_id} in {config.robot_frame}: {error}")
            transform = stamped.transform
        return self._process.process_frame(color, depth, self._camera_info, config.color_topic, transform)

    def _publish_result(self, color: Image, result: dict) -> None:
        if not rclpy.ok():
            return
        logger = self.get_logger()
        if result["refused"]:
            logger.warning(result["refused"], throttle_duration_sec=_WARNING_INTERVAL_SECONDS)
        for command in result.get("commands", ()):
            if command["error"]:
                logger.error(f"{command['command']}: {command['error']}")
        header = Header(stamp=color.header.stamp, frame_id=self._config.robot_frame or color.header.frame_id)
        self._targets_publisher.publish(create_detection_array(header, result))
        if transforms := create_transforms(header, result, self._config.tf_prefix):
            self._tf_broadcaster.sendTransform(transforms)
        if self._markers_publisher.get_subscription_count():
            self._markers_publisher.publish(create_marker_array(header, result))
        if self._debug_image_publisher.get_subscription_count():
            try:
                self._debug_image_publisher.publish(create_debug_image(color, result))
            except CvBridgeError as error:
                logger.warning(f"cannot draw the debug image: {error}", throttle_duration_sec=_WARNING_INTERVAL_SECONDS)
        self._result_publisher.publish(String(data=json.dumps(result)))


def _create_live_options(config: SimpleNamespace) -> list[str]:
    options = shlex.split(config.live_options)
    if any(option.partition("=")[0] == "--transform" for option in options):
        raise ValueError("live_options must not contain --transform; publish it on /tf_static and set robot_frame")
    model_option = f"--model={config.model}" if config.model else f"--fruit={config.fruit}"
    return [model_option, f"--max-skew-ms={1000 * config.max_skew_seconds}", *options]


def _create_rejection(reason: str) -> dict:
    """Return a result without targets, which invalidates the previous ones."""
    return {"refused": reason, "targets": [], "skipped": []}


def main() -> None:
    """Run the node until ROS shuts down. Exit with status 1 if Drupe cannot be started, or exits."""
    rclpy.init()
    try:
        node = DrupeNode()
    except (OSError, ValueError) as error:
        rclpy.try_shutdown()
        sys.exit(f"cannot start Drupe; check the parameters drupe_command and live_options: {error}")
    try:
        with suppress(KeyboardInterrupt, ExternalShutdownException):
            while rclpy.ok():
                if not node.is_running():
                    sys.exit("Drupe has stopped; its error message is above")
                rclpy.spin_once(node, timeout_sec=_SPIN_TIMEOUT_SECONDS)
    finally:
        node.destroy_node()
        rclpy.try_shutdown()
