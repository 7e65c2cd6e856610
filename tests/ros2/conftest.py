"""An in-process stand-in for `rclpy` and the ROS packages that the node imports.

Message classes are generated from ROS 2 Humble's definitions and reject unknown fields and wrong types.
"""

import importlib
import sys
import time
from array import array
from collections import defaultdict
from pathlib import Path
from queue import Queue
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from drupe.picking.ros_bag_writer import VISION_MSGS_FIELDS

PACKAGE_DIRECTORY = Path(__file__).parents[2] / "ros2" / "drupe_ros"


def create_message_classes():
    typestore = get_typestore(Stores.ROS2_HUMBLE)
    for name, fields in VISION_MSGS_FIELDS.items():
        typestore.register(get_types_from_msg("\n".join(fields), f"vision_msgs/msg/{name}"))
    classes = {}

    def get_field_type(node_type, details):
        if node_type == Nodetype.NAME:
            return classes[details]
        if node_type == Nodetype.BASE:
            return {"stri": str, "bool": bool, "floa": float}.get(details[0][:4], int)
        return list

    class Message:
        def __init__(self, **values):
            for name, value in ({name: get_field_type(*node)() for name, node in self.FIELDS.items()} | values).items():
                setattr(self, name, value)

        def __setattr__(self, name, value):
            field_type = get_field_type(*self.FIELDS[name])
            assert isinstance(value, (list, array, np.ndarray) if field_type is list else field_type), (name, value)
            super().__setattr__(name, value)

    for name, (constants, fields) in typestore.fielddefs.items():
        attributes = {constant: value for constant, _, value in constants} | {"FIELDS": dict(fields)}
        classes[name] = type(name.rpartition("/")[2], (Message,), attributes)
    return classes


class TransformError(Exception):
    pass


class FakeRos:
    """Holds the parameters, subscriptions and TF poses of one node, and queues what it publishes and logs."""

    def __init__(self):
        self.message_classes = create_message_classes()
        self.parameters, self.callbacks, self.poses = {}, {}, {}
        self.published = defaultdict(Queue, {"~/result": Queue()})
        self.log = []

    def create_message(self, type_name, **fields):
        return self.message_classes[type_name.replace("/", "/msg/")](**fields)

    def create_image(self, image, encoding, **fields):
        layout = {"height": image.shape[0], "width": image.shape[1], "step": image[0].nbytes}
        return self.create_message(
            "sensor_msgs/Image", encoding=encoding, data=array("B", image.tobytes()), **layout, **fields
        )

    def lookup_transform(self, target_frame, source_frame, stamp, timeout):
        if (key := (target_frame, source_frame, stamp.nanosec)) not in self.poses:
            raise TransformError("extrapolation into the future")
        return self.poses[key]

    def create_node_class(self):
        def create_publisher(_, message_type, topic, qos):
            def publish(message):
                assert isinstance(message, message_type)
                self.published[topic].put(message)

            return SimpleNamespace(publish=publish, get_subscription_count=lambda: 1)

        def append_log(text, throttle_duration_sec=None):
            self.log.append(text)

        methods = {
            "__init__": lambda _, name: None,
            "declare_parameter": lambda _, name, value, descriptor: SimpleNamespace(
                value=self.parameters.get(name, value)
            ),
            "create_publisher": create_publisher,
            "create_subscription": lambda _, message_type, topic, callback, qos: self.callbacks.update(
                {topic: callback}
            ),
            "get_logger": lambda _: SimpleNamespace(warning=append_log, error=append_log),
            "destroy_node": lambda _: None,
        }
        return type("Node", (), methods)

    def create_modules(self):
        """Return the attributes of each module, by its name."""
        bridge = SimpleNamespace(
            imgmsg_to_cv2=lambda image, encoding: np.frombuffer(image.data, np.uint8).reshape(-1, image.width, 3),
            cv2_to_imgmsg=self.create_image,
        )
        modules = defaultdict(dict)
        modules |= {
            "rclpy": dict.fromkeys(("init", "ok", "try_shutdown"), lambda: True)
            | {"spin_once": lambda node, timeout_sec: time.sleep(timeout_sec)},
            "rclpy.duration": {"Duration": SimpleNamespace},
            "rclpy.executors": {"ExternalShutdownException": InterruptedError},
            "rclpy.node": {"Node": self.create_node_class()},
            "rclpy.qos": {"qos_profile_sensor_data": None},
            "rclpy.time": {"Time": SimpleNamespace(from_msg=lambda stamp: stamp)},
            "cv_bridge": {"CvBridge": lambda: bridge, "CvBridgeError": TypeError},
            "message_filters": {
                "Subscriber": lambda node, message_type, topic, qos_profile: topic,
                "ApproximateTimeSynchronizer": lambda topics, queue_size, slop: SimpleNamespace(
                    registerCallback=lambda callback: self.callbacks.update({tuple(topics): callback})
                ),
            },
            "tf2_ros": {
                "Buffer": lambda: self,
                "TransformListener": lambda buffer, node: None,
                "TransformBroadcaster": lambda node: SimpleNamespace(sendTransform=self.published["/tf"].put),
                "TransformException": TransformError,
            },
        }
        for name, message_class in self.message_classes.items():
            modules[f"{name.partition('/')[0]}.msg"][message_class.__name__] = message_class
        return modules


@pytest.fixture
def ros(monkeypatch):
    """A `FakeRos`, whose `node_module` is `drupe_ros.node` imported against it."""
    fake_ros = FakeRos()
    for name, attributes in fake_ros.create_modules().items():
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        vars(sys.modules[name]).update(attributes)
    monkeypatch.syspath_prepend(PACKAGE_DIRECTORY)
    fake_ros.node_module = importlib.import_module("drupe_ros.node")
    yield fake_ros
    for name in [name for name in sys.modules if name.startswith("drupe_ros")]:
        del sys.modules[name]
