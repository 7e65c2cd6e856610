"""Grouped train/validation/test splitting, which keeps related images in one split."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from drupe.datasets.dataset import SPLITS, Dataset, LabeledImage
from drupe.datasets.grouping import find_connected_components, link_augmented_copies, link_equal_keys, link_tiles
from drupe.datasets.near_duplicates import find_near_duplicates
from drupe.errors import DrupeError, UsageError
from drupe.media.encoding import encode_jpeg
from drupe.media.image import ImageFile

SplitRatio = tuple[float, float, float]  # the relative sizes of train, val and test

_MAX_IMAGES_FOR_SPATIAL_SPLIT = 5  # with so few images, none can be withheld whole
_SPATIAL_SPLIT_JPEG_QUALITY = 98


def assign_splits(
    dataset: Dataset, ratio: SplitRatio, seed: int = 0, group_keys: Sequence[Hashable] | None = None
) -> Dataset:
    """Reassign all images to splits. Near-duplicates, augmented copies and tiles of one image stay together.

    Args:
        dataset: The dataset, whose existing splits are ignored.
        ratio: The relative sizes of the splits. A zero omits the split.
        seed: The seed of the shuffle.
        group_keys: A key for each image, such as its tree. Images with equal keys stay together too.

    Raises:
        UsageError: `ratio` has a negative element, or its sum is not positive and finite.
        DrupeError: There are fewer groups of related images than splits.
    """
    return replace(dataset, images=_assign_groups_to_splits(dataset.images, ratio, seed, group_keys))


def assign_validation_split(dataset: Dataset, ratio: SplitRatio, seed: int = 0) -> Dataset:
    """Like `assign_splits`, except that an existing test split is kept.

    With five images or fewer outside the test split, each is divided into a training and a validation crop.
    """
    test_images = dataset.get_split("test")
    other_images = [image for image in dataset.images if image.split != "test"]
    if len(other_images) <= _MAX_IMAGES_FOR_SPATIAL_SPLIT:
        images = [crop for image in other_images for crop in _split_spatially(image, ratio[0] / sum(ratio[:2]))]
    else:
        images = _assign_groups_to_splits(other_images, (*ratio[:2], 0.0) if test_images else ratio, seed, None)
    return replace(dataset, images=images + test_images)


def _split_spatially(image: LabeledImage, train_fraction: float) -> list[LabeledImage]:
    """Divide the long axis into a training crop with `train_fraction` of the boxes, and a validation crop."""
    if len(image.boxes) < 2:
        return [replace(image, split="train")]
    axis = int(np.argmax(image.file.size_wh))  # 0 is x, 1 is y
    centers = np.sort(image.boxes.center_xy[:, axis])
    train_count = int(np.clip(round(train_fraction * len(centers)), 1, len(centers) - 1))
    boundary_px = int(np.clip(centers[train_count - 1 : train_count + 1].mean(), 1, image.file.size_wh[axis] - 1))
    crops = np.split(image.file.decode()[0], [boundary_px], 1 - axis)
    labeled_crops = []
    for split, start_px, crop in zip(("train", "val"), (0, boundary_px), crops, strict=True):
        jpeg = encode_jpeg(crop, quality=_SPATIAL_SPLIT_JPEG_QUALITY)
        crop_file = ImageFile.open(image.file.path, partial(bytes, jpeg))
        boxes = image.boxes.scale_and_translate(offset_xy=-start_px * np.eye(2)[axis])
        labeled_crops.append(LabeledImage(crop_file, boxes.clip_and_drop_truncated(crop_file.size_wh), split))
    return labeled_crops


def _find_related_groups(images: list[LabeledImage], group_keys: Sequence[Hashable] | None) -> list[list[int]]:
    links = [(pair.first_index, pair.second_index) for pair in find_near_duplicates([image.file for image in images])]
    links += link_augmented_copies(images) + link_tiles(images) + link_equal_keys(group_keys or [])
    return find_connected_components(len(images), links)


def _assign_groups_to_splits(
    images: list[LabeledImage], ratio: SplitRatio, seed: int, group_keys: Sequence[Hashable] | None
) -> list[LabeledImage]:
    if min(ratio) < 0 or not 0 < sum(ratio) < np.inf:
        raise UsageError(f"ratio must have no negative part and a positive, finite sum, got {ratio}")
    groups = _find_related_groups(images, group_keys)
    split_indices = np.flatnonzero(ratio)
    if len(groups) < len(split_indices):
        raise DrupeError(
            f"{len(split_indices)} splits need as many unrelated photos, but there are only {len(groups)}; label more"
        )
    target_sizes = np.array(ratio)[split_indices] / sum(ratio) * len(images)
    smallest_target_size = max(target_sizes.min(), 1)

    def get_sort_key(group: list[int]) -> tuple[bool, float]:
        """Negative groups go last, so that each split gets boxes. Groups larger than the smallest split go first."""
        is_negative = not any(len(images[index].boxes) for index in group)
        return is_negative, -max(len(group), smallest_target_size)

    shuffled_groups = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    assigned_images, sizes = list(images), np.zeros(len(split_indices))
    for group in sorted(shuffled_groups, key=get_sort_key):
        # Choose the largest split that is still empty, or else the one with the lowest fill ratio.
        choice = int(np.argmin(np.where(sizes > 0, (sizes + len(group) / 2) / target_sizes, -target_sizes)))
        sizes[choice] += len(group)
        for index in group:
            assigned_images[index] = replace(images[index], split=SPLITS[split_indices[choice]])
    return assigned_images
