import numpy as np
import pytest
from support import save_synthetic_dataset

from drupe.datasets.reader import read_dataset
from drupe.training.config import TrainingConfig
from drupe.training.data import build_training_data


def test_build_training_data_holds_out_a_strip_of_each_of_two_images(tmp_path):
    dataset = read_dataset(save_synthetic_dataset(tmp_path, {"": 2}, (480, 128)))
    data = build_training_data([dataset], TrainingConfig())
    for image, training, validation in zip(dataset.images, data.sources[0].images, data.validation_images, strict=True):
        boundary_x = training.file.size_wh[0]
        assert boundary_x + validation.file.size_wh[0] == 480
        assert len(validation.boxes) >= 1
        assert len(training.boxes) >= 4
        assert np.abs(validation.file.decode()[0] - image.file.decode()[0][:, boundary_x:].astype(int)).mean() < 3
        assert validation.boxes.xyxy[:, 2].max() + boundary_x == pytest.approx(image.boxes.xyxy[:, 2].max())
