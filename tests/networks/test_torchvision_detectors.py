import timm
import torch
import torchvision
from pretrained_stub import randomize_batch_norms, standardize_images
from torch import nn

from drupe.networks.registry import create_network


def create_unallocated_network(name, backbone_name):
    with torch.device("meta"):
        network = create_network(name)
    return network, network.get_submodule(backbone_name).to_empty(device="cpu").eval()


def stub_pretrained_model(monkeypatch, model):
    monkeypatch.setattr("drupe.networks.torchvision_detectors.load_pretrained_model", lambda name, **options: model)


@torch.no_grad()
def test_faster_rcnn_imagenet_backbone_matches_timm(monkeypatch):
    torch.manual_seed(0)
    stub_pretrained_model(monkeypatch, resnet := randomize_batch_norms(timm.create_model("resnet50", num_classes=0)))
    network, backbone = create_unallocated_network("faster-rcnn", "model.backbone.body")
    assert network.load_imagenet_backbone(None)
    images = 255 * torch.rand(1, 3, 64, 64)
    actual = backbone(network.model.transform.normalize(images / 255))["3"]
    torch.testing.assert_close(actual, resnet.forward_features(standardize_images(images, resnet)))


@torch.no_grad()
def test_ssd_imagenet_backbone_matches_torchvision_vgg(monkeypatch):
    torch.manual_seed(0)
    with torch.device("meta"):
        vgg, timm_vgg = torchvision.models.vgg16(), timm.create_model("vgg16.tv_in1k")
    for parameter in vgg.features.to_empty(device="cpu").parameters():
        nn.init.kaiming_uniform_(parameter) if parameter.ndim > 1 else parameter.uniform_(-0.1, 0.1)
    timm_vgg.features.load_state_dict(vgg.features.state_dict(), assign=True)
    stub_pretrained_model(monkeypatch, timm_vgg)
    network, backbone = create_unallocated_network("ssd", "model.backbone")
    assert network.load_imagenet_backbone(None)

    images = 255 * torch.rand(1, 3, 34, 34)
    backbone.features[0].padding = vgg.features[0].padding = (0, 0)  # the two pad with slightly different colors
    actual = backbone.extra[0][:7](backbone.features(network.model.transform.normalize(images / 255)))
    torch.testing.assert_close(actual, vgg.features[:30](standardize_images(images, timm_vgg)), rtol=1e-3, atol=1e-3)


def test_ssd_lowers_learning_rate_of_pretrained_layers_only():
    with torch.device("meta"):
        network = create_network("ssd")
    names = [f"model.backbone.{layer}.weight" for layer in ("features.0", "features.21", "extra.0.5", "extra.1.0")]
    assert list(map(network.get_learning_rate_scale, names)) == [1, 1, 1, 1]
    network.is_imagenet_initialized = True
    assert list(map(network.get_learning_rate_scale, names)) == [0, 0.1, 0.1, 1]
