import ast
import json
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation
from support import compute_center_errors_mm, create_rgbd_scene

import drupe
from drupe.synthetic.rgbd_scene import SyntheticCamera

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the node passes a file descriptor")

REPOSITORY = Path(__file__).parents[2]
PACKAGE_DIRECTORY = REPOSITORY / "ros2" / "drupe_ros"
STUB_COMMAND = shlex.join(
    ["env", f"PYTHONPATH={Path(drupe.__file__).parents[1]}", sys.executable, str(REPOSITORY / "tests/stub_runtime.py")]
)
CAMERA = SyntheticCamera((320, 240), 305, (-0.15, 0.03, 0, 0, 0))
FRUIT_COUNT = 6
CAMERA_ROTATION, CAMERA_POSITION_M = Rotation.from_euler("xz", (-90, -90), degrees=True), (350.0, 2.0, 1.0)
TIMEOUT_SECONDS = 120


def get_xyz(vector):
    return vector.x, vector.y, vector.z


def publish_frame(ros, view, frame_index, has_pose=True, depth_frame_id="optical"):
    def create_header(frame_id):
        stamp = ros.create_message("builtin_interfaces/Time", sec=1_700_000_000, nanosec=frame_index * 30_000_000)
        return ros.create_message("std_msgs/Header", stamp=stamp, frame_id=frame_id)

    if has_pose:
        pose = ros.create_message("geometry_msgs/TransformStamped")
        vars(pose.transform.translation).update(zip("xyz", CAMERA_POSITION_M, strict=True))
        vars(pose.transform.rotation).update(zip("xyzw", CAMERA_ROTATION.as_quat().tolist(), strict=True))
        ros.poses["odom", "optical", frame_index * 30_000_000] = pose
    calibration = {"k": CAMERA.matrix.ravel(), "d": list(CAMERA.distortion), "p": np.zeros(12)}
    ros.callbacks["info"](ros.create_message("sensor_msgs/CameraInfo", width=320, height=240, **calibration))
    ros.callbacks["color", "depth"](
        ros.create_image(view.color, "rgb8", header=create_header("optical")),
        ros.create_image(view.depth_mm, "16UC1", header=create_header(depth_frame_id)),
    )


def wait_for_outputs(ros):
    """Return the next result, and the messages that were published with it."""
    result = json.loads(ros.published["~/result"].get(timeout=TIMEOUT_SECONDS).data)
    return result, {
        topic: queue.get() for topic, queue in ros.published.items() if topic != "~/result" and queue.qsize()
    }


@pytest.fixture
def node(ros):
    ros.parameters = {"drupe_command": STUB_COMMAND, "fruit": "litchi", "robot_frame": "odom"}
    ros.parameters |= {"color_topic": "color", "depth_topic": "depth", "camera_info_topic": "info"}
    node = ros.node_module.DrupeNode()
    yield node
    node.destroy_node()


def test_node_publishes_targets_and_forwards_commands_to_drupe_process(ros, node):
    """One test covers the whole session, because starting Drupe is slow."""
    view = create_rgbd_scene("litchi", FRUIT_COUNT, 0.3, occlusion_probability=0, camera=CAMERA)[1]
    publish_frame(ros, view, 0)
    result, messages = wait_for_outputs(ros)
    detections, first_target = messages["~/targets"].detections, result["targets"][0]
    centers_m = [get_xyz(detection.bbox.center.position) for detection in detections]
    assert messages["~/targets"].header.frame_id == "odom"
    assert len(detections) == FRUIT_COUNT
    assert compute_center_errors_mm(centers_m, CAMERA_ROTATION.apply(view.center_m) + CAMERA_POSITION_M).max() < 5
    orientation = detections[0].bbox.center.orientation
    z_axis = Rotation.from_quat([*get_xyz(orientation), orientation.w]).apply((0, 0, 1))
    assert z_axis == pytest.approx(CAMERA_ROTATION.apply(first_target["approach"]), abs=0.005)
    spheres = [marker for marker in messages["~/markers"].markers if marker.ns == "fruit"]
    assert [get_xyz(marker.pose.position) for marker in spheres] == centers_m
    x1, y1 = map(round, first_target["xyxy"][:2])
    debug_image = np.reshape(messages["~/debug_image"].data, view.color.shape)
    assert debug_image[y1 + 4, x1].tolist() == [0, 220, 90]

    picked_id, failed_id, *_, locked_id = (target["id"] for target in result["targets"])
    for name, fruit_id in (("mark_picked", picked_id), ("mark_failed", failed_id), ("lock", locked_id), ("lock", 999)):
        ros.callbacks[f"~/{name}"](ros.create_message("std_msgs/Int32", data=fruit_id))
    commands = []
    for frame_index in range(1, 20):  # commands and frames travel on separate pipes
        publish_frame(ros, view, frame_index)
        result, messages = wait_for_outputs(ros)
        if len(commands := commands + result["commands"]) == 4:
            break
    assert {fruit["id"]: fruit["reason"] for fruit in result["skipped"]} == {picked_id: "picked", failed_id: "failed"}
    assert result["locked_id"] == locked_id
    assert messages["/tf"][0].child_frame_id == "drupe_target"
    assert get_xyz(messages["/tf"][0].transform.translation) == pytest.approx(centers_m[-1], abs=0.002)
    assert "999" in ros.log[-1]

    for options, expected_message in (({"has_pose": False}, "no pose"), ({"depth_frame_id": "stereo"}, "aligned")):
        frame_index += 1
        publish_frame(ros, view, frame_index, **options)
        result, messages = wait_for_outputs(ros)
        assert expected_message in result["refused"] == ros.log[-1]
        assert messages["~/targets"].detections == []
        assert "/tf" not in messages

    with node._frame_condition:  # the worker is busy while five frames arrive
        for frame_index in range(25, 30):
            publish_frame(ros, view, frame_index)
    assert wait_for_outputs(ros)[1]["~/targets"].header.stamp.nanosec == 29 * 30_000_000
    assert node.is_running()


@pytest.mark.parametrize(
    ("parameters", "expected_message"),
    [
        ({"drupe_command": "no-such-drupe-command"}, "cannot start Drupe"),
        ({"live_options": "--transform=mount.yaml"}, "must not contain --transform"),
        ({"drupe_command": shlex.join([sys.executable, "-c", "exit(2)"])}, "Drupe has stopped"),
    ],
)
def test_main_exits_with_error_when_drupe_is_not_running(ros, parameters, expected_message):
    ros.parameters = parameters
    with pytest.raises(SystemExit, match=expected_message):
        ros.node_module.main()


def test_package_declares_its_imports_and_parameters_and_uses_python_310_syntax(ros):
    imported_names = set()
    for path in PACKAGE_DIRECTORY.glob("drupe_ros/*.py"):
        for statement in ast.parse(path.read_text(), feature_version=(3, 10)).body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                imported_names.add(getattr(statement, "module", statement.names[0].name).partition(".")[0])
    dependencies = {
        element.text for element in ElementTree.parse(PACKAGE_DIRECTORY / "package.xml").iter("exec_depend")
    }
    assert imported_names - sys.stdlib_module_names - dependencies == {"drupe_ros", "cv2", "tf2_ros"}
    assert {"python3-opencv", "tf2_ros_py"} <= dependencies
    config = yaml.safe_load((PACKAGE_DIRECTORY / "config/drupe.yaml").read_text())
    assert config["/**"]["ros__parameters"] == ros.node_module.DEFAULT_PARAMETERS
    assert ElementTree.parse(PACKAGE_DIRECTORY / "launch/drupe.launch.xml").find("node").get("exec") == "drupe_node"
