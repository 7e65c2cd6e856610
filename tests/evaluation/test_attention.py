"""Attention heat maps."""

import json

import numpy as np
import pytest
import torch
from support import create_texture, save_synthetic_dataset

import drupe
from drupe.detection.model_card import ModelCard
from drupe.errors import UsageError
from drupe.export.model_loading import encode_tensors
from drupe.networks.attention_maps import compute_attention_maps

pytestmark = pytest.mark.usefixtures("stub_runtime")

WIDTH_MULTIPLIER = 0.125


def create_cbam_network(name):
    """The spatial gates start as constants, so their normalization gets a scale."""
    torch.manual_seed(0)
    network = drupe.create_network(name, 1, WIDTH_MULTIPLIER).eval()
    for parameter_name, parameter in network.named_parameters():
        if parameter_name.endswith("spatial.conv.bn.weight"):
            torch.nn.init.constant_(parameter, 3)
    return network


@pytest.mark.parametrize("name", ["yolov4-lightc-cbam", "yolov5-litchi"])
def test_attention_maps_are_the_factors_that_blocks_apply(name):
    network, image = create_cbam_network(name), create_texture(0, (96, 64))
    block_name = next(iter(compute_attention_maps(network, image)))
    tensors = []
    spatial_block = network.get_submodule(f"{block_name}.spatial")
    spatial_block.register_forward_hook(lambda module, inputs, output: tensors.extend([inputs[0], output]))
    weights = compute_attention_maps(network, image)[block_name]
    np.testing.assert_allclose(tensors[0].numpy() * weights, tensors[1].numpy(), rtol=1e-6)
    assert weights.shape[1] / weights.shape[0] == 1.5
    assert not spatial_block.gate._forward_hooks


def test_evaluate_model_samples_attention_of_cbam_models_only(tmp_path):
    data, model_directory = save_synthetic_dataset(tmp_path / "data", {"val": 1}), tmp_path / "model"
    card = ModelCard("yolov4-lightc-cbam", ["litchi"], 32, 24, 0.5, width=WIDTH_MULTIPLIER)
    model_directory.mkdir()
    (model_directory / "card.json").write_text(json.dumps(card.to_dict()))
    (model_directory / "model.onnx").touch()
    (model_directory / "weights.safetensors").write_bytes(
        encode_tensors(create_cbam_network(card.network).state_dict())
    )
    result = drupe.evaluate_model(data, ["apple", model_directory], tmp_path / "out", attention=True)
    assert [path.name for path in (tmp_path / "out").glob("attention*")] == ["attention-2.png"]
    (sample,) = result.evaluations[1].attention_samples
    assert len(sample.maps) == 5
    x, y = sample.ground_truth.center_xy.astype(int).T
    assert np.median(sample.crop[y, x, 0].astype(int) - sample.crop[y, x, 1]) > 30  # the labels are on red fruit
    assert "CBAM" in result.plot("attention").get_suptitle()
    with pytest.raises(UsageError, match="network with CBAM"):
        drupe.evaluate_model(data, "apple", attention=True)
