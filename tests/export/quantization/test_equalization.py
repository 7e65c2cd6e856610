import pytest
import torch

from drupe.detection.model_card import resolve_model
from drupe.export.model_loading import load_network
from drupe.export.onnx_export import stack_images
from drupe.export.quantization.equalization import equalize_activation_ranges
from drupe.networks.registry import create_network
from drupe.synthetic.canopy import draw_canopy


@pytest.fixture(scope="module")
def images():
    return stack_images([draw_canopy("litchi", 5, (128, 96), 24, seed)[0] for seed in range(2)]).float()


@torch.no_grad()
def compute_median_relative_range(block, images):
    channel_ranges = block(images).abs().amax((0, 2, 3))
    return (channel_ranges / channel_ranges.max()).median()


@torch.no_grad()
def test_equalization_preserves_function_and_balances_ranges(images):
    network = load_network(resolve_model("litchi").directory)
    expected_outputs, initial_range = network.detect(images), compute_median_relative_range(network.stem[0], images)
    equalize_activation_ranges(network, images)
    torch.testing.assert_close(network.detect(images), expected_outputs, atol=1e-3, rtol=1e-4)
    assert initial_range < 0.5
    assert compute_median_relative_range(network.stem[0], images) > 0.99


def test_equalization_skips_activations_that_do_not_commute_with_scaling(images):
    network = create_network("yolov5n", 1, 0.25).eval()  # SiLU
    expected_tensors = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    equalize_activation_ranges(network, images)
    torch.testing.assert_close(dict(network.state_dict()), expected_tensors, atol=0, rtol=0)
