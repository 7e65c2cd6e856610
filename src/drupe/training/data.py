"""The training, validation and test images of a run. Imports no torch."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from drupe.datasets.dataset import Dataset, LabeledImage
from drupe.datasets.splitting import assign_validation_split
from drupe.errors import DrupeError
from drupe.training.config import TrainingConfig


@dataclass(frozen=True)
class TrainingSource:
    """The training images of one data set. Its fraction of the crops is proportional to `sampling_weight`."""

    name: str
    images: list[LabeledImage]
    sampling_weight: float = 1.0


@dataclass(frozen=True)
class TrainingData:
    """The images of a run, with class indices into `classes`.

    Raises:
        DrupeError: If the training images or the validation images have no boxes.
    """

    classes: list[str]
    sources: list[TrainingSource]
    validation_images: list[LabeledImage]
    test_images: list[LabeledImage] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not any(len(image.boxes) for source in self.sources for image in source.images):
            raise DrupeError("the training photos have no labelled fruit")
        if not any(len(image.boxes) for image in self.validation_images):
            raise DrupeError("the validation photos have no labelled fruit, so no threshold can be chosen")

    @property
    def training_image_count(self) -> int:
        """The number of crops in an epoch."""
        return sum(len(source.images) for source in self.sources)

    def compute_fingerprint(self) -> str:
        """Return a SHA-256 digest of the classes and of the training images' names, weights and labels."""
        digest = hashlib.sha256(repr(self.classes).encode())
        for source in self.sources:
            for image in source.images:
                digest.update(repr((image.file.path.name, source.sampling_weight)).encode())
                digest.update(image.boxes.xyxy.tobytes() + image.boxes.class_id.astype("<i8").tobytes())
        return digest.hexdigest()


def build_training_data(
    datasets: Sequence[Dataset], config: TrainingConfig, one_class: str | None = None
) -> TrainingData:
    """Combine data sets, each with a sampling weight equal to the square root of its number of training images.

    Args:
        datasets: Their classes are merged by name, ignoring case.
        config: Its `split_ratios` and `seed` apply if no data set has a validation split.
        one_class: If given, all classes are merged into one of this name.
    """
    if one_class:
        datasets = [dataset.merge_classes(one_class) for dataset in datasets]
    class_by_key = {name.casefold(): name for dataset in datasets for name in dataset.classes}
    classes = list(class_by_key.values()) or ["fruit"]
    datasets = [dataset.remap_classes(classes) for dataset in datasets]
    if not any(dataset.get_split("val") for dataset in datasets):
        datasets = [assign_validation_split(dataset, config.split_ratios, config.seed) for dataset in datasets]
    sources = [
        TrainingSource(dataset.root.resolve().name, images, len(images) ** 0.5)
        for dataset in datasets
        if (images := dataset.get_split("train") + dataset.get_split(None))
    ]
    validation_images, test_images = (
        [image for dataset in datasets for image in dataset.get_split(split)] for split in ("val", "test")
    )
    return TrainingData(classes, sources, validation_images, test_images)
