"""Read a live source on a background thread, dropping the frames that the consumer is too slow for."""

import threading
import time
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

from drupe.camera.frame import Frame, InvalidFrame

FRAME_TIMEOUT_SECONDS = 3.0  # a source with no new frame for this long is treated as disconnected

_MAX_FRAME_AGE_SECONDS = 0.5  # an older frame is dropped even if it is the latest
_MAX_REPLAY_GAP_SECONDS = 1.0


class ReceivedFrame(NamedTuple):
    """A frame with its position in the source and its time of arrival.

    Attributes:
        frame_index: Zero-based index in the source, counting dropped frames.
        frame: The frame, or the reason why it is unusable.
        receive_time: `time.monotonic()` when the source produced the frame.
    """

    frame_index: int
    frame: Frame | InvalidFrame
    receive_time: float


def enumerate_frames(frames: Iterable[Frame | InvalidFrame]) -> Generator[ReceivedFrame, None, None]:
    """Yield every frame with its index and time of arrival."""
    return (ReceivedFrame(index, frame, time.monotonic()) for index, frame in enumerate(frames))


def replay_in_real_time(frames: Iterable[Frame | InvalidFrame]) -> Iterator[Frame | InvalidFrame]:
    """Yield recorded frames at the rate of their timestamps. Gaps are shortened to at most one second."""
    due_time, previous_seconds = time.monotonic(), None
    for frame in frames:
        if frame.seconds is not None:
            if previous_seconds is None:
                due_time = time.monotonic()
            else:
                due_time += min(max(frame.seconds - previous_seconds, 0), _MAX_REPLAY_GAP_SECONDS)
            previous_seconds = frame.seconds
        time.sleep(max(due_time - time.monotonic(), 0))
        yield frame


def read_latest_frames(frames: Iterable[Frame | InvalidFrame]) -> Generator[ReceivedFrame, None, None]:
    """Iterate over `frames` on a background thread, and yield the most recent one on each request.

    Iteration ends when `frames` does, or after `FRAME_TIMEOUT_SECONDS` without a frame. An exception raised by
    `frames` is re-raised in the consumer's thread.
    """
    condition, stop_event = threading.Condition(), threading.Event()
    latest: ReceivedFrame | None = None
    source_error: Exception | None = None
    is_finished = False

    def read_source() -> None:
        nonlocal latest, source_error, is_finished
        try:
            for received in enumerate_frames(frames):
                with condition:
                    latest = received
                    condition.notify()
                if stop_event.is_set():
                    break
        except Exception as error:
            source_error = error
        if isinstance(frames, Generator):
            frames.close()
        with condition:
            is_finished = True
            condition.notify()

    def wait_for_frame(timeout_seconds: float | None) -> ReceivedFrame | None:
        nonlocal latest
        with condition:
            condition.wait_for(lambda: latest or is_finished, timeout_seconds)
            received, latest = latest, None
        return received

    reader_thread = threading.Thread(target=read_source, daemon=True)
    reader_thread.start()
    try:
        received = wait_for_frame(None)  # each source applies its own timeout while it opens
        while received is not None:
            if time.monotonic() - received.receive_time < _MAX_FRAME_AGE_SECONDS:
                yield received
            received = wait_for_frame(FRAME_TIMEOUT_SECONDS)
        if source_error:
            raise source_error
    finally:
        stop_event.set()
        reader_thread.join(FRAME_TIMEOUT_SECONDS)
