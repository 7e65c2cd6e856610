import cv2
import numpy as np
import pytest
from support import save_image, save_text

from drupe.boxes.iou import compute_iou
from drupe.datasets.reader import read_dataset
from drupe.training.config import TrainingConfig
from drupe.training.crop_dataset import CropDataset
from drupe.training.data import TrainingSource
from drupe.training.image_cache import PyramidCache


def create_crop_dataset(directory, image, yolo_labels, **config_overrides):
    save_image(directory / "image.png", image)
    save_text(directory / "image.txt", yolo_labels)
    return CropDataset([TrainingSource("image", read_dataset(directory).images)], TrainingConfig(**config_overrides))


@pytest.mark.parametrize(
    "overrides", [{}, {"mosaic_image_count": 9, "mosaic_probability": 1}, {"fixed_input_size": True}]
)
def test_crop_dataset_keeps_boxes_on_their_objects(tmp_path, overrides):
    source_image = np.zeros((300, 400, 3), np.uint8)
    source_image[60:120, 80:160] = 255
    crop_dataset = create_crop_dataset(tmp_path, source_image, "0 .3 .3 .2 .2", **overrides)
    mean_levels = [
        image[y1:y2, x1:x2].mean()
        for image, boxes in crop_dataset.generate_samples(60)
        for x1, y1, x2, y2 in boxes[boxes.side > 16].xyxy.round().astype(int)
    ]
    assert len(mean_levels) > 20
    assert min(mean_levels) > 225


def test_crop_dataset_fits_boxes_to_rotated_ellipses(tmp_path, monkeypatch):
    monkeypatch.setattr("drupe.training.crop_dataset.apply_strong_augmentation", lambda image, *arguments: image)
    monkeypatch.setattr("drupe.training.crop_dataset._CROWN_PROBABILITY", 0)
    source_image = np.zeros((300, 400, 3), np.uint8)
    cv2.ellipse(source_image, ((200, 150), (40, 90), 0), (255, 255, 255), cv2.FILLED)
    crop_dataset = create_crop_dataset(
        tmp_path, source_image, "0 .5 .5 .1 .3", mosaic_image_count=1, strong_augmentation_probability=1
    )
    samples = [sample for sample in crop_dataset.generate_samples(60) if len(sample[1]) == 1 and sample[1].side[0] > 25]
    assert len(samples) > 10
    ious = []
    for image, boxes in samples:
        x, y, width, height = cv2.boundingRect((image[..., 0] > 127).view(np.uint8))
        if 0 < min(x, y) <= max(x + width, y + height) < len(image) - 30:
            ious.append(compute_iou(boxes.xyxy[0], np.array([x, y, x + width, y + height])))
    assert min(ious) > 0.8


def test_crop_dataset_does_not_cap_box_count(tmp_path):
    labels = "".join(f"0 {(index % 32 + 0.5) / 32} {(index // 32 + 0.5) / 32} .03 .03\n" for index in range(1000))
    crop_dataset = create_crop_dataset(
        tmp_path, np.zeros((320, 320, 3), np.uint8), labels, crop_size=320, fixed_input_size=True, mosaic_image_count=1
    )
    _, targets = crop_dataset[0]
    assert targets.image_index.bincount().max() >= 1000


def test_pyramid_cache_evicts_least_recently_used_image(training_data):
    files = [image.file for image in training_data.sources[0].images]
    image_bytes = 160 * 128 * 3
    cache = PyramidCache(files, capacity_bytes=2 * image_bytes)
    first, second, *_ = [cache.get_level(index, 1)[0] for index in (0, 1, 0, 2)]
    assert cache.size_bytes == 2 * image_bytes
    assert cache.get_level(0, 1)[0] is first
    assert cache.get_level(1, 1)[0] is not second


@pytest.mark.parametrize(
    ("overrides", "expects_blank_samples"),
    [({}, True), ({"initial_weights": "litchi"}, False), ({"fixed_input_size": True}, False)],
)
def test_crop_dataset_adds_blank_samples_for_untrained_network(tmp_path, overrides, expects_blank_samples):
    black_image = np.zeros((64, 64, 3), np.uint8)
    crop_dataset = create_crop_dataset(tmp_path, black_image, "0 .5 .5 .4 .4", crop_size=32, **overrides)
    box_counts = [len(boxes) for image, boxes in crop_dataset.generate_samples(200) if image.any()]
    assert (0 < len(box_counts) < 20) == expects_blank_samples
    assert not any(box_counts)
