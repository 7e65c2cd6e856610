import pytest
import torch

from drupe.networks.registry import create_network
from drupe.training.config import TrainingConfig
from drupe.training.optimization import ModelEma, create_optimizer, set_learning_rate


@pytest.mark.parametrize(("step_count", "expected"), [(0, 1.0), (20, 0.5), (180, 0.1)])
def test_model_ema_window_grows_with_step_count(step_count, expected):
    network = torch.nn.BatchNorm1d(1)
    ema = ModelEma(network)
    network.bias.data.fill_(1)
    network.running_mean.fill_(1)
    ema.update(step_count)
    assert ema.network.bias.item() == pytest.approx(expected)
    assert ema.network.running_mean.item() == pytest.approx(expected)


def test_model_ema_follows_tensors_reallocated_before_first_update():
    network = torch.nn.BatchNorm1d(1)
    ema = ModelEma(network)
    network.bias.data = torch.ones(1)
    ema.update(0)
    assert ema.network.bias.item() == 1


def test_create_optimizer_decays_only_multidimensional_trainable_parameters():
    network = create_network("drupe")
    network.freeze_stem()
    decayed, undecayed = create_optimizer(network, TrainingConfig(weight_decay=0.1)).param_groups
    assert decayed["weight_decay"] == 0.1
    assert undecayed["weight_decay"] == 0
    assert {parameter.ndim for parameter in undecayed["params"]} == {1}
    assert {*decayed["params"], *undecayed["params"]} == {*network.parameters()} - {*network.stem.parameters()}


@pytest.mark.parametrize(("progress", "expected"), [(0.014, 0.5), (0.5, 0.51), (1, 0.02)])
def test_set_learning_rate_warms_up_and_decays_linearly(progress, expected):
    optimizer = torch.optim.SGD([{"params": [torch.zeros(1)], "lr_scale": 0.5}])
    set_learning_rate(optimizer, 2.0, progress)
    assert optimizer.param_groups[0]["lr"] == pytest.approx(expected)
