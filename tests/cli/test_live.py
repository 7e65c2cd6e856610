"""The `live` command. The frame sources have their tests in `tests/camera`."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from picking.scenes import LITCHI_COUNT, SMALL_CAMERA, create_litchi_scene, save_litchi_recording
from support import compute_center_errors_mm, save_text

from drupe.media.video import VideoReader, write_video

STUB_RUNTIME_SCRIPT = Path(__file__).parents[1] / "stub_runtime.py"

pytestmark = pytest.mark.usefixtures("stub_runtime")


def parse_json_lines(outcome):
    return [json.loads(line) for line in outcome.stdout.splitlines()]


@pytest.fixture
def video_path(tmp_path):
    color = create_litchi_scene()[1].color
    write_video(tmp_path / "video.mp4", ((index / 30, color) for index in range(3)), crf=15)
    return tmp_path / "video.mp4"


def test_live_prints_and_writes_a_line_for_each_frame(run_command, tmp_path):
    recording = save_litchi_recording(tmp_path / "recording", ["1", "2", "3"])
    outcome = run_command("live", recording, "--fruit", "litchi", "--out", tmp_path / "out")
    lines = parse_json_lines(outcome)
    assert outcome.status == 0
    assert [line["frame"] for line in lines] == [0, 1, 2]
    assert [len(line["targets"]) for line in lines] == [LITCHI_COUNT] * 3
    assert "The recording has ended" in outcome.stderr
    assert (tmp_path / "out/targets.jsonl").read_text() == outcome.stdout
    assert len(list(VideoReader(tmp_path / "out/targets.mp4").read_frames())) == 3


def test_live_continues_after_a_rejected_frame_and_exits_with_1(run_command, tmp_path):
    recording = save_litchi_recording(tmp_path / "recording", ["1", "2"])
    (recording / "color/1.png").write_bytes(b"")
    outcome = run_command("live", recording, "--fruit", "litchi", "--out", tmp_path / "out")
    rejected, valid = parse_json_lines(outcome)
    assert outcome.status == 1
    assert "1.png" in rejected["refused"]
    assert rejected["targets"] == []
    assert valid["refused"] is None
    assert len(valid["targets"]) == LITCHI_COUNT


def test_live_finalizes_its_files_on_sigint(tmp_path):
    recording = save_litchi_recording(tmp_path / "recording", [f"17000000{second:02}.500" for second in range(30)])
    options = "--fruit", "litchi", "--real-time", "--out", tmp_path / "out"
    command = [sys.executable, STUB_RUNTIME_SCRIPT, "live", recording, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        first_line = process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
        assert "Stopped" in process.stderr.read()
    assert (tmp_path / "out/targets.jsonl").read_text().startswith(first_line)


def test_live_applies_commands_from_standard_input(tmp_path):
    recording = save_litchi_recording(tmp_path / "recording", [f"17000000{second:02}.500" for second in range(30)])
    command = [sys.executable, STUB_RUNTIME_SCRIPT, "live", recording, "--fruit", "litchi", "--real-time"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        first_id, *_, last_id = (target["id"] for target in json.loads(process.stdout.readline())["targets"])
        commands = [{"command": "mark_picked", "id": first_id}, {"command": "lock", "id": last_id}]
        print(*map(json.dumps, commands), sep="\n", file=process.stdin, flush=True)
        line = next(line for line in map(json.loads, process.stdout) if line["locked_id"])
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0  # with standard input still open
    assert line["commands"][-1] == commands[-1] | {"error": None}
    assert line["targets"][0]["id"] == line["locked_id"] == last_id
    assert [(fruit["id"], fruit["reason"]) for fruit in line["skipped"]] == [(first_id, "picked")]


@pytest.mark.parametrize("error_number", [errno.EPIPE, errno.EINVAL])
def test_live_keeps_its_files_when_the_pipe_closes(run_command, tmp_path, monkeypatch, error_number):
    def raise_closed_pipe(*arguments, **options):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr("drupe.cli.live.print", raise_closed_pipe, raising=False)
    monkeypatch.setattr("drupe.cli.live._discard_standard_output", lambda: None)
    recording = save_litchi_recording(tmp_path / "recording", ["1", "2"])
    assert run_command("live", recording, "--fruit", "litchi", "--out", tmp_path / "out").status == 0
    assert len(json.loads((tmp_path / "out/targets.jsonl").read_text())["targets"]) == LITCHI_COUNT


def test_live_without_depth_tracks_fruit_but_gives_no_targets(run_command, video_path):
    outcome = run_command("live", video_path, "--fruit", "litchi")
    lines = parse_json_lines(outcome)
    assert outcome.stderr.count("no depth") == 1
    assert not any(line["targets"] for line in lines)
    assert [sorted(fruit["id"] for fruit in line["skipped"]) for line in lines] == [[*range(1, LITCHI_COUNT + 1)]] * 3


def test_live_with_an_assumed_diameter_needs_intrinsics(run_command, video_path, tmp_path):
    scene, view = create_litchi_scene()
    arguments = "live", video_path, "--fruit", "litchi", "--assumed-diameter-mm", 35
    assert run_command(*arguments).status == 2
    intrinsics_path = save_text(tmp_path / "intrinsics.json", json.dumps(SMALL_CAMERA.to_dict()))
    (line,) = parse_json_lines(run_command(*arguments, "--intrinsics", intrinsics_path, "--frames", 1))
    assert len(line["targets"]) == LITCHI_COUNT
    assert line["depth_unit_m"] is None
    expected_m = view.center_m * 0.0175 / scene.radii_m.max(1, keepdims=True)
    errors_mm = compute_center_errors_mm([target["position_m"] for target in line["targets"]], expected_m)
    assert errors_mm.max() < 14  # 5 % of the distance


def test_live_rejects_bag_options_for_other_sources(run_command, video_path):
    outcome = run_command("live", video_path, "--fruit", "litchi", "--robot-frame", "base_link")
    assert outcome.status == 2
    assert "are for ROS bags" in outcome.stderr


def test_live_rejects_an_unknown_source(run_command, tmp_path):
    assert run_command("live", tmp_path / "missing", "--fruit", "litchi").status == 2
