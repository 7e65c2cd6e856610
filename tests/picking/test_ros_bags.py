import json
import struct
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation
from support import compute_center_errors_mm, create_rgbd_scene

from drupe import DrupeError, Intrinsics
from drupe.picking.ros_messages import color_of, depth_of, intrinsics_of
from drupe.picking.ros_tf_buffer import TransformBuffer
from drupe.picking.source_factory import open_source
from drupe.synthetic.rgbd_scene import SyntheticCamera

pytestmark = pytest.mark.usefixtures("stub_runtime")

TYPESTORE = get_typestore(Stores.ROS2_HUMBLE)
CAMERA = SyntheticCamera((320, 240), 305, (-0.15, 0.03, 0, 0, 0))
FRUIT_COUNT, FRAME_COUNT = 6, 4
START_NS, FRAME_INTERVAL_NS = 1_700_000_000_123_456_789, 100_000_000
COLOR_TOPIC, DEPTH_TOPIC = "/camera/color/image_raw", "/camera/aligned_depth_to_color/image_raw"
IDENTITY_XYZW = 0, 0, 0, 1


@pytest.fixture(scope="module")
def view():
    return create_rgbd_scene("litchi", FRUIT_COUNT, 0.3, occlusion_probability=0, camera=CAMERA)[1]


def create_message(type_name, *fields):
    return TYPESTORE.types[type_name.replace("/", "/msg/")](*fields)


def create_header(time_ns, frame_id="optical"):
    stamp = create_message("builtin_interfaces/Time", *divmod(time_ns, 10**9))
    return create_message("std_msgs/Header", stamp, frame_id)


def create_image_message(image, encoding, time_ns=0, frame_id="optical", row_padding=0):
    rows = np.pad(np.ascontiguousarray(image).view(np.uint8).reshape(len(image), -1), ((0, 0), (0, row_padding)))
    header, is_big_endian = create_header(time_ns, frame_id), int(image.dtype.byteorder == ">")
    layout = *image.shape[:2], encoding, is_big_endian, rows.shape[1]
    return create_message("sensor_msgs/Image", header, *layout, rows.ravel())


def create_compressed_depth_message(encoding, values, scale=0, offset=0):
    data = struct.pack("<iff", 0, scale, offset) + cv2.imencode(".png", values)[1].tobytes()
    return SimpleNamespace(format=f"{encoding}; compressedDepth png", data=data)


def create_camera_info_message(time_ns):
    projection = np.array([300.0, 0, 161, 0, 0, 301, 119, 0, 0, 0, 1, 0])
    calibration = np.array(CAMERA.distortion, float), CAMERA.matrix.ravel(), np.eye(3).ravel(), projection
    roi = create_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    return create_message(
        "sensor_msgs/CameraInfo", create_header(time_ns), 240, 320, "plumb_bob", *calibration, 0, 0, roi
    )


def create_tf_message(time_ns, parent_frame, child_frame, translation, quaternion=IDENTITY_XYZW):
    transform = create_message(
        "geometry_msgs/Transform",
        create_message("geometry_msgs/Vector3", *translation),
        create_message("geometry_msgs/Quaternion", *quaternion),
    )
    header = create_header(time_ns, parent_frame)
    stamped = create_message("geometry_msgs/TransformStamped", header, child_frame, transform)
    return create_message("tf2_msgs/TFMessage", [stamped])


def save_bag(
    path,
    view,
    storage=StoragePlugin.SQLITE3,
    depth_frame_id="optical",
    dropped_depth=(),
    extra_records=(),
    start_ns=START_NS,
):
    """Imitate realsense2_camera: it also publishes unaligned depth, and aligned depth lags behind color."""
    records = list(extra_records)
    for index in range(FRAME_COUNT):
        time_ns = start_ns + index * FRAME_INTERVAL_NS
        unaligned_depth = create_image_message(view.depth_mm[::-1], "16UC1", time_ns, "stereo")
        records += [
            (time_ns, COLOR_TOPIC, create_image_message(view.color[..., ::-1], "bgr8", time_ns)),
            (time_ns + 1, "/camera/color/camera_info", create_camera_info_message(time_ns)),
            (time_ns + 2, "/camera/depth/image_rect_raw", unaligned_depth),
        ]
        if index not in dropped_depth:
            aligned_depth = create_image_message(view.depth_mm, "16UC1", time_ns + 999, depth_frame_id)
            records.append((time_ns + 130_000_000, DEPTH_TOPIC, aligned_depth))
    with Writer(path, version=8, storage_plugin=storage) as writer:
        type_by_topic = {topic: message.__msgtype__ for _, topic, message in records}
        connections = {
            topic: writer.add_connection(topic, type_name, typestore=TYPESTORE)
            for topic, type_name in type_by_topic.items()
        }
        for log_time_ns, topic, message in sorted(records, key=lambda record: record[0]):
            writer.write(connections[topic], log_time_ns, TYPESTORE.serialize_cdr(message, type_by_topic[topic]))
    return path


def read_detection_arrays(path):
    with AnyReader([path]) as reader:
        assert [connection.topic for connection in reader.connections] == ["/drupe/targets"]
        assert reader.connections[0].msgtype == "vision_msgs/msg/Detection3DArray"
        return [reader.deserialize(data, connection.msgtype) for connection, _, data in reader.messages()]


def get_centers(detection_array):
    positions = [detection.bbox.center.position for detection in detection_array.detections]
    return [(position.x, position.y, position.z) for position in positions]


def parse_targets_by_frame(stdout):
    return [json.loads(line)["targets"] for line in stdout.splitlines()]


@pytest.mark.parametrize("storage", [StoragePlugin.SQLITE3, StoragePlugin.MCAP])
def test_live_command_converts_image_bag_to_detection_bag(run_command, tmp_path, view, storage):
    bag_path = save_bag(tmp_path / "input", view, storage)
    arguments = "live", bag_path, "--fruit", "litchi", "--bag-out", tmp_path / "targets"
    result = run_command(*arguments, "--out", tmp_path / "output")
    arrays = read_detection_arrays(tmp_path / "targets")
    assert result.status == 0
    assert len(arrays) == FRAME_COUNT
    for index, (array, targets) in enumerate(zip(arrays, parse_targets_by_frame(result.stdout), strict=True)):
        assert vars(array.header.stamp) == vars(create_header(START_NS + index * FRAME_INTERVAL_NS).stamp)
        assert array.header.frame_id == "optical"
        assert len(array.detections) == FRUIT_COUNT
        assert compute_center_errors_mm(get_centers(array), view.center_m).max() < 5
        detection = array.detections[0]
        assert detection.id == str(targets[0]["id"])
        assert detection.results[0].hypothesis.class_id == "litchi"
        assert detection.bbox.size.x == pytest.approx(targets[0]["diameter_mm"] / 1000, abs=1e-4)
    assert run_command(*arguments).status == 2, "an existing bag must not be overwritten"


def test_live_command_interpolates_tf_without_extrapolating(run_command, tmp_path, view):
    mount_rotation, mount_translation = Rotation.from_euler("xz", (-90, -90), degrees=True), (0.05, 0.0, 0.1)
    mount = create_tf_message(0, "wrist", "optical", mount_translation, mount_rotation.as_quat())
    tf_records = [(START_NS - 1, "/tf_static", mount)]
    # The last frame, index 3, is after the last pose. The sign alternates, because q and -q are the same rotation.
    for index, sign in ((-0.5, 1), (0.5, -1), (1.5, 1), (2.5, -1)):
        time_ns = START_NS + int(index * FRAME_INTERVAL_NS)
        quaternion = sign * Rotation.from_euler("z", 0.01 * index).as_quat()
        tf_records.append(
            (time_ns, "/tf", create_tf_message(time_ns, "base", "wrist", (0.008 * index, 0, 1), quaternion))
        )
    bag_path = save_bag(tmp_path / "input", view, extra_records=tf_records)

    result = run_command(
        "live", bag_path, "--fruit", "litchi", "--robot-frame", "base", "--bag-out", tmp_path / "targets"
    )
    *posed_arrays, unposed_array = read_detection_arrays(tmp_path / "targets")
    assert result.status == 1
    assert "no pose of wrist" in result.stdout
    assert not unposed_array.detections
    for index, (array, targets) in enumerate(
        zip(posed_arrays, parse_targets_by_frame(result.stdout)[:-1], strict=True)
    ):
        wrist_points = mount_rotation.apply([target["position_m"] for target in targets]) + mount_translation
        expected = Rotation.from_euler("z", 0.01 * index).apply(wrist_points) + np.array([0.008 * index, 0, 1])
        assert array.header.frame_id == "base"
        assert len(array.detections) == FRUIT_COUNT
        assert get_centers(array) == pytest.approx(expected, abs=2e-4)


def test_live_command_rejects_frame_whose_depth_was_dropped(run_command, tmp_path, view):
    result = run_command("live", save_bag(tmp_path / "input", view, dropped_depth=[2]), "--fruit", "litchi")
    assert [len(targets) for targets in parse_targets_by_frame(result.stdout)] == [6, 6, 0, 6]
    assert result.status == 1
    assert "different moments" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_message"),
    [
        (["unaligned"], 1, "aligned to color"),
        (["unaligned", "--color-topic", "/other"], 2, COLOR_TOPIC),
        (["corrupt.mcap"], 1, "cannot be read as a ROS bag"),
    ],
)
def test_live_command_reports_unusable_bag(run_command, tmp_path, view, arguments, expected_status, expected_message):
    save_bag(tmp_path / "unaligned", view, depth_frame_id="stereo")
    (tmp_path / "corrupt.mcap").write_bytes(b"noise" * 99)
    result = run_command("live", tmp_path / arguments[0], *arguments[1:], "--fruit", "litchi")
    assert result.status == expected_status
    assert result.stdout == ""
    assert expected_message in result.stderr


def test_color_of_decodes_raw_and_compressed_images(view):
    rgb = view.color
    assert np.array_equal(color_of(create_image_message(rgb, "rgb8", row_padding=4)), rgb)
    assert np.array_equal(color_of(create_image_message(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA), "bgra8")), rgb)
    assert np.array_equal(color_of(SimpleNamespace(format="png", data=cv2.imencode(".png", rgb[..., ::-1])[1])), rgb)


@pytest.mark.parametrize(("encoding", "expected_message"), [("nv24", "nv24"), ("rgba8", "does not match")])
def test_color_of_rejects_invalid_message(view, encoding, expected_message):
    with pytest.raises(DrupeError, match=expected_message):
        color_of(create_image_message(view.color, encoding))


def test_depth_of_decodes_raw_images(view):
    depth_mm, depth_m = view.depth_mm, view.depth_mm / np.float32(1000)
    assert np.array_equal(depth_of(create_image_message(depth_mm.astype(">u2"), "16UC1", row_padding=2)), depth_mm)
    assert np.array_equal(depth_of(create_image_message(depth_m, "32FC1")), depth_m)


def test_depth_of_decodes_compressed_depth():
    depth_mm = np.array([[0, *range(200, 2000, 7)]], np.uint16)
    assert np.array_equal(depth_of(create_compressed_depth_message("16UC1", depth_mm)), depth_mm)
    inverse_depth = np.where(depth_mm, 10100 / np.maximum(depth_mm / 1000, 0.2) - 1009, 0).round().astype(np.uint16)
    actual_m = depth_of(create_compressed_depth_message("32FC1", inverse_depth, 10100, -1009))
    assert actual_m == pytest.approx(depth_mm / 1000, abs=1e-3)


def test_intrinsics_of_uses_projection_matrix_for_rectified_images():
    assert intrinsics_of(create_camera_info_message(0)).distortion == (-0.15, 0.03)
    assert intrinsics_of(create_camera_info_message(0), is_rectified=True) == Intrinsics(300, 301, 161, 119, (320, 240))


def test_transform_buffer_connects_frames_through_common_ancestor():
    buffer = TransformBuffer()
    buffer.add_message(create_tf_message(0, "/world", "arm", (1, 0, 0)), is_static=True)
    buffer.add_message(create_tf_message(0, "world", "/camera", (0, 2, 0)), is_static=True)
    assert buffer.lookup_transform("arm", "camera", START_NS)[:3, 3].tolist() == [-1, 2, 0]
    with pytest.raises(DrupeError, match="does not connect camera to gripper"):
        buffer.lookup_transform("gripper", "camera", START_NS)


def test_transform_buffer_does_not_interpolate_across_long_gap():
    buffer = TransformBuffer()
    for seconds in (1, 2):
        buffer.add_message(create_tf_message(seconds * 10**9, "base", "wrist", (seconds, 0, 0)), is_static=False)
    assert buffer.lookup_transform("base", "wrist", 2 * 10**9)[0, 3] == 2
    with pytest.raises(DrupeError, match=r"no pose of wrist at 1\.500 s"):
        buffer.lookup_transform("base", "wrist", 1_500_000_000)


def create_odometry_records(topic, interval_ns, start_x_m, speed_m_per_s):
    records = []
    for offset_ns in range(-50_000_000, 2 * interval_ns, interval_ns):
        time_ns, x_m = START_NS + offset_ns, start_x_m + speed_m_per_s * offset_ns / 1e9
        records.append((time_ns + 200_000_000, topic, create_tf_message(time_ns, "odom", "optical", (x_m, 0, 0))))
    return records


@pytest.mark.parametrize(
    ("topic", "interval_ns", "speed_m_per_s"),
    [("/tf", 500_000_000, 0.4), ("/husky/tf", 400_000_000, 0.4), ("/tf", 1_000_000_000, 0)],
    ids=["2-hz", "namespaced", "1-hz-stationary"],
)
def test_bag_reader_finds_distant_poses_in_slow_or_namespaced_tf(tmp_path, view, topic, interval_ns, speed_m_per_s):
    records = create_odometry_records(topic, interval_ns, 350, speed_m_per_s)
    frames = open_source(save_bag(tmp_path / "input", view, extra_records=records), robot_frame="odom").frames
    expected_x_m = 350 + speed_m_per_s * np.arange(FRAME_COUNT) / 10
    assert [frame.transform[0, 3] for frame in frames] == pytest.approx(expected_x_m, abs=1e-6)


def test_bag_reader_separates_tf_of_several_robots(tmp_path, view):
    def read_first_frame(name, *topics):
        records = [
            record for x_m, topic in enumerate(topics) for record in create_odometry_records(topic, 500_000_000, x_m, 0)
        ]
        return next(open_source(save_bag(tmp_path / name, view, extra_records=records), robot_frame="odom").frames)

    assert read_first_frame("enclosing", "/other/tf", "/camera/tf").transform[0, 3] == 1
    assert "several topics (/a/tf, /b/tf)" in read_first_frame("ambiguous", "/a/tf", "/b/tf").reason


@pytest.mark.parametrize("storage", [StoragePlugin.SQLITE3, StoragePlugin.MCAP])
def test_bag_reader_reads_split_bag_without_metadata(tmp_path, view, storage):
    bag_path = save_bag(tmp_path / "input", view, storage)
    (bag_path / "metadata.yaml").unlink()
    (first_path,) = bag_path.iterdir()
    later_ns = START_NS + FRAME_COUNT * FRAME_INTERVAL_NS
    (second_path,) = save_bag(tmp_path / "later", view, storage, start_ns=later_ns).glob(f"*{first_path.suffix}")
    second_path.rename(bag_path / second_path.name)
    stamps_ns = [frame.stamp_ns for frame in open_source(bag_path).frames]
    assert stamps_ns == [START_NS + index * FRAME_INTERVAL_NS for index in range(2 * FRAME_COUNT)]


def test_live_command_reads_and_writes_bags_under_path_with_uri_characters(run_command, tmp_path, view):
    directory = tmp_path / "row #3 ?a=%41"
    directory.mkdir()
    bag_path = save_bag(tmp_path / "input", view).rename(directory / "input")
    assert run_command("live", bag_path, "--fruit", "litchi", "--bag-out", directory / "targets").status == 0
    assert list(tmp_path.iterdir()) == [directory]
    assert len(read_detection_arrays((directory / "targets").rename(tmp_path / "targets"))) == FRAME_COUNT


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_color_of_demosaics_bayer_images(pattern):
    value_by_channel = {"r": 200, "g": 90, "b": 30}
    mosaic = np.tile(np.array([value_by_channel[channel] for channel in pattern], np.uint8).reshape(2, 2), (4, 4))
    for message in (
        create_image_message(mosaic, f"bayer_{pattern}8"),
        create_image_message((mosaic.astype(int) * 16).astype(">u2"), f"bayer_{pattern}16"),
        SimpleNamespace(format=f"bayer_{pattern}8; png compressed ", data=cv2.imencode(".png", mosaic)[1]),
    ):
        assert np.array_equal(color_of(message), np.full((8, 8, 3), (200, 90, 30)))


def test_intrinsics_of_applies_binning_and_roi():
    message = create_camera_info_message(0)
    message.binning_x = message.binning_y = 2
    message.roi = create_message("sensor_msgs/RegionOfInterest", 21, 9, 200, 280, True)
    assert intrinsics_of(message, is_rectified=True) == Intrinsics(150, 150.5, 70, 55, (140, 100))
