"""The stream of training batches on the device: loading, teacher inference, data echoing and augmentation."""

import itertools
from collections.abc import Iterator

import cv2
import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor
from torch.utils.data import DataLoader

from drupe.networks.anchor_free_head import mirror_predictions
from drupe.networks.base import BatchTargets, Network
from drupe.training.config import TrainingConfig
from drupe.training.crop_dataset import CropDataset
from drupe.training.photometric import augment_photometry

_ECHO_GROUP_BATCHES = 24  # steps between two uses of one batch


def stream_batches(
    crop_dataset: CropDataset,
    teacher: Network | None,
    config: TrainingConfig,
    accelerator: Accelerator,
    first_step: int,
) -> Iterator[tuple[Tensor, BatchTargets]]:
    """Yield float images and their targets from `first_step` on. A batch depends only on the seed and its step.

    With `config.batch_repeats` above 1, each group of batches is loaded once and used that many times (data echoing,
    Choi et al. 2019), alternately mirrored. The teacher sees each batch once, before photometric augmentation.
    """
    group_size = _ECHO_GROUP_BATCHES if config.batch_repeats > 1 else 1
    first_group = first_step // (group_size * config.batch_repeats)
    loaded_batches = _load_batches(crop_dataset, teacher, accelerator, first_group * group_size)
    group: dict[int, tuple[Tensor, BatchTargets]] = {}
    for step in itertools.count(first_group * group_size * config.batch_repeats):
        repeat_index, index = step // group_size % config.batch_repeats, step % group_size
        if not repeat_index:
            group[index] = next(loaded_batches)
        if step >= first_step:
            images, targets = _mirror_batch(*group[index]) if repeat_index % 2 else group[index]
            seed = np.random.SeedSequence([config.seed, step, accelerator.process_index]).generate_state(1)[0]
            yield augment_photometry(images, config.strong_augmentation_probability, int(seed)), targets


def _load_batches(
    crop_dataset: CropDataset, teacher: Network | None, accelerator: Accelerator, first_batch: int
) -> Iterator[tuple[Tensor, BatchTargets]]:
    device, process_count = accelerator.device, accelerator.num_processes
    worker_count = 0 if device.type == "cpu" else torch.get_num_threads() - 1
    if worker_count:
        cv2.setNumThreads(0)  # OpenCV's threads do not survive a fork
        crop_dataset.cache.preload(worker_count)
    loader = DataLoader(
        crop_dataset,
        batch_size=None,
        sampler=itertools.count(first_batch * process_count + accelerator.process_index, process_count),
        num_workers=worker_count,
        prefetch_factor=max(2, -(-_ECHO_GROUP_BATCHES // worker_count)) if worker_count else None,
        pin_memory=bool(worker_count) and device.type == "cuda",
    )
    for images, targets in loader:
        images, image_index, class_id, xyxy = (
            tensor.to(device, non_blocking=True) for tensor in (images, *targets[:3])
        )
        with torch.no_grad(), accelerator.autocast():
            teacher_predictions = teacher.detect(images.float()) if teacher else None
        yield images, BatchTargets(image_index, class_id, xyxy, teacher_predictions)


def _mirror_batch(images: Tensor, targets: BatchTargets) -> tuple[Tensor, BatchTargets]:
    width = images.shape[3]
    x1, y1, x2, y2 = targets.xyxy.unbind(1)
    return images.flip(3), targets._replace(
        xyxy=torch.stack([width - x2, y1, width - x1, y2], 1),
        teacher_predictions=mirror_predictions(*targets.teacher_predictions, width)
        if targets.teacher_predictions
        else None,
    )
