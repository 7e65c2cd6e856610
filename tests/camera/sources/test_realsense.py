import threading
import time
from contextlib import closing
from itertools import count, islice

import numpy as np
import pytest

from drupe.picking.source_factory import open_source
from drupe.synthetic.rgbd_scene import SyntheticCamera

SERIAL_NUMBER = "42"
COLOR_CAMERA = SyntheticCamera()
DEPTH_CAMERA = SyntheticCamera((424, 320), 330)
DEPTH_UNIT_M = 0.0001
BASELINE_M = 0.015
FRAME_INTERVAL_MS = 100 / 3
SOFTWARE_DEVICES_ONLY = {"device-mask": 0x100}


def add_sensor(rs, device, stream_type, pixel_format, camera, image, frame_rates):
    """Return a new sensor of the software device, its stream profile for the last frame rate and its image."""
    intrinsics, stream = rs.intrinsics(), rs.video_stream()
    (intrinsics.fx, _, intrinsics.ppx), (_, intrinsics.fy, intrinsics.ppy), _ = camera.matrix
    stream.width, stream.height = intrinsics.width, intrinsics.height = camera.size_wh
    stream.type, stream.fmt, stream.uid = stream_type, pixel_format, int(stream_type)
    stream.intrinsics, stream.bpp = intrinsics, image[0, 0].nbytes
    sensor = device.add_sensor(stream_type.name)
    for frame_rate in frame_rates:
        stream.fps = frame_rate
        profile = sensor.add_video_stream(stream, is_default=frame_rate == frame_rates[0])
    return sensor, profile, image


def create_device(rs, color, depth, color_frame_rates=(30,), depth_frame_rates=(30,)):
    """Return a software device, whose depth camera differs from its color camera in intrinsics and position."""
    device = rs.software_device()
    depth_stream = add_sensor(rs, device, rs.stream.depth, rs.format.z16, DEPTH_CAMERA, depth, depth_frame_rates)
    color_stream = add_sensor(rs, device, rs.stream.color, rs.format.rgb8, COLOR_CAMERA, color, color_frame_rates)
    (depth_sensor, depth_profile, _), (_, color_profile, _) = depth_stream, color_stream
    depth_sensor.add_read_only_option(rs.option.depth_units, DEPTH_UNIT_M)
    extrinsics = rs.extrinsics()
    extrinsics.rotation, extrinsics.translation = np.eye(3).ravel().tolist(), [BASELINE_M, 0, 0]
    depth_profile.register_extrinsics_to(color_profile, extrinsics)
    device.register_info(rs.camera_info.serial_number, SERIAL_NUMBER)
    return device, depth_stream, color_stream


def create_images():
    """Return noise as color, depth with a square at 0.6 m, and the square's center in the color image."""
    color = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    depth = np.zeros((320, 424), np.uint16)
    depth[100:140, 250:290] = 6000
    center_m = 0.6 * np.linalg.solve(DEPTH_CAMERA.matrix, (269.5, 119.5, 1)) + (BASELINE_M, 0, 0)
    return color, depth, (COLOR_CAMERA.matrix @ center_m / 0.6)[:2]


def publish_frame(rs, sensor, profile, image, frame_number, timestamp_ms):
    frame = rs.software_video_frame()
    frame.pixels, frame.bpp, frame.stride = image, image[0, 0].nbytes, image[0].nbytes
    frame.timestamp, frame.frame_number = timestamp_ms, frame_number
    frame.domain, frame.profile = rs.timestamp_domain.hardware_clock, profile.as_video_stream_profile()
    frame.depth_units = DEPTH_UNIT_M
    if sensor.get_active_streams():
        sensor.on_video_frame(frame)


def publish_frames(rs, streams, stop_event):
    for frame_number in count():
        if stop_event.wait(FRAME_INTERVAL_MS / 1000):
            return
        for stream in streams:
            publish_frame(rs, *stream, frame_number, 5000 + frame_number * FRAME_INTERVAL_MS)


def test_read_realsense_frames_aligns_depth_and_ends_on_disconnection(monkeypatch, rs):
    from drupe.camera.sources import realsense

    monkeypatch.setattr(realsense, "FRAME_TIMEOUT_SECONDS", 0.5)
    color, depth, expected_center_xy = create_images()
    device, depth_stream, color_stream = create_device(rs, color, depth, (6, 15), (30, 15))
    context = rs.context(SOFTWARE_DEVICES_ONLY)
    device.create_matcher(rs.matchers.default)
    device_references = []  # the context drops a software device that has no other reference
    context.set_devices_changed_callback(lambda event: device_references.append(event.get_new_devices()))
    device.add_to(context)

    stop_event = threading.Event()
    threading.Thread(target=publish_frames, args=(rs, [depth_stream, color_stream], stop_event), daemon=True).start()
    frames = realsense.read_realsense_frames(SERIAL_NUMBER, context=context)
    try:
        first, _, third = islice(frames, 3)
        assert [sensor.get_active_streams()[0].fps() for sensor, _, _ in (depth_stream, color_stream)] == [15, 15]
    finally:
        stop_event.set()
    assert len(list(frames)) < 5

    np.testing.assert_array_equal(third.color, color)
    assert np.unique(third.depth).tolist() == [0, 6000]
    assert np.argwhere(third.depth).mean(0)[::-1] == pytest.approx(expected_center_xy, abs=1)
    assert third.intrinsics.fx == pytest.approx(COLOR_CAMERA.matrix[0, 0])
    assert third.intrinsics.size_wh == COLOR_CAMERA.size_wh
    assert third.intrinsics.depth_unit_m == pytest.approx(DEPTH_UNIT_M)
    assert 5 <= first.seconds < third.seconds


def save_recording(rs, path, color, depth_images, depth_delay_ms):
    """Record at 6 fps with the SDK's own recorder, as the RealSense Viewer does."""
    device, depth_stream, color_stream = create_device(rs, color, depth_images[0], (6,), (6,))
    recorder = rs.recorder(str(path), device)
    sensors = recorder.query_sensors()
    for sensor in sensors:
        sensor.open(sensor.get_stream_profiles())
        sensor.start(lambda frame: None)
    for index, depth in enumerate(depth_images):
        timestamp_ms = 5000 + index * 1000 / 6
        publish_frame(rs, *color_stream, index, timestamp_ms)
        publish_frame(rs, *depth_stream[:2], depth, index, timestamp_ms + depth_delay_ms)
    for sensor in sensors:
        sensor.stop()
        sensor.close()


@pytest.mark.parametrize(
    ("depth_delay_ms", "shift_per_frame", "expected_skew_seconds"),
    [(5, 300, 0.005), (70, 0, 0), (70, 300, 0.07)],
    ids=["synchronized", "skewed-static", "skewed-moving"],
)
def test_open_source_plays_every_frame_of_recording(
    rs, tmp_path, depth_delay_ms, shift_per_frame, expected_skew_seconds
):
    color, depth, expected_center_xy = create_images()
    depth_images = [np.where(depth, depth + index * shift_per_frame, 0) for index in range(3)]
    save_recording(rs, tmp_path / "recording.db3", color, depth_images, depth_delay_ms)
    frames = list(open_source(tmp_path / "recording.db3").frames)
    assert [frame.depth.max() for frame in frames] == [image.max() for image in depth_images]
    assert [frame.depth_seconds - frame.seconds for frame in frames] == pytest.approx(
        [expected_skew_seconds] * 3, abs=1e-4
    )
    np.testing.assert_array_equal(frames[0].color, color)
    assert np.argwhere(frames[0].depth).mean(0)[::-1] == pytest.approx(expected_center_xy, abs=1)
    assert frames[0].intrinsics.depth_unit_m == pytest.approx(DEPTH_UNIT_M)


def test_read_recorded_frames_loses_no_frame_for_slow_consumer_and_can_be_closed(rs, tmp_path, monkeypatch):
    from drupe.camera.sources import realsense_recording

    monkeypatch.setattr(realsense_recording, "_MAX_PENDING_FRAMES", 2)
    color, depth, _ = create_images()
    save_recording(rs, tmp_path / "recording.db3", color, [depth] * 8, 5)
    for frame_limit in (None, 0):
        with closing(realsense_recording.read_recorded_frames(tmp_path / "recording.db3")) as frames:
            next(frames)
            time.sleep(0.3)
            assert len(list(islice(frames, frame_limit))) == (7 if frame_limit is None else 0)
