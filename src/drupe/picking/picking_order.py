"""The cost by which targets are ranked, and the hysteresis that keeps their order stable across frames."""

from dataclasses import dataclass

import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.picking.measurement.free_space import FreeSpace

_GRIPPER_CLEARANCE_MM = 20.0  # the gap that a gripper's finger needs
_CROWDING_PENALTY = 0.2  # the relative increase of the cost at zero or unknown clearance
_APPROACH_PENALTIES = {"clear": 0.0, "unknown": 0.25, "blocked": 0.5}

_SMOOTHING_GAIN = 0.1
_OVERTAKE_RATIO = (
    0.8  # a target moves ahead of another only when its smoothed cost is below this fraction of that one's
)
_INITIAL_DETECTION_RATE = 0.5
_MAX_MISSED_FRAMES = 90


def compute_picking_cost(
    distance_m: FloatArray, occlusion_ratio: FloatArray, confidence: FloatArray, free_space: FreeSpace
) -> FloatArray:
    """Return the distance (N,), raised for occlusion, low confidence, crowding and an approach that is not clear."""
    crowding = 1 - np.minimum(np.fmax(free_space.clearance_mm, 0) / _GRIPPER_CLEARANCE_MM, 1)  # NaN counts as 0
    approach_penalty = np.array([_APPROACH_PENALTIES[status] for status in free_space.approach_status])
    cost = distance_m * (1 + occlusion_ratio) * (1.5 - 0.5 * confidence)
    return np.asarray(cost * (1 + _CROWDING_PENALTY * crowding) * (1 + approach_penalty))


@dataclass(slots=True)
class _RankState:
    cost: float
    detection_rate: float = _INITIAL_DETECTION_RATE
    missed_frame_count: int = 0

    @property
    def adjusted_cost(self) -> float:
        return self.cost * (2 - self.detection_rate)  # a fruit that is detected only intermittently ranks later


class StableOrder:
    """A picking order that changes only when a target's smoothed cost is clearly below that of one ahead of it."""

    def __init__(self) -> None:
        self._states: dict[int, _RankState] = {}  # in picking order

    def update(self, cost_by_id: dict[int, float]) -> list[int]:
        """Take one frame's costs, and return their IDs in picking order."""
        for fruit_id in sorted(cost_by_id, key=cost_by_id.__getitem__):
            self._states.setdefault(fruit_id, _RankState(cost_by_id[fruit_id]))
        ranking: list[tuple[int, float]] = []
        max_cost = 0.0
        for fruit_id, state in self._states.items():
            is_target = fruit_id in cost_by_id
            state.cost += _SMOOTHING_GAIN * (cost_by_id.get(fruit_id, state.cost) - state.cost)
            state.detection_rate += _SMOOTHING_GAIN * (is_target - state.detection_rate)
            state.missed_frame_count = 0 if is_target else state.missed_frame_count + 1
            if state.missed_frame_count <= _MAX_MISSED_FRAMES:
                cost = state.adjusted_cost
                overtakes = max_cost > cost / _OVERTAKE_RATIO
                ranking.insert(_find_overtaken_index(ranking, cost) if overtakes else len(ranking), (fruit_id, cost))
                max_cost = max(max_cost, cost)
        self._states = {fruit_id: self._states[fruit_id] for fruit_id, _ in ranking}
        return [fruit_id for fruit_id in self._states if fruit_id in cost_by_id]


def _find_overtaken_index(ranking: list[tuple[int, float]], cost: float) -> int:
    """Return the index of the first entry that is clearly more costly than `cost`. There must be one."""
    return next(index for index, (_, other_cost) in enumerate(ranking) if other_cost > cost / _OVERTAKE_RATIO)
