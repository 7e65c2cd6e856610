"""Merging the tracks of one fruit from several passes along a row, by aligning the point patterns of two views.

Extrapolating a track over many frame lengths would accumulate the error of the camera motion. A view's pattern of
fruit does not drift, so the camera position is only used to find the earlier views that are worth comparing.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import FloatArray, IndexArray
from drupe.boxes.neighbors import find_nearest_neighbors, find_pairs_within
from drupe.tracking.kalman_tracker import TrackArray

# In frame lengths.
_VIEW_SPACING = 0.1
_SEARCH_RADIUS = 0.4  # around the estimated camera position
_MAX_SHIFT = 0.15  # between two views that are aligned

_MIN_VIEW_GAP = 6  # views that are fewer indices apart belong to the same pass
_MAX_CANDIDATE_VIEWS = 8
_MAX_VOTING_VIEWS = 2  # a fruit at the edge of a view is often in only one of the two nearest earlier views
_MAX_VOTING_POINTS = 80  # nearest to the frame center, which bounds the quadratic cost of finding the shift
_MATCH_RADIUS = 0.5  # of the box size
_MAX_SIZE_RATIO = 1.6
_ALIGNMENT_ITERATIONS = 4
_RIDGE_WEIGHTS = (1e-6, 0.01, 0.1)  # of shift, parallax, and roll with zoom
_MIN_INVERSE_DEPTH = 0.3
_MIN_MATCH_COUNT = 3
_MIN_MATCH_FRACTION = 0.5  # of the view with fewer fruit
_SUMMED_FIELDS = ("hit_count", "gap_count", "confidence_sum", "parallax_numerator", "parallax_denominator")


@dataclass(frozen=True)
class _View:
    """The visible tracks of a keyframe. Lengths are in frame lengths, and points are complex numbers x + iy."""

    camera_position: complex
    ids: IndexArray
    points: NDArray[np.complex128]  # from the frame center
    inverse_depth: FloatArray
    sizes: FloatArray
    index: int = 0  # among the stored views


class Reidentifier:
    """Stores the views of a video, and compares each with the earlier views from about the same position.

    Time and memory are linear in the length of the camera's path.

    Args:
        size_wh: Frame width and height in pixels.
    """

    def __init__(self, size_wh: tuple[int, int]) -> None:
        self._center = complex(*size_wh) / 2
        self._frame_length_px = max(size_wh)
        self._views_by_cell: defaultdict[tuple[int, int], list[_View]] = defaultdict(list)
        self._view_indices_by_id: defaultdict[int, set[int]] = defaultdict(set)
        self._view_count = 0
        self._last_position = complex("inf")  # of the last stored view
        self._pending_view: _View | None = None  # of the latest keyframe, unless it is stored
        self._drift = 0j  # of the tracker's camera position, according to the last alignment
        self._votes: Counter[tuple[int, int]] = Counter()

    def add_keyframe(self, visible_tracks: TrackArray, camera_position_xy: FloatArray) -> None:
        """Store a view at every `_VIEW_SPACING`, and where the camera reverses."""
        position = complex(*camera_position_xy) / self._frame_length_px
        pending = self._pending_view
        if pending and abs(position - self._last_position) < abs(pending.camera_position - self._last_position):
            self._store_pending_view()
        self._pending_view = view = _View(
            position,
            visible_tracks["id"].copy(),
            (visible_tracks["state"][:, :2] @ (1, 1j) - self._center) / self._frame_length_px,
            visible_tracks["state"][:, 2].copy(),
            np.sqrt(visible_tracks["size_wh"].prod(1)) / self._frame_length_px,
        )
        if abs(position - self._last_position) >= _VIEW_SPACING:
            self._store_view(view)

    def merge_tracks(self, tracks: TrackArray) -> tuple[TrackArray, dict[int, int]]:
        """Return `tracks` with one track for each fruit, and the id of that track by each id that was merged into it.

        Pairs are merged in order of their votes. Two tracks that were visible at the same time are never merged.
        """
        self._store_pending_view()
        index_by_id = {track_id: index for index, track_id in enumerate(tracks["id"].tolist())}
        tracks, view_indices_by_id = tracks.copy(), dict(self._view_indices_by_id)
        parent_by_id: dict[int, int] = {}

        def find_root(track_id: int) -> int:
            while track_id in parent_by_id:
                track_id = parent_by_id[track_id]
            return track_id

        for id_pair, _ in self._votes.most_common():
            kept_id, merged_id = sorted(map(find_root, id_pair))
            are_present = kept_id in index_by_id and merged_id in index_by_id
            if are_present and view_indices_by_id[kept_id].isdisjoint(view_indices_by_id[merged_id]):
                parent_by_id[merged_id] = kept_id
                view_indices_by_id[kept_id] = view_indices_by_id[kept_id] | view_indices_by_id[merged_id]
                for field in _SUMMED_FIELDS:
                    tracks[field][index_by_id[kept_id]] += tracks[field][index_by_id[merged_id]]
        is_kept = ~np.isin(tracks["id"], list(parent_by_id))
        return tracks[is_kept], {track_id: find_root(track_id) for track_id in parent_by_id}

    def _store_pending_view(self) -> None:
        """Store the pending view if it has a track that no stored view has."""
        view = self._pending_view
        if view and any(track_id not in self._view_indices_by_id for track_id in view.ids.tolist()):
            self._store_view(view)

    def _store_view(self, view: _View) -> None:
        self._last_position, self._pending_view = view.camera_position, None
        view = replace(view, camera_position=view.camera_position - self._drift, index=self._view_count)
        self._match_earlier_views(view)
        self._views_by_cell[_get_cell(view.camera_position)].append(view)
        self._view_count += 1
        for track_id in view.ids.tolist():
            self._view_indices_by_id[track_id].add(view.index)

    def _match_earlier_views(self, view: _View) -> None:
        """Vote for the id pairs of the best alignments, and update the drift from the best."""
        column, row = _get_cell(view.camera_position)
        candidates = [
            earlier
            for cell in product(range(column - 1, column + 2), range(row - 1, row + 2))
            for earlier in self._views_by_cell.get(cell, [])[: 2 * _MAX_CANDIDATE_VIEWS]
            if view.index - earlier.index >= _MIN_VIEW_GAP
            and abs(earlier.camera_position - view.camera_position) < _SEARCH_RADIUS
        ]
        candidates.sort(key=lambda earlier: abs(earlier.camera_position - view.camera_position))
        alignments = [(earlier, *_align_views(earlier, view)) for earlier in candidates[:_MAX_CANDIDATE_VIEWS]]
        alignments.sort(key=lambda alignment: -len(alignment[1]))
        for rank, (earlier, earlier_indices, indices) in enumerate(alignments[:_MAX_VOTING_VIEWS]):
            if len(indices) < max(_MIN_MATCH_COUNT, _MIN_MATCH_FRACTION * min(len(earlier.ids), len(view.ids))):
                break
            self._votes.update(zip(earlier.ids[earlier_indices].tolist(), view.ids[indices].tolist(), strict=True))
            if rank == 0:
                shift = complex((view.points[indices] - earlier.points[earlier_indices]).mean())
                self._drift += view.camera_position - (earlier.camera_position - shift)


def _get_cell(position: complex) -> tuple[int, int]:
    return round(position.real / _SEARCH_RADIUS), round(position.imag / _SEARCH_RADIUS)


def _to_xy(points: NDArray[np.complex128]) -> FloatArray:
    return np.column_stack([points.real, points.imag])


def _align_views(source: _View, target: _View) -> tuple[IndexArray, IndexArray]:
    """Return the indices of the matching fruit of both views: a vote on the shift, refined by iterative matching."""
    source_voters, target_voters = (np.argsort(np.abs(view.points))[:_MAX_VOTING_POINTS] for view in (source, target))
    shifts = (target.points[target_voters, None] - source.points[source_voters]).ravel()
    pair_indices = np.flatnonzero(np.abs(shifts) < _MAX_SHIFT)
    shifts = shifts[pair_indices]
    if len(shifts) < _MIN_MATCH_COUNT:
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    radius = _MATCH_RADIUS * float(np.median(target.sizes))
    vote_counts = np.bincount(np.concatenate(find_pairs_within(_to_xy(shifts), radius)), minlength=len(shifts))

    # The shift is first taken for a translation, and so to be proportional to the inverse depth.
    winner = vote_counts.argmax()
    winner_inverse_depth = source.inverse_depth[source_voters[pair_indices[winner] % len(source_voters)]]
    parallax = source.inverse_depth - winner_inverse_depth
    parameters = np.array([shifts[winner], shifts[winner] / max(winner_inverse_depth, _MIN_INVERSE_DEPTH), 0])
    design_matrix = np.column_stack([np.ones(len(parallax)), parallax, source.points])
    target_xy, source_indices = _to_xy(target.points), np.arange(len(parallax))
    for _ in range(_ALIGNMENT_ITERATIONS):
        predicted_xy = _to_xy(source.points + design_matrix @ parameters)
        nearest = find_nearest_neighbors(predicted_xy, target_xy)[:, 0]
        distances = np.linalg.norm(predicted_xy - target_xy[nearest], axis=1)
        is_mutual = find_nearest_neighbors(target_xy, predicted_xy)[nearest, 0] == source_indices
        sizes = np.sort([source.sizes, target.sizes[nearest]], axis=0)
        is_match = is_mutual & (distances < _MATCH_RADIUS * sizes[1]) & (sizes[1] < _MAX_SIZE_RATIO * sizes[0])
        adjoint = design_matrix[is_match].conj().T
        parameters = np.linalg.solve(
            adjoint @ design_matrix[is_match] + np.diag(_RIDGE_WEIGHTS),
            adjoint @ (target.points[nearest] - source.points)[is_match],
        )
    return source_indices[is_match], nearest[is_match]
