import copy
from types import SimpleNamespace

import pytest
import torch

from drupe.networks.registry import create_network
from drupe.training.config import TrainingConfig
from drupe.training.crop_dataset import CropDataset
from drupe.training.trainer import Trainer


@pytest.mark.parametrize(("ground_truth_count", "expected_index"), [(10, 2), (100, 1), (10_000, 0)])
def test_trainer_keeps_earlier_weights_only_beyond_sampling_noise(
    tmp_path, training_data, ground_truth_count, expected_index
):
    config = TrainingConfig("yolov4-tiny", 0.1, epochs=3, batch_size=2, crop_size=64, keep_best=True)
    network, crop_dataset = create_network(config.network, 1, 0.1), CropDataset(training_data.sources, config)
    trainer, snapshots = Trainer(network, None, crop_dataset, 2, config, tmp_path, {}), []

    def validate(ema_network):
        ap50 = (0.9, 0.85, 0.1)[len(snapshots)]
        snapshots.append(copy.deepcopy(ema_network.state_dict()))
        return SimpleNamespace(ap50=ap50, ap50_95=0, ground_truth_count=ground_truth_count)

    trainer.fit(validate, lambda progress, state: None)
    torch.testing.assert_close(trainer.final_network.state_dict(), snapshots[expected_index], rtol=0, atol=0)
