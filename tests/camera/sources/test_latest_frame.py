import threading
import time
from types import SimpleNamespace

import pytest

from drupe import DrupeError
from drupe.camera.frame import InvalidFrame
from drupe.camera.sources import latest_frame
from drupe.camera.sources.latest_frame import read_latest_frames, replay_in_real_time


class FakeClock:
    """Replaces the `time` module. It advances only in `sleep`."""

    def __init__(self):
        self.seconds = 0.0

    def monotonic(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(latest_frame, "time", clock := FakeClock())
    return clock


def test_read_latest_frames_drops_frames_for_slow_consumer(clock):
    first_consumed, all_produced = threading.Event(), threading.Event()

    def generate_frames():
        yield "first"
        first_consumed.wait()
        yield from ("dropped", "dropped", "latest")
        all_produced.set()

    received_frames = read_latest_frames(generate_frames())
    assert next(received_frames).frame == "first"
    first_consumed.set()
    all_produced.wait()
    (received,) = received_frames
    assert received.frame == "latest"
    assert received.frame_index == 3


def test_read_latest_frames_drops_stale_frame_and_ends_after_timeout(clock, monkeypatch):
    monkeypatch.setattr(latest_frame, "FRAME_TIMEOUT_SECONDS", 0.05)
    events = SimpleNamespace(consumed=threading.Event(), blocked=threading.Event(), released=threading.Event())

    def generate_frames():
        yield "first"
        events.consumed.wait()
        yield "stale"
        events.blocked.set()
        events.released.wait()

    received_frames = read_latest_frames(generate_frames())
    next(received_frames)
    events.consumed.set()
    events.blocked.wait()
    clock.sleep(0.7)
    assert list(received_frames) == []
    events.released.set()


def test_read_latest_frames_reraises_source_error(clock):
    def generate_frames():
        yield "first"
        raise DrupeError("disconnected")

    received_frames = read_latest_frames(generate_frames())
    assert next(received_frames).frame == "first"
    with pytest.raises(DrupeError, match="disconnected"):
        next(received_frames)


def test_read_latest_frames_closes_source_when_closed(clock):
    source_closed = threading.Event()

    def generate_frames():
        try:
            while True:
                yield "frame"
                time.sleep(0.001)
        finally:
            source_closed.set()

    received_frames = read_latest_frames(generate_frames())
    next(received_frames)
    received_frames.close()
    assert source_closed.is_set()


def test_replay_in_real_time_follows_timestamps_and_limits_gaps(clock):
    frames = [InvalidFrame(seconds, "") for seconds in (100, 100.25, None, 160, 159, 159.5)]
    assert [clock.seconds for _ in replay_in_real_time(frames)] == [0, 0.25, 0.25, 1.25, 1.25, 1.75]
