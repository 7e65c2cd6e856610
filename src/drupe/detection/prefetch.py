"""Speculative execution of a scale search's last pass, for the frames of a camera.

A small pass uses a second thread poorly, so two passes side by side take less time than one after the other. The search
chooses each pass from the results of the earlier ones, but consecutive frames nearly always need the same passes.
"""

from collections.abc import Callable
from typing import NamedTuple

from drupe.boxes.detections import Detections
from drupe.detection.scale_search import RunPass
from drupe.io.background import run_in_background

_MAX_AREA_RATIO = 1.7  # of the last pass to all others; a larger one is faster with every thread


class _Pass(NamedTuple):
    scale: float
    mirrored: bool


class PassPrefetcher:
    """Starts the last pass early if the two previous searches ran the same passes. It never changes a result."""

    def __init__(self) -> None:
        self._size_wh = 0, 0
        self._previous_schedules: tuple[list[_Pass], list[_Pass]] = [], []

    def run_search(
        self, search: Callable[[RunPass], Detections], run_pass: RunPass, size_wh: tuple[int, int]
    ) -> Detections:
        """Return `search(run_pass)`, for an image of `size_wh`. `run_pass` must be thread-safe."""
        if size_wh != self._size_wh:
            self._size_wh, self._previous_schedules = size_wh, ([], [])
        predicted_pass = self._predict_last_pass()
        future = run_in_background(run_pass, *predicted_pass) if predicted_pass else None
        schedule = []

        def get_pass_result(scale: float, mirrored: bool) -> Detections:
            schedule.append(_Pass(scale, mirrored))
            return future.result() if future and schedule[-1] == predicted_pass else run_pass(scale, mirrored)

        detections = search(get_pass_result)
        self._previous_schedules = self._previous_schedules[1], schedule
        return detections

    def _predict_last_pass(self) -> _Pass | None:
        older_schedule, schedule = self._previous_schedules
        if not schedule or schedule != older_schedule:
            return None
        *earlier_passes, last_pass = schedule
        is_balanced = last_pass.scale**2 <= _MAX_AREA_RATIO * sum(scale**2 for scale, _ in earlier_passes)
        return last_pass if is_balanced else None
