"""Convert the JSON lines of `drupe live` to ROS messages."""

import math
from typing import Any

import cv2
from cv_bridge import CvBridge
from geometry_msgs.msg import Point, Pose, Quaternion, Transform, TransformStamped, Vector3
from sensor_msgs.msg import Image
from std_msgs.msg import ColorRGBA, Header
from vision_msgs.msg import Detection3D, Detection3DArray, ObjectHypothesisWithPose
from visualization_msgs.msg import Marker, MarkerArray

_TARGET_RGB, _LOCKED_RGB, _SKIPPED_RGB, _WHITE_RGB = (0, 220, 90), (255, 200, 0), (160, 160, 160), (255, 255, 255)
_APPROACH_RGB = {"clear": _TARGET_RGB, "blocked": (230, 40, 40), "unknown": _SKIPPED_RGB}
_MARKER_LIFETIME_SECONDS = 1
_ARROW_LENGTH_M = 0.1
_CUT_POINT_DIAMETER_M = 0.01
_LABEL_HEIGHT_M = 0.02
_FONT = cv2.FONT_HERSHEY_SIMPLEX, 0.4  # face and scale


def create_detection_array(header: Header, result: dict) -> Detection3DArray:
    """Return the targets in picking order. Each box is a cube of the fruit's diameter, with +z along the approach."""
    detections = []
    for target in result["targets"]:
        hypothesis = ObjectHypothesisWithPose()
        hypothesis.hypothesis.class_id, hypothesis.hypothesis.score = target["class"], float(target["confidence"])
        detection = Detection3D(header=header, id=str(target["id"]), results=[hypothesis])
        hypothesis.pose.pose = detection.bbox.center = _create_pose(_get_center(target), _get_approach(target))
        detection.bbox.size = _create_vector(Vector3, [target["diameter_mm"] / 1000] * 3)
        detections.append(detection)
    return Detection3DArray(header=header, detections=detections)


def create_transforms(header: Header, result: dict, tf_prefix: str) -> list[TransformStamped]:
    """Return the frames of the locked target, or else of the first one that is not blocked, and of its cut point."""
    if (locked_id := result.get("locked_id")) is None:
        target = next((target for target in result["targets"] if target["approach_status"] != "blocked"), None)
    else:
        target = next((target for target in result["targets"] if target["id"] == locked_id), None)
    if target is None:
        return []
    rotation = _create_quaternion(_get_approach(target))
    return [
        TransformStamped(
            header=header,
            child_frame_id=f"{tf_prefix}_{name}",
            transform=Transform(translation=_create_vector(Vector3, point_m), rotation=rotation),
        )
        for name, point_m in (("target", _get_center(target)), ("cut_point", _get_cut_point(target)))
        if point_m
    ]


def create_marker_array(header: Header, result: dict) -> MarkerArray:
    """Return each target's sphere, ID, approach arrow and cut point, after a marker that deletes the previous ones."""
    markers = [Marker(header=header, action=Marker.DELETEALL)]

    def add_marker(namespace: str, fruit_id: int, scale_m: list[float], rgb: tuple, **fields: Any) -> None:
        color = ColorRGBA(r=rgb[0] / 255, g=rgb[1] / 255, b=rgb[2] / 255, a=0.7)
        scale = _create_vector(Vector3, scale_m)
        marker = Marker(header=header, ns=namespace, id=fruit_id, action=Marker.ADD, scale=scale, color=color, **fields)
        marker.lifetime.sec = _MARKER_LIFETIME_SECONDS
        markers.append(marker)

    for target in result["targets"]:
        fruit_id, center_m, diameter_m = target["id"], _get_center(target), target["diameter_mm"] / 1000
        pose, rgb = _create_pose(center_m), _get_target_rgb(target, result)
        add_marker("fruit", fruit_id, [diameter_m] * 3, rgb, type=Marker.SPHERE, pose=pose)
        label = {"type": Marker.TEXT_VIEW_FACING, "pose": pose, "text": str(fruit_id)}
        add_marker("id", fruit_id, [0, 0, _LABEL_HEIGHT_M], _WHITE_RGB, **label)
        arrow_points = [
            _create_vector(Point, [c - distance_m * a for c, a in zip(center_m, _get_approach(target), strict=True)])
            for distance_m in (diameter_m / 2 + _ARROW_LENGTH_M, diameter_m / 2)
        ]
        rgb = _APPROACH_RGB[target["approach_status"]]
        add_marker("approach", fruit_id, [0.004, 0.01, 0.015], rgb, type=Marker.ARROW, points=arrow_points)
        if cut_point_m := _get_cut_point(target):
            pose = _create_pose(cut_point_m)
            add_marker("cut_point", fruit_id, [_CUT_POINT_DIAMETER_M] * 3, _WHITE_RGB, type=Marker.SPHERE, pose=pose)
    return MarkerArray(markers=markers)


def create_debug_image(color: Image, result: dict) -> Image:
    """Draw each target's box, ID and distance, and each skipped fruit's reason, on a copy of the color image."""
    bridge = CvBridge()
    image = bridge.imgmsg_to_cv2(color, "rgb8").copy()
    for fruit in result["skipped"] + result["targets"]:
        if "reason" in fruit:
            label, rgb = fruit["reason"], _SKIPPED_RGB
        else:
            label, rgb = f"{fruit['id']}: {fruit['distance_m']:.2f} m", _get_target_rgb(fruit, result)
        x1, y1, x2, y2 = map(round, fruit["xyxy"])
        cv2.rectangle(image, (x1, y1), (x2, y2), rgb, 2)
        (width, height), _ = cv2.getTextSize(label, *_FONT, 1)
        cv2.rectangle(image, (x1 - 1, y1 - height - 4), (x1 + width + 2, y1), rgb, cv2.FILLED)
        cv2.putText(image, label, (x1, y1 - 2), *_FONT, (0, 0, 0), 1, cv2.LINE_AA)
    message = bridge.cv2_to_imgmsg(image, "rgb8")
    message.header = color.header
    return message


def _get_target_rgb(target: dict, result: dict) -> tuple[int, int, int]:
    return _LOCKED_RGB if target["id"] == result.get("locked_id") else _TARGET_RGB


# The robot_* keys are null unless the frame had a pose.
def _get_center(target: dict) -> list[float]:
    return target["robot_m"] or target["position_m"]


def _get_approach(target: dict) -> list[float]:
    return target["robot_approach"] or target["approach"]


def _get_cut_point(target: dict) -> list[float] | None:
    return target["robot_cut_point_m"] or target["cut_point_m"]


def _create_vector(message_type: type, values: list[float]) -> Any:
    x, y, z = map(float, values)  # rclpy rejects an int in a float field
    return message_type(x=x, y=y, z=z)


def _create_quaternion(direction: list[float]) -> Quaternion:
    """Return the smallest rotation that takes +z to `direction`."""
    x, y, z = direction
    w = math.hypot(x, y, z) + z
    if not (norm := math.hypot(x, y, w)):  # the direction is -z
        return Quaternion(x=1.0, y=0.0, z=0.0, w=0.0)
    return Quaternion(x=-y / norm, y=x / norm, z=0.0, w=w / norm)


def _create_pose(position_m: list[float], direction: list[float] | None = None) -> Pose:
    return Pose(position=_create_vector(Point, position_m), orientation=_create_quaternion(direction or [0, 0, 1]))
