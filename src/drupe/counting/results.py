"""Typed counting results, and their rows in `counts.json` and `counts.csv`."""

import importlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from drupe.boxes.detections import Detections, IndexArray
from drupe.counting.inputs import FailedInput, InputFile
from drupe.detection.ripeness import RIPENESS_STAGES
from drupe.io.html_table import render_html_table
from drupe.io.output_directory import OutputDirectory
from drupe.media.exif import CaptureMetadata

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The kind of each file written for one input ("boxes", "overlay", ...) and its path within the output directory.
ResultFiles = dict[str, str]

_METADATA_KEYS = ("taken", "latitude", "longitude", "altitude_m")


@dataclass(frozen=True)
class VideoSummary:
    """The fields that only the count of a video has.

    Attributes:
        frame_count: Number of decoded frames.
        duration_seconds: Timestamp of the last decoded frame.
        far_row_count: Number of fruit in the row behind, which are not part of the count.
        damage_warning: A message if only part of the file could be decoded.
    """

    frame_count: int
    duration_seconds: float
    far_row_count: int
    damage_warning: str | None


@dataclass(frozen=True)
class FileCount:
    """The count of one image or video.

    Attributes:
        input_file: What was counted.
        size_wh: Width and height in pixels, after EXIF orientation.
        counts_by_class: Number of fruit of each of the detector's classes, in the detector's order.
        metadata: Capture time and position, from EXIF.
        warnings: Reasons why the count of an image is unreliable, each as "cause: measurement".
        detections: The boxes of an image; None for a video.
        video: The summary of a video; None for an image.
        result_files: The files that were written for this input.
        ripeness: Number of fruit at each of `RIPENESS_STAGES`; None if the detector's classes have no stages.
    """

    input_file: InputFile
    size_wh: tuple[int, int]
    counts_by_class: dict[str, int]
    metadata: CaptureMetadata = field(default_factory=CaptureMetadata)
    warnings: list[str] = field(default_factory=list)
    detections: Detections | None = field(default=None, repr=False)
    video: VideoSummary | None = None
    result_files: ResultFiles = field(default_factory=dict)
    ripeness: dict[str, int] | None = None

    @property
    def path(self) -> Path:
        """The input's path. An in-memory image has a name such as `image-1` instead."""
        return self.input_file.path

    @property
    def count(self) -> int:
        """Number of fruit of all classes."""
        return sum(self.counts_by_class.values())

    @property
    def damage_warning(self) -> str | None:
        """A message if this is a video of which only a part could be decoded."""
        return self.video.damage_warning if self.video else None

    def to_dict(self) -> dict[str, Any]:
        """Return the entry for `counts.json`, without `result_files`."""
        entry = {
            "path": str(self.path),
            "count": self.count,
            "by_class": self.counts_by_class,
            "width": self.size_wh[0],
            "height": self.size_wh[1],
            **{key: getattr(self.metadata, key) for key in _METADATA_KEYS},
            "warnings": self.warnings,
            "ripeness": self.ripeness,
        }
        related_paths = {"chapters": self.input_file.continuation_paths, "duplicates": self.input_file.duplicate_paths}
        entry |= {key: list(map(str, paths)) for key, paths in related_paths.items() if paths}
        if self.video:
            entry |= {
                "frames": self.video.frame_count,
                "seconds": round(self.video.duration_seconds, 2),
                "far_row": self.video.far_row_count,
                "caveat": self.video.damage_warning,
            }
        return entry

    @classmethod
    def from_dict(
        cls, entry: dict[str, Any], input_file: InputFile, detections: Detections | None, result_files: ResultFiles
    ) -> Self:
        """Rebuild a count from the result of `to_dict` and the fields that it omits."""
        video = None
        if "frames" in entry:
            video = VideoSummary(entry["frames"], entry["seconds"], entry["far_row"], entry["caveat"])
        return cls(
            input_file,
            size_wh=(entry["width"], entry["height"]),
            counts_by_class=entry["by_class"],
            metadata=CaptureMetadata(**{key: entry[key] for key in _METADATA_KEYS}),
            warnings=entry.get("warnings", []),  # absent from the entries of release 0.1.0
            detections=detections,
            video=video,
            result_files=result_files,
            ripeness=entry.get("ripeness"),  # as above
        )


CountOutcome = FileCount | FailedInput


def count_by_class(class_id: IndexArray, classes: list[str]) -> dict[str, int]:
    """Return how often the index of each name in `classes` occurs in `class_id`."""
    return dict(zip(classes, np.bincount(class_id, minlength=len(classes)).tolist(), strict=True))


@dataclass(frozen=True)
class ModelInfo:
    """The model that made a count. The field names are the keys of `model` in `counts.json`."""

    name: str
    precision: str
    runtime: str
    threshold: float


@dataclass(frozen=True, repr=False)
class CountResults:
    """The results of counting many inputs. Iterating yields a `FileCount` for each counted input, in input order.

    Attributes:
        files: The counts. They can be iterated any number of times.
        failures: The inputs that could not be counted.
        classes: The detector's class names.
        model: The model and its confidence threshold.
        output_directory: Where the results were written, if anywhere.
    """

    files: Iterable[FileCount]
    failures: list[FailedInput]
    classes: list[str]
    model: ModelInfo
    output_directory: OutputDirectory | None = None

    def __iter__(self) -> Iterator[FileCount]:
        return iter(self.files)

    def __len__(self) -> int:
        return sum(1 for _ in self.files)

    def __repr__(self) -> str:
        return f"CountResults(total={self.total}, files={len(self)}, failures={len(self.failures)})"

    @cached_property
    def totals_by_class(self) -> dict[str, int]:
        """Number of fruit of each class, over all counted inputs."""
        totals = Counter(dict.fromkeys(self.classes, 0))
        for file_count in self.files:
            totals.update(file_count.counts_by_class)
        return dict(totals)

    @cached_property
    def ripeness(self) -> dict[str, int] | None:
        """Number of fruit at each stage, over all counted inputs; None if no input has stages."""
        totals: Counter[str] = Counter()
        for file_count in self.files:
            totals.update(file_count.ripeness)
        return dict(totals) or None

    @property
    def total(self) -> int:
        """Number of fruit over all counted inputs."""
        return sum(self.totals_by_class.values())

    @property
    def class_columns(self) -> list[str]:
        """The classes that get a table column. A single class gets none, because it would repeat `count`."""
        return self.classes if len(self.classes) > 1 else []

    @property
    def stage_columns(self) -> Sequence[str]:
        """The ripeness stages that get a table column: none for a fruit whose color does not show ripeness."""
        return RIPENESS_STAGES if self.ripeness else ()

    def iter_table_rows(self) -> Iterator[list[object]]:
        """Yield the header of `counts.csv`, a row for each counted input, and then a row for each failure."""
        classes, stages = self.class_columns, self.stage_columns
        stage_headers = [f"ripeness_{stage}" for stage in stages]
        yield ["path", "count", *classes, *_METADATA_KEYS, "error", "warnings", *stage_headers]
        for file_count in self.files:
            yield [
                str(file_count.path),
                file_count.count,
                *(file_count.counts_by_class[name] for name in classes),
                *(getattr(file_count.metadata, key) for key in _METADATA_KEYS),
                file_count.damage_warning,
                "; ".join(file_count.warnings),
                *map((file_count.ripeness or {}).get, stages),
            ]
        for failure in self.failures:
            empty_cells = [None] * (1 + len(classes) + len(_METADATA_KEYS))
            yield [str(failure.path), *empty_cells, failure.message, *[None] * (1 + len(stages))]

    def to_pandas(self) -> Any:
        """Return a DataFrame with the rows and columns of `counts.csv`. The `count` of a failed input is NA."""
        header, *rows = self.iter_table_rows()
        count_dtypes = ["Int64"] * (1 + len(self.class_columns))
        dtypes = [object, *count_dtypes, object, "float64", "float64", "float64", object, object]
        dtypes += ["Int64"] * len(self.stage_columns)
        # Columns are converted by position, because a class can have the name of another column.
        table = importlib.import_module("pandas").DataFrame(rows, columns=range(len(header)), dtype=object)
        return table.astype(dict(enumerate(dtypes))).infer_objects().set_axis(header, axis=1)

    def plot(self) -> "Figure":
        """Return a bar chart of the count of each input or, for many inputs, a histogram of the counts."""
        from drupe.visualization.result_plots.counts import plot_counts

        return plot_counts(self)

    def _repr_html_(self) -> str:
        caption = f"{self.total:,} fruit in {len(self):,} files; {len(self.failures):,} not counted"
        rows = self.iter_table_rows()
        header = list(map(str, next(rows)))
        return render_html_table(caption, (dict(zip(header, row, strict=True)) for row in rows))
