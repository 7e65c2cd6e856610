"""Checking, splitting, converting and augmenting datasets: the Python calls behind `drupe data`."""

import importlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from drupe.datasets.audit import DatasetAudit, audit_dataset
from drupe.datasets.dataset import NO_SPLIT, Dataset, LabeledImage
from drupe.datasets.offline_augmentation import generate_augmented_images
from drupe.datasets.splitting import SplitRatio, assign_splits, assign_validation_split
from drupe.datasets.tags import get_group_keys
from drupe.datasets.writer import LabelFormat, write_dataset
from drupe.errors import UsageError
from drupe.io.atomic import create_directory_atomically, encode_json
from drupe.io.html_table import render_html_table
from drupe.io.output_directory import OutputDirectory
from drupe.io.table_reader import ColumnMapping, TableSource
from drupe.media.encoding import encode_jpeg

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from PIL.Image import Image

DEFAULT_RATIO = "8:1:1"
DEFAULT_LABEL_FORMAT: LabelFormat = "yolo"
DEFAULT_TIMES, MIN_TIMES, MAX_TIMES = 10, 2, 1000

ProgressCallback = Callable[[float], None]


@dataclass(frozen=True, repr=False)
class WrittenDataset:
    """The result of `split_dataset`, `convert_dataset` and `augment_dataset`.

    Attributes:
        directory: The new dataset.
        image_counts: The number of images written to each split, largest first.
        source: The input as it was read. `source.issues` lists what was repaired or skipped.
        created_validation_split: Whether `augment_dataset` had to withhold a validation split first.
    """

    directory: Path
    image_counts: dict[str, int]
    source: Dataset
    created_validation_split: bool = False

    def to_pandas(self) -> Any:
        """Return a DataFrame with the columns `split` and `photos`."""
        return importlib.import_module("pandas").DataFrame(self._get_rows())

    def plot(self, kind: Literal["contact_sheet", "box_sizes"] = "contact_sheet") -> "Image | Figure":
        """Read the new dataset, and plot it like `DatasetAudit.plot`."""
        from drupe.visualization.result_plots.datasets import plot_dataset

        return plot_dataset(_read_source(self.directory), kind)

    def __repr__(self) -> str:
        return f"<WrittenDataset in {self.directory}: {self.image_counts}>"

    def _repr_html_(self) -> str:
        caption = f"{self.directory} ({self.source.count_issues('skipped')} skipped in the source)"
        return render_html_table(caption, self._get_rows())

    def _get_rows(self) -> list[dict[str, object]]:
        return [{"split": split, "photos": count} for split, count in self.image_counts.items()]


def check_dataset(
    data: str | os.PathLike[str],
    output_directory: str | os.PathLike[str] | None = None,
    *,
    unlabelled_is_empty: bool = False,
    columns: ColumnMapping | None = None,
    on_progress: ProgressCallback | None = None,
) -> DatasetAudit:
    """Report a dataset's label defects, split statistics, duplicates and leaks, like `drupe data check`.

    Args:
        data: The directory that contains both images and labels, or its YOLO `data.yaml`.
        output_directory: Where to write check.json, box-sizes.png and contact-sheet.jpg. It must be outside `data`.
        unlabelled_is_empty: Treat images that have no label file as negatives, instead of skipping them.
        columns: The headers of label tables by column name, such as `{"x1": "Left edge"}`.
        on_progress: Called with the completed fraction, from 0 to 1.

    Raises:
        DrupeError: No labeled image could be read, or an argument is invalid.
    """
    audit = audit_dataset(_read_source(data, unlabelled_is_empty, output_directory, columns), on_progress)
    if output_directory is None:
        return audit
    directory = OutputDirectory(Path(output_directory))
    _write_audit_files(audit, directory)
    return replace(audit, output_directory=directory)


def split_dataset(
    data: str | os.PathLike[str],
    output_directory: str | os.PathLike[str],
    *,
    ratio: str | Sequence[float] = DEFAULT_RATIO,
    group: str | None = None,
    tags: TableSource | None = None,
    seed: int = 0,
    label_format: LabelFormat = DEFAULT_LABEL_FORMAT,
    unlabelled_is_empty: bool = False,
    columns: ColumnMapping | None = None,
    on_progress: ProgressCallback | None = None,
) -> WrittenDataset:
    """Write a copy with new splits, in which near-duplicates and tiles stay together, like `drupe data split`.

    Args:
        data: The directory that contains both images and labels, or its YOLO `data.yaml`.
        output_directory: A new or empty directory outside `data`. It is written atomically.
        ratio: The relative sizes of train, val and test, as "8:1:1" or (8, 1, 1). Omitted parts are zero.
        group: Also keep together images with the same "folder", "date", or value in this column of `tags`.
        tags: A CSV file, an xlsx file or a DataFrame with a `photo` column.
        seed: The seed of the shuffle.
        label_format: "yolo", "voc" or "coco".
        unlabelled_is_empty: Treat images that have no label file as negatives, instead of skipping them.
        columns: The headers of label tables by column name, such as `{"x1": "Left edge"}`.
        on_progress: Called with the written fraction, from 0 to 1.

    Raises:
        DrupeError: There are fewer groups of related images than splits, or an input or argument is invalid.
    """
    split_ratio = _parse_ratio(ratio)
    _validate_options(label_format, seed)
    if tags is not None and not group:
        raise UsageError("--tags needs --group, to name the column")
    source = _read_source(data, unlabelled_is_empty, output_directory, columns)
    images = assign_splits(source, split_ratio, seed, get_group_keys(source, group, tags) if group else None).images
    return _write_images(source, images, len(images), label_format, Path(output_directory), on_progress)


def convert_dataset(
    data: str | os.PathLike[str],
    output_directory: str | os.PathLike[str],
    label_format: LabelFormat,
    *,
    unlabelled_is_empty: bool = False,
    columns: ColumnMapping | None = None,
    on_progress: ProgressCallback | None = None,
) -> WrittenDataset:
    """Write the same images, boxes and splits in another label format, like `drupe data convert`.

    Args:
        data: The directory that contains both images and labels, or its YOLO `data.yaml`.
        output_directory: A new or empty directory outside `data`. It is written atomically.
        label_format: "yolo", "voc" or "coco".
        unlabelled_is_empty: Treat images that have no label file as negatives, instead of skipping them.
        columns: The headers of label tables by column name, such as `{"x1": "Left edge"}`.
        on_progress: Called with the written fraction, from 0 to 1.

    Raises:
        DrupeError: No labeled image could be read, or an argument is invalid.
    """
    _validate_options(label_format)
    source = _read_source(data, unlabelled_is_empty, output_directory, columns)
    return _write_images(source, source.images, len(source.images), label_format, Path(output_directory), on_progress)


def augment_dataset(
    data: str | os.PathLike[str],
    output_directory: str | os.PathLike[str],
    *,
    times: int = DEFAULT_TIMES,
    seed: int = 0,
    label_format: LabelFormat = DEFAULT_LABEL_FORMAT,
    unlabelled_is_empty: bool = False,
    columns: ColumnMapping | None = None,
    on_progress: ProgressCallback | None = None,
) -> WrittenDataset:
    """Write a copy whose training split is multiplied by offline augmentation, like `drupe data augment`.

    If there is no validation split, one is withheld first, so that no augmented copy leaks into it later.

    Args:
        data: The directory that contains both images and labels, or its YOLO `data.yaml`.
        output_directory: A new or empty directory outside `data`. It is written atomically.
        times: How many images each training image becomes, including itself; from 2 to 1000.
        seed: The seed of the augmentations, and of a new validation split.
        label_format: "yolo", "voc" or "coco".
        unlabelled_is_empty: Treat images that have no label file as negatives, instead of skipping them.
        columns: The headers of label tables by column name, such as `{"x1": "Left edge"}`.
        on_progress: Called with the written fraction, from 0 to 1.

    Raises:
        DrupeError: No labeled image could be read, or an argument is invalid.
    """
    _validate_options(label_format, seed)
    if not isinstance(times, int | np.integer) or not MIN_TIMES <= times <= MAX_TIMES:
        raise UsageError(f"times must be an integer from {MIN_TIMES} to {MAX_TIMES}, got {times!r}")
    source = _read_source(data, unlabelled_is_empty, output_directory, columns)
    needs_validation_split = not source.get_split("val")
    dataset = assign_validation_split(source, _parse_ratio(DEFAULT_RATIO), seed) if needs_validation_split else source
    images = generate_augmented_images(dataset.images, times - 1, seed)
    image_count = len(dataset.images) + (times - 1) * len(dataset.get_split("train") + dataset.get_split(None))
    result = _write_images(source, images, image_count, label_format, Path(output_directory), on_progress)
    return replace(result, created_validation_split=needs_validation_split)


def _parse_ratio(ratio: str | Sequence[float]) -> SplitRatio:
    try:
        parts = [float(part) for part in (ratio.split(":") if isinstance(ratio, str) else ratio)]
        train, val, test = parts + [0.0] * (3 - len(parts))
    except (TypeError, ValueError):
        raise UsageError(f"ratio must look like 8:1:1, got {ratio!r}") from None
    return train, val, test


def _validate_options(label_format: LabelFormat, seed: int = 0) -> None:
    if label_format not in get_args(LabelFormat):
        raise UsageError(f"label_format must be one of {', '.join(get_args(LabelFormat))}, got {label_format!r}")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise UsageError(f"seed must be a non-negative integer, got {seed!r}")


def _read_source(
    data: str | os.PathLike[str],
    unlabelled_is_empty: bool = False,
    output_directory: str | os.PathLike[str] | None = None,
    columns: ColumnMapping | None = None,
) -> Dataset:
    from drupe.datasets.reader import read_dataset  # deferred, because `drupe --help` imports this module

    dataset = read_dataset(data, unlabelled_is_empty=unlabelled_is_empty, columns=columns)
    if output_directory is not None and Path(output_directory).resolve().is_relative_to(dataset.root.resolve()):
        raise UsageError(
            f"{output_directory}: is inside the data set, and would become part of it; choose another folder"
        )
    return dataset


def _write_images(
    source: Dataset,
    images: Iterable[LabeledImage],
    image_count: int,
    label_format: LabelFormat,
    output_directory: Path,
    on_progress: ProgressCallback | None,
) -> WrittenDataset:
    counts_by_split: Counter[str] = Counter()

    def track_progress() -> Iterator[LabeledImage]:
        for image in images:
            yield image
            counts_by_split[image.split or NO_SPLIT] += 1
            if on_progress:
                on_progress(counts_by_split.total() / image_count)

    with create_directory_atomically(output_directory) as temporary_directory:
        write_dataset(label_format, source.classes, track_progress(), temporary_directory)
    return WrittenDataset(output_directory, dict(counts_by_split.most_common()), source)


def _write_audit_files(audit: DatasetAudit, directory: OutputDirectory) -> None:
    from drupe.visualization.contact_sheets import draw_contact_sheet
    from drupe.visualization.dataset_plots import plot_box_sizes
    from drupe.visualization.figures import encode_png

    directory.write("check.json", encode_json(audit.to_dict()))
    directory.write("box-sizes.png", encode_png(plot_box_sizes(audit.dataset)))
    directory.write("contact-sheet.jpg", encode_jpeg(draw_contact_sheet(audit.dataset), is_overlay=True))
