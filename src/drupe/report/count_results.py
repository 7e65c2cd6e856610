"""Writing the results of a count: each input's boxes and overlay, `counts.json`, `counts.csv` and label files."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from drupe.boxes.detections import Detections
from drupe.counting.results import CountResults, FileCount, ResultFiles
from drupe.datasets.writer import LabelEntry, LabelFormat, encode_label_files
from drupe.detection.detector import Detector
from drupe.io.atomic import encode_json
from drupe.io.csv_writer import write_csv
from drupe.io.output_directory import OutputDirectory
from drupe.media.encoding import encode_jpeg
from drupe.media.file_discovery import OVERLAY_DIRECTORY
from drupe.media.pyramid import ImagePyramid
from drupe.report.count_geojson import write_geojson
from drupe.visualization.detections import draw_overlay

if TYPE_CHECKING:
    from drupe.media.video import VideoReader
    from drupe.tracking.results import FrameTracks, VideoCount

FORMAT_VERSION = 1


class CountResultWriter:
    """The `ResultWriter` of `drupe count`, which writes each input's files into `output_directory`."""

    def __init__(self, detector: Detector, output_directory: OutputDirectory) -> None:
        self._detector = detector
        self._output_directory = output_directory

    def write_image_result(self, file_count: FileCount, pyramid: ImagePyramid) -> ResultFiles:
        """Write `boxes/NAME.json` and `overlays/NAME.jpg`."""
        assert file_count.detections is not None
        name = file_count.input_file.name
        boxes = encode_json(serialize_file_count(file_count, self._detector.classes), indent=None)
        overlay = encode_jpeg(
            draw_overlay(pyramid, file_count.detections, self._detector, file_count.warnings), is_overlay=True
        )
        paths = {
            "boxes": self._output_directory.write(f"boxes/{name}.json", boxes),
            "overlay": self._output_directory.write(f"{OVERLAY_DIRECTORY}/{name}.jpg", overlay),
        }
        return self._make_relative(paths)

    def write_video_result(
        self,
        file_count: FileCount,
        video_count: "VideoCount",
        video: "VideoReader",
        frame_tracks: Iterator["FrameTracks"],
    ) -> ResultFiles:
        """Write the files of `write_video_results`."""
        from drupe.report.video_results import write_video_results

        name = file_count.input_file.name
        paths = write_video_results(self._output_directory, name, video_count, video, frame_tracks, self._detector)
        return self._make_relative(paths)

    def _make_relative(self, paths: dict[str, Path]) -> ResultFiles:
        return {kind: path.relative_to(self._output_directory.root).as_posix() for kind, path in paths.items()}


def serialize_file_count(file_count: FileCount, classes: list[str]) -> dict[str, Any]:
    """Return the content of `boxes/NAME.json` for the count of an image."""
    assert file_count.detections is not None
    fruit = serialize_detections(file_count.detections, classes)
    return {"format": FORMAT_VERSION, **file_count.to_dict(), "fruit": fruit}


def serialize_detections(detections: Detections, classes: list[str]) -> list[dict[str, Any]]:
    """Return each box's `xyxy` (rounded to 0.1 px), `confidence`, `class`, `color`, `color_index` and `ripeness`."""
    columns = {
        "xyxy": detections.xyxy.astype(float).round(1).tolist(),
        "confidence": detections.confidence.astype(float).round(4).tolist(),
        "class": [classes[class_id] for class_id in detections.class_id],
        **detections.serialize_colors(),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def encode_counts_json(results: CountResults) -> Iterator[bytes]:
    """Yield `counts.json` as ASCII chunks, one for each file, so that it is never in memory as a whole."""
    header = {
        "format": FORMAT_VERSION,
        "model": asdict(results.model),
        "total": results.total,
        "by_class": results.totals_by_class,
        "ripeness": results.ripeness,
        "failed": [{"path": str(failure.path), "error": failure.message} for failure in results.failures],
    }
    yield encode_json(header, ascii_only=True).removesuffix(b"\n}\n") + b',\n  "files": ['
    for index, file_count in enumerate(results):
        entry = encode_json(file_count.to_dict() | file_count.result_files, None, ascii_only=True)
        yield (b",\n    " if index else b"\n    ") + entry.rstrip()
    yield b"\n  ]\n}\n"


def write_summary_files(output_directory: OutputDirectory, results: CountResults) -> None:
    """Write `counts.csv`, `counts.json` and, if photos have GPS positions, `counts.geojson`."""
    with output_directory.stage_file("counts.csv") as staged_file, staged_file.temporary_path.open("wb") as file:
        write_csv(file, results.iter_table_rows())
    with output_directory.stage_file("counts.json") as staged_file, staged_file.temporary_path.open("wb") as file:
        file.writelines(encode_counts_json(results))
    write_geojson(output_directory, results)


def write_label_files(
    output_directory: OutputDirectory, results: CountResults, label_format: LabelFormat, threshold: float
) -> None:
    """Write the boxes of every counted image as labels in `label_format`, with their scores and `threshold`."""
    entries = [
        LabelEntry(
            PurePath(f"{file_count.input_file.name}{file_count.path.suffix or '.jpg'}"),
            file_count.size_wh,
            file_count.detections,
        )
        for file_count in results
        if file_count.detections is not None
    ]
    entries.sort(key=lambda entry: entry.name)
    for name, content in encode_label_files(label_format, results.classes, entries, threshold):
        output_directory.write(name, content)
