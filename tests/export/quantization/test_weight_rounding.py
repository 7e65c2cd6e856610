import copy

import pytest
import torch
from support import create_texture
from torch import nn
from torch.nn import functional

from drupe.export.onnx_export import stack_images
from drupe.export.quantization.weight_rounding import round_weights

MAX_LEVEL = 64


class SingleLayerNetwork(nn.Sequential):
    detect = nn.Sequential.forward


def create_images(seeds):
    return stack_images([create_texture(seed, (96, 96)) for seed in seeds]).float()


def compute_scale(weight):
    return weight.abs().amax((1, 2, 3), keepdim=True) / MAX_LEVEL


@pytest.fixture(params=[{"kernel_size": 4, "stride": 4}, {"kernel_size": 3, "groups": 3}], ids=["patch", "grouped"])
def original_and_rounded_layer(request):
    torch.manual_seed(0)
    layer = nn.Conv2d(3, 24, bias=False, **request.param).requires_grad_(False)
    rounded_layer = copy.deepcopy(layer)
    round_weights(SingleLayerNetwork(rounded_layer), create_images(range(6)), MAX_LEVEL)
    return layer, rounded_layer


def test_rounded_weights_lie_on_original_grid(original_and_rounded_layer):
    layer, rounded_layer = original_and_rounded_layer
    torch.testing.assert_close(compute_scale(rounded_layer.weight), compute_scale(layer.weight))
    levels = rounded_layer.weight / compute_scale(layer.weight)
    torch.testing.assert_close(levels, levels.round(), atol=1e-4, rtol=0)


def test_rounding_has_lower_output_error_than_nearest(original_and_rounded_layer):
    layer, rounded_layer = original_and_rounded_layer
    nearest_layer, scale = copy.deepcopy(layer), compute_scale(layer.weight)
    nearest_layer.weight.copy_((layer.weight / scale).round() * scale)
    held_out_images = create_images(range(6, 8))
    expected_output = layer(held_out_images)
    error = functional.mse_loss(rounded_layer(held_out_images), expected_output)
    assert error < functional.mse_loss(nearest_layer(held_out_images), expected_output) / 2
