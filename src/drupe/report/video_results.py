"""Writing the results of a video count: an annotated video, MOT tracks, a table of fruit and a histogram."""

from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import TextIO

import numpy as np

from drupe.boxes.detections import Detections, IndexArray
from drupe.detection.detector import Detector
from drupe.io.csv_writer import encode_csv
from drupe.io.output_directory import OutputDirectory
from drupe.io.prefetch import prefetch
from drupe.media.file_discovery import OVERLAY_DIRECTORY
from drupe.media.image import ImageArray
from drupe.media.video import VideoReader, write_video
from drupe.tracking.results import FrameTracks, VideoCount
from drupe.visualization.detections import draw_region, draw_rings, draw_text_line, get_class_color
from drupe.visualization.figures import encode_png
from drupe.visualization.result_plots.video import plot_fruit_along_row

_OVERLAY_LONG_SIDE_PX = 854
_FOOTER_HEIGHT_PX = 32
_FAR_ROW_COLOR = (150, 150, 150)
_MOT_LINE = "{},{:.0f},{:.1f},{:.1f},{:.1f},{:.1f},{:.3f},-1,-1,-1\n"  # frame, id, left, top, width, height, confidence


def write_video_results(
    output_directory: OutputDirectory,
    name: PurePath,
    video_count: VideoCount,
    video: VideoReader,
    frame_tracks: Iterator[FrameTracks],
    detector: Detector,
) -> dict[str, Path]:
    """Write `overlays/NAME.mp4`, `overlays/NAME.row.png`, `tracks/NAME.txt` and `rows/NAME.csv`.

    Args:
        output_directory: Where to write.
        name: The relative path of the files, without a suffix.
        video_count: The count of `video`.
        video: The source, which is decoded again.
        frame_tracks: The visible tracks of each frame.
        detector: The detector that made the count, for its region.

    Returns:
        The paths of the video ("overlay"), the tracks ("tracks") and the table ("fruit").
    """
    with (
        output_directory.stage_file(f"tracks/{name}.txt") as tracks_file,
        output_directory.stage_file(f"{OVERLAY_DIRECTORY}/{name}.mp4") as overlay_file,
        tracks_file.temporary_path.open("w", newline="\n") as mot_file,
    ):
        frames = _annotate_frames(video_count, video, frame_tracks, detector, mot_file)
        write_video(overlay_file.temporary_path, frames, is_overlay=True)
    output_directory.write(f"{OVERLAY_DIRECTORY}/{name}.row.png", encode_png(plot_fruit_along_row(video_count)))
    columns = video_count.to_columns()
    table = encode_csv([list(columns), *zip(*columns.values(), strict=True)])
    table_path = output_directory.write(f"rows/{name}.csv", table)
    return {"overlay": overlay_file.path, "tracks": tracks_file.path, "fruit": table_path}


def _annotate_frames(
    video_count: VideoCount,
    video: VideoReader,
    frame_tracks: Iterator[FrameTracks],
    detector: Detector,
    mot_file: TextIO,
) -> Iterator[tuple[float, ImageArray]]:
    """Yield each frame's timestamp and overlay, and write its near-row tracks to `mot_file` in the same pass."""
    scale = min(1, _OVERLAY_LONG_SIDE_PX / max(video_count.size_wh))
    width, height = (max(2, round(size * scale / 2) * 2) for size in video_count.size_wh)  # H.264 needs even sizes
    index_by_id = {track_id: index for index, track_id in enumerate(video_count.ids.tolist())}
    passed_ids: set[int] = set()
    frames = prefetch(
        (frame.seconds, frame.to_array((width, height), interpolation="FAST_BILINEAR")) for frame in video.read_frames()
    )
    for frame_number, ((seconds, image), (track_ids, boxes)) in enumerate(zip(frames, frame_tracks, strict=False), 1):
        track_ids = np.array([video_count.id_by_merged_id.get(id_, id_) for id_ in track_ids.tolist()], np.intp)
        indices = np.array([index_by_id.get(track_id, -1) for track_id in track_ids.tolist()], np.intp)
        is_confirmed = indices >= 0
        track_ids, boxes, indices = track_ids[is_confirmed], boxes[is_confirmed], indices[is_confirmed]
        is_near, class_ids = video_count.is_near[indices], video_count.class_id[indices]
        _write_mot_lines(mot_file, frame_number, track_ids[is_near], boxes[is_near])
        passed_ids.update(track_ids[is_near].tolist())

        canvas = np.zeros((height + _FOOTER_HEIGHT_PX, width, 3), np.uint8)
        frame_area, footer = canvas[:height], canvas[height:]
        frame_area[:] = image
        draw_region(frame_area, detector.region)
        scaled_boxes = boxes.scale_and_translate(np.divide((width, height), video_count.size_wh))
        draw_rings(frame_area, scaled_boxes[~is_near], _FAR_ROW_COLOR)
        for class_id in np.unique(class_ids[is_near]):
            draw_rings(frame_area, scaled_boxes[is_near & (class_ids == class_id)], get_class_color(class_id))
        text_end_x = draw_text_line(footer, f"{len(passed_ids)} of {len(video_count)} fruit", get_class_color(0))
        if video_count.far_row_count:
            draw_text_line(footer, "grey: the row behind, not counted", _FAR_ROW_COLOR, text_end_x)
        yield seconds, canvas


def _write_mot_lines(mot_file: TextIO, frame_number: int, track_ids: IndexArray, boxes: Detections) -> None:
    """Write in the MOT Challenge format, whose pixel coordinates start at 1."""
    rows = np.column_stack([track_ids, boxes.xyxy[:, :2] + 1, boxes.size_wh, boxes.confidence]).tolist()
    mot_file.writelines(_MOT_LINE.format(frame_number, *row) for row in rows)
