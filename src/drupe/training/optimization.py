"""The optimizer, the learning rate schedule and the exponential moving average (EMA) of the weights."""

import copy
from functools import cached_property

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.swa_utils import get_ema_multi_avg_fn

from drupe.networks.base import Network
from drupe.training.config import TrainingConfig

_WARMUP_FRACTION = 0.03  # of the budget
_WARMUP_OFFSET = 1e-3  # gives the first step a nonzero learning rate
_FINAL_LEARNING_RATE_FRACTION = 0.02  # of the peak
_SGD_MOMENTUM = 0.937  # as in YOLOv5
_EMA_WINDOW_FRACTION = 0.05  # of the steps taken so far


class ModelEma:
    """An EMA of a network's parameters and floating-point buffers, whose window grows with the step count.

    The tensor lists are collected once, whereas timm's `ModelEmaV3` and PyTorch's `AveragedModel` traverse the
    network on each step. That happens on the first update, because `Accelerator.prepare` can reallocate the tensors.

    Attributes:
        network: The averaged copy, in evaluation mode.
    """

    def __init__(self, network: Network) -> None:
        self.network = copy.deepcopy(network).requires_grad_(False).eval()
        self._source_network = network

    def update(self, step_count: int) -> None:
        """Move the average towards the source network, after `step_count` earlier steps."""
        decay = 1 - 1 / (1 + _EMA_WINDOW_FRACTION * step_count)
        get_ema_multi_avg_fn(decay)(*self._ema_and_source_tensors, None)

    @cached_property
    def _ema_and_source_tensors(self) -> tuple[list[Tensor], list[Tensor]]:
        return _get_float_tensors(self.network), _get_float_tensors(self._source_network)


def create_optimizer(network: Network, config: TrainingConfig) -> Optimizer:
    """Create an optimizer with two groups for each learning rate scale: weights with decay, and 1-D tensors without.

    Checkpoints identify a parameter by its index, so the order of the groups is part of their format.
    """
    scale_by_parameter = {
        parameter: network.get_learning_rate_scale(name)
        for name, parameter in network.named_parameters()
        if parameter.requires_grad
    }
    groups = [
        {
            "params": [
                parameter
                for parameter, scale in scale_by_parameter.items()
                if scale == group_scale and (parameter.ndim > 1) == has_decay
            ],
            "weight_decay": config.weight_decay * has_decay,
            "lr_scale": group_scale,
        }
        for group_scale in sorted(set(scale_by_parameter.values()))
        for has_decay in (True, False)
    ]
    if config.optimizer == "sgd":
        return torch.optim.SGD(groups, config.learning_rate, momentum=_SGD_MOMENTUM, nesterov=True, foreach=True)
    return torch.optim.AdamW(groups, config.learning_rate, foreach=True)


def set_learning_rate(optimizer: Optimizer, peak_learning_rate: float, progress: float) -> None:
    """Apply linear warmup and linear decay at `progress`, the fraction of the budget that is spent."""
    factor = min((progress + _WARMUP_OFFSET) / _WARMUP_FRACTION, 1 - (1 - _FINAL_LEARNING_RATE_FRACTION) * progress)
    for group in optimizer.param_groups:
        group["lr"] = peak_learning_rate * factor * group["lr_scale"]


def _get_float_tensors(network: Network) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
