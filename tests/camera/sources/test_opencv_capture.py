import json
import socket
import threading
import time
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from drupe import Intrinsics
from drupe.camera.sources.opencv_capture import read_video_frames, read_webcam_frames
from drupe.media.encoding import encode_jpeg
from drupe.media.video import write_video
from drupe.synthetic.canopy import draw_canopy

FRUIT_COUNT = 6
IMAGE = draw_canopy("litchi", FRUIT_COUNT, (320, 240), 28, 0)[0]


@pytest.fixture
def webcam(monkeypatch):
    """Replace `cv2.VideoCapture` with a fake that returns `frame_count` frames, and records its calls."""
    state = SimpleNamespace(frame_count=0, properties={}, released_devices=[])

    class FakeVideoCapture:
        def __init__(self, device):
            self.device = device

        def set(self, name, value):
            state.properties[name] = value

        def read(self):
            state.frame_count -= 1
            return (True, cv2.cvtColor(IMAGE, cv2.COLOR_RGB2BGR)) if state.frame_count >= 0 else (False, None)

        def release(self):
            state.released_devices.append(self.device)

    monkeypatch.setattr(cv2, "VideoCapture", FakeVideoCapture)
    return state


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_read_webcam_frames_requests_calibrated_resolution_and_yields_rgb(webcam):
    webcam.frame_count = 1
    (frame,) = read_webcam_frames(0, Intrinsics(305, 305, 160, 120, (320, 240)))
    assert webcam.properties == {cv2.CAP_PROP_FRAME_WIDTH: 320, cv2.CAP_PROP_FRAME_HEIGHT: 240}
    np.testing.assert_array_equal(frame.color, IMAGE)


def test_live_command_ends_cleanly_when_webcam_disconnects(run_command, stub_runtime, webcam):
    webcam.frame_count = 3
    result = run_command("live", 1, "--fruit", "litchi")
    assert result.status == 0
    assert "The camera has gone" in result.stderr
    assert {len(line["skipped"]) for line in parse_json_lines(result.stdout)} == {FRUIT_COUNT}
    assert webcam.released_devices == [1]


def test_live_command_fails_without_webcam(run_command, stub_runtime, webcam):
    result = run_command("live", 1, "--fruit", "litchi")
    assert result.status == 1
    assert "webcam 1 gives no frames" in result.stderr
    assert result.stdout == ""
    assert webcam.released_devices == [1]


def test_live_command_ends_cleanly_when_stream_closes(run_command, stub_runtime):
    jpeg = encode_jpeg(IMAGE)
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)

    def serve_mjpeg():
        with server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
            for _ in range(30):
                connection.sendall(part)
                time.sleep(0.01)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve_mjpeg, daemon=True).start()
        result = run_command("live", f"http://127.0.0.1:{server.getsockname()[1]}/video", "--fruit", "litchi")
    assert result.status == 0
    assert "The camera has gone" in result.stderr
    last_line = parse_json_lines(result.stdout)[-1]
    assert len(last_line["skipped"]) == FRUIT_COUNT
    assert last_line["seconds"] == pytest.approx(time.time(), abs=60)


def test_read_video_frames_yields_each_frame_with_its_timestamp(tmp_path):
    write_video(tmp_path / "clip.mp4", ((index / 30, IMAGE) for index in range(3)))
    frames = list(read_video_frames(tmp_path / "clip.mp4", None))
    assert [frame.seconds for frame in frames] == pytest.approx([0, 1 / 30, 2 / 30], abs=1e-3)
    assert {frame.size_wh for frame in frames} == {(320, 240)}
