"""Weight rounding with error compensation (GPTQ, Frantar et al. 2023).

Neighboring pixels are strongly correlated, so the first layer's edge filters depend on weights that sum to zero.
Rounding to nearest breaks that, and loses more accuracy than all the rest of int8 quantization.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from drupe.networks.activation_stats import sum_layer_statistics
from drupe.networks.base import Network

_MAX_FAN_IN = 600  # in wider layers, rounding errors average out
_HESSIAN_DAMPING = 1e-4  # relative to the mean of the diagonal
_PATCH_SAMPLING_STRIDE = 2


@torch.no_grad()
def round_weights(network: Network, images: Tensor, max_level: int) -> None:
    """Round convolution weights in place to a symmetric integer grid for each output channel.

    Only pointwise, strided and grouped convolutions with a small fan-in are rounded.

    Args:
        network: A network in evaluation mode.
        images: (count, 3, height, width) calibration images from 0 to 255.
        max_level: The integer that a channel's largest absolute weight maps to.
    """
    layers = [
        layer
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d) and layer.weight[0].numel() <= _MAX_FAN_IN
        if layer.kernel_size[0] == 1 or layer.stride[0] > 1 or layer.groups > 1
    ]
    for layer, hessian in sum_layer_statistics(network, images, layers, _compute_hessian).items():
        grouped_weight = layer.weight.reshape(layer.groups, -1, hessian.shape[-1]).double()
        layer.weight.copy_(_round_with_compensation(grouped_weight, hessian, max_level).view_as(layer.weight))


def _compute_hessian(layer: nn.Conv2d, features: Tensor, output: Tensor) -> Tensor:
    """Return the (groups, fan_in, fan_in) second moment of the input patches. In fp32 it drifts on large images."""
    padded_features = functional.pad(features, [layer.kernel_size[0] // 2] * 4, "replicate")
    patches = functional.unfold(padded_features, layer.kernel_size, stride=_PATCH_SAMPLING_STRIDE).double()
    patches = patches.transpose(0, 1).flatten(1).unflatten(0, (layer.groups, -1))
    return patches @ patches.mT


def _round_with_compensation(weight: Tensor, hessian: Tensor, max_level: int) -> Tensor:
    """Round a (groups, out_channels, fan_in) `weight` in place by columns, compensating errors in later columns."""
    damping = _HESSIAN_DAMPING * hessian.diagonal(0, 1, 2).mean(1)[:, None, None] + 1e-12
    inverse_hessian = torch.linalg.inv(hessian + damping * torch.eye(hessian.shape[1]))
    cholesky_factor = torch.linalg.cholesky(inverse_hessian, upper=True)
    max_magnitude, max_column = weight.abs().max(2)
    scale, original_weight = (max_magnitude / max_level).clamp(min=1e-30), weight.clone()
    for column in range(weight.shape[2]):
        rounded_column = (weight[..., column] / scale).round().clamp(-max_level, max_level) * scale
        # The largest weight must not change, because the quantizer derives the scale from it.
        rounded_column = torch.where(max_column == column, original_weight[..., column], rounded_column)
        error = (weight[..., column] - rounded_column) / cholesky_factor[:, None, column, column]
        weight[..., column:] -= error[..., None] * cholesky_factor[:, None, column, column:]
    return weight
