"""Attention blocks by name. Each preserves the shape of its input."""

import math
from collections.abc import Callable
from functools import partial

import torch
from timm.layers.cbam import CbamModule
from timm.layers.coord_attn import CoordAttn
from timm.layers.eca import EcaModule
from timm.layers.squeeze_excite import SEModule
from torch import Tensor, nn

from drupe.errors import UsageError
from drupe.networks.plugins import ATTENTION_PLUGINS, convert_errors

_REDUCTION_RATIO = 16
_FREQUENCIES_PER_AXIS = 4
_PROBE_SIZE_HW = (6, 10)


class FrequencyChannelAttention(nn.Module):
    """FcaNet (Qin et al. 2021): each of 16 channel groups is pooled with one of the lowest 4×4 DCT frequencies."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        hidden_channels = max(1, channels // _REDUCTION_RATIO)
        self.gate = nn.Sequential(
            nn.Linear(channels, hidden_channels, bias=False),
            nn.ReLU(),
            nn.Linear(hidden_channels, channels, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, features: Tensor) -> Tensor:
        group_index = torch.arange(self.channels, device=features.device) * _FREQUENCIES_PER_AXIS**2 // self.channels
        vertical_basis = _compute_dct_basis(group_index // _FREQUENCIES_PER_AXIS, features.shape[2])
        horizontal_basis = _compute_dct_basis(group_index % _FREQUENCIES_PER_AXIS, features.shape[3])
        pooled_features = ((features * horizontal_basis[:, None]).mean(3) * vertical_basis).mean(2)
        return features * self.gate(pooled_features)[..., None, None]


def _compute_dct_basis(frequency: Tensor, length: int) -> Tensor:
    """Return the (len(frequency), length) DCT-II basis functions, each with a mean square of 1."""
    position = (torch.arange(length, device=frequency.device).float() + 0.5) / length
    frequency = frequency[:, None].float()
    return torch.cos(math.pi * frequency * position) * (1 + frequency.clamp(max=1)).sqrt()


def _create_coordinate_attention(channels: int) -> nn.Module:
    module = CoordAttn(channels, rd_channels=max(8, channels // 32), bias=True)
    module.conv1.bias = None  # redundant before batch normalization; only the gates have biases
    return module


def _create_cbam(channels: int) -> nn.Module:
    module = CbamModule(channels, rd_channels=max(2, channels // _REDUCTION_RATIO))
    nn.init.zeros_(module.get_parameter("spatial.conv.bn.weight"))  # a random spatial gate stalls early training
    return module


ATTENTION_FACTORIES: dict[str, Callable[[int], nn.Module]] = {
    "se": partial(SEModule, bias=False),
    "ca": _create_coordinate_attention,
    "eca": EcaModule,
    "cbam": _create_cbam,
    "fca": FrequencyChannelAttention,
}


class PluginAttention(nn.Sequential):
    """Marks a block from outside Drupe, which keeps the initial weights that its factory gave it."""


def create_attention(name: str | None, channels: int) -> nn.Module:
    """Create the block that `name` selects from `ATTENTION_FACTORIES` or the plug-ins, or an identity for None.

    Raises:
        DrupeError: A plug-in fails, or changes the shape of its input.
    """
    if not name:
        return nn.Identity()
    if name in ATTENTION_FACTORIES:
        return ATTENTION_FACTORIES[name](channels)
    if name not in ATTENTION_PLUGINS.list_names():
        raise UsageError(f"no attention block is named {name!r}; install or register the plug-in that defines it")
    factory = ATTENTION_PLUGINS.load_factory(name)
    with convert_errors(f"the attention block {name!r} fails with {channels} channels"), torch.no_grad():
        block = PluginAttention(factory(channels))
        input_shape = (2, channels, *_PROBE_SIZE_HW)
        if (output_shape := tuple(block.eval()(torch.ones(input_shape)).shape)) != input_shape:
            raise ValueError(f"the output must have the input's shape {input_shape}, got {output_shape}")
    return block.train()
