import pytest
import timm
import torch
from pretrained_stub import randomize_batch_norms, standardize_images
from torch import nn

from drupe.networks.blocks import ConvNormAct
from drupe.networks.darknet_weights import load_darknet_weights
from drupe.networks.registry import create_network


@pytest.fixture
def load_darknet(monkeypatch):
    """Return a function that loads a backbone from random weights, and returns it with timm's model."""

    def load_backbone(network_name, model_name):
        torch.manual_seed(0)
        darknet = randomize_batch_norms(timm.create_model(model_name))
        monkeypatch.setattr("drupe.networks.darknet_weights.load_pretrained_model", {model_name: darknet}.__getitem__)
        with torch.device("meta"):
            network = create_network(network_name)
        network.backbone.to_empty(device="cpu")
        for stage in network.backbone.stages:  # the other layers are overwritten entirely
            stage[0].conv.reset_parameters()
            stage[0].norm.reset_parameters()
        assert load_darknet_weights(network)
        return network.backbone.eval(), darknet

    return load_backbone


@torch.no_grad()
def compute_feature_maps(backbone, darknet):
    """Return the stage outputs of both. Drupe pads an image with black, and so the reference's input is padded too."""
    images = 255 * torch.rand(1, 3, 64, 64)
    stem_conv = darknet.stem.conv1.conv
    padded_images, stem_conv.padding = nn.functional.pad(images, 2 * stem_conv.padding), (0, 0)
    expected_maps = [darknet.stem(standardize_images(padded_images, darknet))]
    for stage in darknet.stages:
        expected_maps.append(stage(expected_maps[-1]))
    return backbone(images), expected_maps[1:]


def use_timm_leaky_relu(backbone):
    for layer in backbone.modules():
        if isinstance(layer, ConvNormAct):
            layer.activation = nn.LeakyReLU(0.01)


def assert_maps_equal(actual_maps, expected_maps):
    torch.testing.assert_close(actual_maps, expected_maps, rtol=0.005, atol=0.005)


def test_yolov5m_backbone_matches_timm(load_darknet):
    assert_maps_equal(*compute_feature_maps(*load_darknet("yolov5m-sl", "cs3darknet_focus_m.c2ns_in1k")))


def test_yolov5s_backbone_matches_timm_without_surplus_blocks(load_darknet):
    backbone, darknet = load_darknet("yolov5s", "cs3darknet_focus_s.ra4_e3600_r256_in1k")
    del darknet.stages[1].blocks[2], darknet.stages[2].blocks[3]
    assert_maps_equal(*compute_feature_maps(backbone, darknet))


def test_yolov3_backbone_matches_timm_with_equal_activations(load_darknet):
    backbone, darknet = load_darknet("yolov3", "darknet53.c2ns_in1k")
    use_timm_leaky_relu(backbone)
    assert_maps_equal(*compute_feature_maps(backbone, darknet))


def test_yolov4_backbone_matches_timm_with_equal_activations_and_approximates_it_with_mish(load_darknet):
    backbone, darknet = load_darknet("yolov4", "cspdarknet53.ra_in1k")
    stem_padding = darknet.stem.conv1.conv.padding
    for actual, expected in list(zip(*compute_feature_maps(backbone, darknet), strict=True))[:3]:
        assert torch.corrcoef(torch.stack([actual.flatten(), expected.flatten()]))[0, 1] > 0.8

    darknet.stem.conv1.conv.padding = stem_padding
    use_timm_leaky_relu(backbone)
    actual_maps, expected_maps = compute_feature_maps(backbone, darknet)
    assert_maps_equal([features / 8 for features in actual_maps], expected_maps)


@pytest.mark.parametrize("name", ["yolov5n", "yolov4-lightc-cbam", "yolov4-tiny"])
def test_load_darknet_weights_declines_backbone_without_public_weights(monkeypatch, name):
    monkeypatch.setattr("drupe.networks.darknet_weights.load_pretrained_model", None)
    with torch.device("meta"):
        assert not load_darknet_weights(create_network(name))
