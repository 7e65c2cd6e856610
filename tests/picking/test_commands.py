import io
import json
import time

import pytest
from picking.scenes import LITCHI_COUNT, create_frame, create_litchi_scene

import drupe
from drupe.picking.commands import CommandReader, apply_command


@pytest.fixture
def follower(stub_detector):
    follower = drupe.Follower(drupe.Locator(stub_detector, cut_points=False))
    follower(create_frame(create_litchi_scene()[1]))
    return follower


def send_command(follower, name, fruit_id=None):
    return apply_command(follower, json.dumps({"command": name, "id": fruit_id}).encode())["error"]


def test_commands_mark_lock_and_restore_a_target(follower):
    frame = create_frame(create_litchi_scene()[1])
    fruit_id = follower(frame).targets[-1].id
    assert send_command(follower, "lock", fruit_id) is None
    assert follower(frame).targets[0].id == fruit_id
    assert send_command(follower, "unlock") is None
    assert follower(frame).targets[-1].id == fruit_id

    send_command(follower, "lock", fruit_id)
    assert send_command(follower, "mark_failed", fruit_id) is None
    assert follower.locked_id is None
    assert [(fruit.id, fruit.reason) for fruit in follower(frame).skipped] == [(fruit_id, "failed")]
    assert "marked as failed" in send_command(follower, "lock", fruit_id)
    assert send_command(follower, "clear_mark", fruit_id) is None
    assert len(follower(frame)) == LITCHI_COUNT


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (b"picked 1", "JSON object"),
        (b"\xff", "JSON object"),
        (b"[" * 4000, "JSON object"),
        (b" " * 5000, "at most"),
        (b'{"command": "pick", "id": 1}', "one of"),
        (b'{"command": "lock", "id": true}', "integer id"),
        (b'{"command": "lock", "id": 0}', "not that of"),
        (b'{"command": "mark_picked", "id": 99999999999999999999999}', "not that of"),
    ],
    ids=range(8),
)
def test_invalid_command_is_acknowledged_with_an_error(follower, line, expected):
    assert expected in apply_command(follower, line)["error"]


def test_reader_skips_blank_lines_and_the_rest_of_a_long_one():
    reader, lines = CommandReader(io.BytesIO(b"a\n\n" + b"x" * 10_000 + b"\nb")), []
    deadline = time.monotonic() + 10
    while b"b" not in lines and time.monotonic() < deadline:
        time.sleep(0.001)
        lines += reader.take_lines()
    assert [line[:1] for line in lines] == [b"a", b"x", b"b"]
