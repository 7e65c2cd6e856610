"""Counting the fruit in a video of an orchard row, by tracking."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from drupe.boxes.detections import Detections
from drupe.detection.detector import Detector
from drupe.io.prefetch import prefetch
from drupe.media.video import VideoFrame, VideoReader
from drupe.tracking.camera_motion import FlowStatus
from drupe.tracking.config import DEFAULT_TRACKER_CONFIG, TrackerConfig
from drupe.tracking.kalman_tracker import KalmanTracker, compute_mean_confidence, compute_xyxy
from drupe.tracking.keyframes import KeyframeScheduler
from drupe.tracking.motion_sampling import estimate_motion
from drupe.tracking.motion_validation import MotionValidator
from drupe.tracking.reidentification import Reidentifier
from drupe.tracking.results import FrameTracks, PredictedTracks, VideoCount
from drupe.tracking.track_filters import classify_near_row, select_confirmed_tracks


def count_video(
    detector: Detector,
    video: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | VideoReader,
    confidence: float | None = None,
    on_frame: Callable[[VideoFrame, FrameTracks], None] | None = None,
    *,
    config: TrackerConfig = DEFAULT_TRACKER_CONFIG,
) -> VideoCount:
    """Count each fruit of a video once. The detector runs on keyframes, and the camera motion links them.

    Args:
        detector: A detector from `drupe.load`.
        video: A video taken while moving sideways along a row, or the consecutive files of one such recording.
        confidence: The mean confidence that a track needs. By default it is the model's `video_threshold`, near which
            tracks count fractionally.
        on_frame: Called with each frame and its visible tracks, confirmed or not.
        config: The tracking parameters.

    Returns:
        The confirmed tracks of the near and the far row. Its `len` is the count of the near row.

    Raises:
        DrupeError: If no frame of the video can be decoded, or the camera's motion makes the count unreliable.
    """
    if isinstance(video, str | os.PathLike):
        video = [video]
    reader = video if isinstance(video, VideoReader) else VideoReader([Path(path) for path in video])
    threshold = detector.resolve_threshold(detector.card.video_threshold if confidence is None else confidence)
    scheduler = KeyframeScheduler(detector.hurried(), threshold, config, reader.declared_duration_seconds)
    frame_motions = prefetch(estimate_motion(reader.read_frames(), config))
    for frame_index, (frame, motion, depth_cues, is_last) in enumerate(frame_motions):
        if frame_index == 0:
            tracker, validator = KalmanTracker(frame.size_wh, config), MotionValidator(frame.size_wh, config)
            reidentifier = Reidentifier(frame.size_wh)
        tracker.predict(motion)
        scheduler.add_translation(motion.translation_xy)
        scheduler.add_zoom_and_roll(motion.zoom, motion.roll)
        validator.add_motion(motion, frame.seconds)
        # The last frames are all keyframes, so that fruit which has only just entered the frame can be confirmed.
        tracks_type: type[FrameTracks] = PredictedTracks
        if depth_cues and (is_last or scheduler.is_keyframe_due(frame)):
            tracks_type = FrameTracks
            detections = scheduler.detect_keyframe(frame)
            if motion.status is FlowStatus.TRACKED:  # otherwise matches would be by chance
                inverse_depth = depth_cues.interpolate_inverse_depth(detections.center_xy)
                max_deviation = depth_cues.compute_max_deviation(inverse_depth)
                tracker.update(detections, inverse_depth, frame.seconds, max_deviation)
                tracker.remove_duplicate_tracks()
                reidentifier.add_keyframe(tracker.tracks[tracker.is_visible()], tracker.camera_position_xy)
            confident_count = int((detections.confidence >= threshold).sum())
            validator.add_keyframe(frame.seconds, confident_count, tracker.camera_position_xy)
        if on_frame:
            on_frame(frame, tracks_type(*_get_visible_tracks(tracker)))

    tracks, id_by_merged_id = reidentifier.merge_tracks(tracker.get_all_tracks())
    tracks = select_confirmed_tracks(
        tracks, threshold, scheduler.keyframe_count, config, is_threshold_soft=confidence is None
    )
    validator.validate_motion(reader.path, tracks["first_seconds"])
    axis = int(np.abs(tracker.camera_position_xy).argmax())  # along which the camera has moved furthest
    position = tracks["best_world_xy"][:, axis] * np.copysign(1 / frame.size_wh[axis], tracker.camera_position_xy[axis])
    order = np.argsort(position)
    tracks = tracks[order]
    return VideoCount(
        ids=tracks["id"],
        is_near=classify_near_row(tracks, config),
        class_id=tracks["class_id"],
        confidence=compute_mean_confidence(tracks),
        position=position[order],
        seconds=tracks["best_seconds"],
        size_px=tracks["best_size_px"],
        classes=detector.classes,
        size_wh=frame.size_wh,
        frame_count=frame_index + 1,
        duration_seconds=frame.seconds,
        damage_warning=reader.damage_warning,
        id_by_merged_id=id_by_merged_id,
    )


def _get_visible_tracks(tracker: KalmanTracker) -> FrameTracks:
    tracks = tracker.tracks[tracker.is_visible()]
    boxes = Detections.from_arrays(compute_xyxy(tracks), compute_mean_confidence(tracks), tracks["class_id"])
    return FrameTracks(tracks["id"], boxes)
