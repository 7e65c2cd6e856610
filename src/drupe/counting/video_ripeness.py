"""The ripeness of a video's fruit, from the colors of their tracks."""

import math
from array import array
from collections import defaultdict

import numpy as np

from drupe.detection.ripeness import RipenessClassifier, count_by_stage
from drupe.detection.skin_color import MIN_BOX_SIZE_PX
from drupe.media.pyramid import ImagePyramid
from drupe.media.video import VideoFrame
from drupe.tracking.results import FrameTracks, PredictedTracks, VideoCount

_SAMPLING_INTERVAL_SECONDS = 0.3


class TrackColorSampler:
    """Measures the color index of the visible tracks a few times a second. A fruit's index is its track's median."""

    def __init__(self, classifier: RipenessClassifier) -> None:
        self._classifier = classifier
        self._color_indices_by_id: defaultdict[int, array[float]] = defaultdict(lambda: array("f"))
        self._last_sample_seconds = -math.inf
        self._unsampled_frame: tuple[VideoFrame, FrameTracks] | None = None

    def add_frame(self, frame: VideoFrame, frame_tracks: FrameTracks) -> None:
        """Take each frame in turn, as the `on_frame` of `count_video`."""
        if isinstance(frame_tracks, PredictedTracks):  # extrapolated boxes can miss small fruit
            return
        self._unsampled_frame = frame, frame_tracks
        if abs(frame.seconds - self._last_sample_seconds) >= _SAMPLING_INTERVAL_SECONDS:
            self._sample_latest_frame()

    def count_by_stage(self, video_count: VideoCount) -> dict[str, int]:
        """Return the number of near-row fruit at each stage. A track that was never sampled has none."""
        self._sample_latest_frame()  # for the fruit that entered after the last interval
        track_ids = video_count.ids[video_count.is_near].tolist()
        color_index = np.array([np.median(self._color_indices_by_id.get(track_id, np.nan)) for track_id in track_ids])
        class_id = video_count.class_id[video_count.is_near]
        return count_by_stage(self._classifier.classify_color_index(color_index, class_id))

    def _sample_latest_frame(self) -> None:
        if self._unsampled_frame is None or not len(self._unsampled_frame[1].ids):
            return
        (frame, frame_tracks), self._unsampled_frame = self._unsampled_frame, None
        self._last_sample_seconds = frame.seconds
        scale = MIN_BOX_SIZE_PX / max(MIN_BOX_SIZE_PX, float(np.median(frame_tracks.boxes.side)))
        width, height = (math.ceil(size * scale) for size in frame.size_wh)
        image = ImagePyramid(frame.to_array((width, height), interpolation="FAST_BILINEAR"))
        boxes = frame_tracks.boxes.scale_and_translate(np.divide((width, height), frame.size_wh))
        color_indices = self._classifier.measure_ripeness(image, boxes).color_index
        assert color_indices is not None
        for track_id, color_index in zip(frame_tracks.ids.tolist(), color_indices.tolist(), strict=True):
            if not math.isnan(color_index):
                self._color_indices_by_id[track_id].append(color_index)
