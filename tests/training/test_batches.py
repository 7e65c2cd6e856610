from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from drupe import Detections
from drupe.augmentation.crowns import create_crown_mask
from drupe.networks.anchor_free_head import AnchorFreeHead, mirror_predictions
from drupe.training.batches import stream_batches
from drupe.training.config import TrainingConfig
from drupe.training.crop_dataset import CropDataset
from drupe.training.photometric import augment_photometry

CONFIG = TrainingConfig(batch_size=2, crop_size=64, batch_repeats=2)
# A real Accelerator would fix the precision of every later one in this process.
ACCELERATOR = SimpleNamespace(device=torch.device("cpu"), num_processes=1, process_index=0, autocast=nullcontext)


def read_batches(training_data, config, first_step, count):
    return list(
        islice(stream_batches(CropDataset(training_data.sources, config), None, config, ACCELERATOR, first_step), count)
    )


def test_mirror_predictions_keeps_each_box_on_its_anchor_point():
    head = AnchorFreeHead(1, 1)
    xyxy = head(torch.zeros(1, 1, 3, 4))[0]
    center_x = (xyxy[:, :1] + xyxy[:, 2:3]) / 2
    mirrored_xyxy, mirrored_center_x = mirror_predictions(xyxy, center_x, 32)
    torch.testing.assert_close(mirrored_xyxy, xyxy)
    torch.testing.assert_close(mirrored_center_x, 32 - center_x)


@pytest.mark.parametrize("first_step", [5, 30, 50])
def test_stream_batches_resumes_with_identical_batches(training_data, first_step):
    config = replace(CONFIG, strong_augmentation_probability=0.25)
    expected = read_batches(training_data, config, 0, first_step + 3)[first_step:]
    for actual, reference in zip(read_batches(training_data, config, first_step, 3), expected, strict=True):
        assert torch.equal(actual[0], reference[0])
        assert torch.equal(actual[1].xyxy, reference[1].xyxy)


def test_stream_batches_mirrors_echoed_images_and_boxes(training_data, monkeypatch):
    monkeypatch.setattr("drupe.training.batches.augment_photometry", lambda images, *options: images)
    monkeypatch.setattr("drupe.training.batches._ECHO_GROUP_BATCHES", 1)
    (images, targets), (echoed_images, echoed_targets) = read_batches(training_data, CONFIG, 0, 2)
    assert len(targets.xyxy)
    assert torch.equal(echoed_images, images.flip(3))
    np.testing.assert_allclose(
        echoed_targets.xyxy, Detections.from_arrays(targets.xyxy).scale_and_translate((-1, 1), (64, 0)).xyxy
    )


@pytest.mark.parametrize("strong_probability", [0, 0.25, 1])
def test_augment_photometry_changes_levels_but_not_geometry(strong_probability):
    images = torch.full((64, 3, 48, 48), 40, dtype=torch.uint8)
    images[:, :, 8:24, 24:40] = 200
    augmented = augment_photometry(images, strong_probability, seed=0)
    assert 0 <= augmented.min() < augmented.max() <= 255
    assert augmented.mean((1, 2, 3)).std() > 5
    bright, dark = augmented[:, :, 12:20, 28:36], augmented[:, :, 28:36, 28:36]
    assert (bright.mean((1, 2, 3)) > dark.mean((1, 2, 3))).all()


@pytest.mark.parametrize("seed", range(5))
def test_create_crown_mask_drops_boxes_outside_mask(seed):
    boxes = Detections.from_arrays([[48, 38, 52, 42], [0, 0, 1, 1]])
    mask, kept_boxes = create_crown_mask((100, 80), boxes, np.random.default_rng(seed))
    assert mask[40, 50]
    assert not mask[0, 0]
    assert kept_boxes.xyxy.tolist() == [[48, 38, 52, 42]]
