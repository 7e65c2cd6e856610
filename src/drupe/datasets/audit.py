"""Dataset statistics, duplicates within a split, and leakage between splits."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from drupe.boxes.detections import Detections
from drupe.datasets.dataset import Dataset, LabeledImage
from drupe.datasets.grouping import link_augmented_copies
from drupe.datasets.near_duplicates import find_near_duplicates
from drupe.io.html_table import render_html_table
from drupe.io.output_directory import OutputDirectory

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from PIL.Image import Image

FORMAT_VERSION = 1  # of check.json

_MIN_DUPLICATE_OVERLAP = 0.9  # fraction of the smaller image
_SIZE_PERCENTILES = (5, 50, 95)

ImagePair = tuple[LabeledImage, LabeledImage]


@dataclass(frozen=True)
class SplitStatistics:
    """Counts and box sizes of one split.

    Attributes:
        image_count: All images.
        negative_image_count: Images without a box.
        box_count_by_class: The number of boxes for each class name.
        box_size_percentiles_px: The square root of the box area at each percentile; empty if there is no box.
    """

    image_count: int
    negative_image_count: int
    box_count_by_class: dict[str, int]
    box_size_percentiles_px: dict[int, float]

    @classmethod
    def from_images(cls, images: list[LabeledImage], classes: list[str]) -> Self:
        """Compute the statistics of `images`, whose class IDs index `classes`."""
        boxes = Detections.concatenate([image.boxes for image in images])
        box_counts = np.bincount(boxes.class_id, minlength=len(classes)).tolist()
        return cls(
            image_count=len(images),
            negative_image_count=sum(not len(image.boxes) for image in images),
            box_count_by_class=dict(zip(classes, box_counts, strict=True)),
            box_size_percentiles_px={
                percentile: round(float(np.percentile(boxes.side, percentile)), 1)
                for percentile in _SIZE_PERCENTILES
                if len(boxes)
            },
        )

    @property
    def box_count(self) -> int:
        """The number of boxes of all classes."""
        return sum(self.box_count_by_class.values())

    def to_dict(self) -> dict[str, Any]:
        """Return the entry of `splits` in check.json."""
        return {
            "photos": self.image_count,
            "fruitless_photos": self.negative_image_count,
            "boxes": self.box_count,
            "by_class": self.box_count_by_class,
            "size_px": {f"p{percentile}": size for percentile, size in self.box_size_percentiles_px.items()},
        }


@dataclass(frozen=True, repr=False)
class DatasetAudit:
    """The result of `check_dataset`.

    Attributes:
        dataset: The dataset as it was read. `dataset.issues` lists what was repaired or skipped.
        splits: The statistics of each non-empty split.
        duplicates: Pairs of nearly identical images within one split.
        leaks: Pairs of near-duplicate or overlapping images in different splits.
        output_directory: Where the audit's files were written, if they were.
    """

    dataset: Dataset
    splits: dict[str, SplitStatistics]
    duplicates: list[ImagePair]
    leaks: list[ImagePair]
    output_directory: OutputDirectory | None = None

    @property
    def passed(self) -> bool:
        """Whether there is no leak and nothing was skipped."""
        return not self.leaks and not self.dataset.count_issues("skipped")

    def format_totals(self) -> str:
        """Return one sentence with the number of issues, duplicates and leaks."""
        return (
            f"Mended: {self.dataset.count_issues('mended')}, skipped: {self.dataset.count_issues('skipped')}, "
            f"duplicates: {len(self.duplicates)}, leaks: {len(self.leaks)}."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the content of check.json."""
        return {
            "format": FORMAT_VERSION,
            "form": self.dataset.format_name,
            "classes": self.dataset.classes,
            "splits": {name: statistics.to_dict() for name, statistics in self.splits.items()},
            "notes": [issue.to_dict() for issue in self.dataset.issues],
            "duplicates": _serialize_pairs(self.duplicates),
            "leaks": _serialize_pairs(self.leaks),
        }

    def to_pandas(self) -> Any:
        """Return a DataFrame with a row for each split, and flattened keys of check.json such as `size_px.p50`."""
        return importlib.import_module("pandas").DataFrame(self._get_rows())

    def plot(self, kind: Literal["contact_sheet", "box_sizes"] = "contact_sheet") -> "Image | Figure":
        """Return a contact sheet as a PIL image, or the histogram of box sizes as a Matplotlib figure."""
        from drupe.visualization.result_plots.datasets import plot_dataset

        return plot_dataset(self.dataset, kind)

    def __repr__(self) -> str:
        return f"<DatasetAudit of {len(self.dataset.images)} images in {self.dataset.root}. {self.format_totals()}>"

    def _repr_html_(self) -> str:
        return render_html_table(self.format_totals(), self._get_rows())

    def _get_rows(self) -> list[dict[str, object]]:
        return [{"split": name, **_flatten_keys(statistics.to_dict())} for name, statistics in self.splits.items()]


def audit_dataset(dataset: Dataset, on_progress: Callable[[float], None] | None = None) -> DatasetAudit:
    """Compute split statistics, and find duplicates and leaks by image content and by file name.

    Args:
        dataset: The dataset. Images without a split count as training images.
        on_progress: Called with the completed fraction, from 0 to 1.
    """
    images = dataset.images
    overlap_by_pair = dict.fromkeys(link_augmented_copies(images), 0.0)
    for pair in find_near_duplicates([image.file for image in images], on_progress):
        overlap_by_pair[pair.first_index, pair.second_index] = pair.overlap_fraction
    duplicates, leaks = [], []
    for (first_index, second_index), overlap_fraction in sorted(overlap_by_pair.items()):
        first, second = images[first_index], images[second_index]
        if (first.split or "train") != (second.split or "train"):
            leaks.append((first, second))
        elif overlap_fraction >= _MIN_DUPLICATE_OVERLAP:
            duplicates.append((first, second))
    splits = {
        name: SplitStatistics.from_images(split_images, dataset.classes)
        for name, split_images in dataset.group_by_split().items()
    }
    return DatasetAudit(dataset, splits, duplicates, leaks)


def _serialize_pairs(pairs: list[ImagePair]) -> list[list[dict[str, str | None]]]:
    return [[{"path": str(image.file.path), "split": image.split} for image in pair] for pair in pairs]


def _flatten_keys(document: dict[str, Any]) -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in document.items():
        flat |= {f"{key}.{name}": item for name, item in value.items()} if isinstance(value, dict) else {key: value}
    return flat
