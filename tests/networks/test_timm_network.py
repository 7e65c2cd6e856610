import pytest
import torch
from pretrained_stub import standardize_images, stub_hub
from support import save_synthetic_dataset

import drupe
from drupe.errors import UsageError
from drupe.export.model_loading import load_network
from drupe.networks.base import BatchTargets


@torch.no_grad()
def test_timm_network_imagenet_features_match_timm(monkeypatch, tmp_path):
    model = stub_hub(monkeypatch, tmp_path, "test_resnet.r160_in1k")
    network = drupe.create_network("timm:test_resnet.r160_in1k")
    assert network.load_imagenet_backbone(None)
    images = 255 * torch.rand(1, 3, 64, 96)
    expected = model.forward_features(standardize_images(images, model))
    torch.testing.assert_close(network.eval().backbone(images)[-1], expected, rtol=1e-3, atol=1e-3)


@torch.no_grad()
def test_timm_backbone_runs_fixed_size_model_on_each_window():
    backbone = drupe.create_network("timm:test_vit").backbone.eval()
    images = 255 * torch.rand(2, 3, 192, 320)
    (features,) = backbone(images)
    assert features.shape == (2, 64, 12, 20)
    expected = backbone.model(standardize_images(images[1:, :, :160, 160:], backbone.model))[0]
    torch.testing.assert_close(features[1:, :, :10, 10:], expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("model_name", ["test_efficientnet", "test_convnext", "test_vit", "test_mambaout"])
def test_timm_network_loss_gives_every_parameter_a_gradient(model_name):
    network = drupe.create_network(f"timm:{model_name}", num_classes=2)
    targets = BatchTargets(torch.tensor([0]), torch.tensor([1]), torch.tensor([[10.0, 10, 40, 40]]))
    sum(network(255 * torch.rand(2, 3, 64, 96), targets).values()).backward()
    assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []


@pytest.mark.parametrize("model_name", ["hf-hub:owner/model", "local-dir:.", "resnet18.unknown_tag", "resnet19", ""])
def test_timm_network_rejects_name_that_timm_does_not_define(monkeypatch, model_name):
    monkeypatch.setattr("timm.create_model", None)
    with pytest.raises(UsageError, match="has no model named"):
        drupe.create_network(f"timm:{model_name}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "model_name", ["test_resnet.r160_in1k", "test_vit.r160_in1k", "tf_mobilenetv3_small_minimal_100.in1k"]
)
def test_timm_network_trains_counts_and_loads_without_download(tmp_path, monkeypatch, run_command, model_name):
    stub_hub(monkeypatch, tmp_path, model_name)
    data = save_synthetic_dataset(tmp_path / "data", {"train": 2, "val": 1})
    options = "--network", f"timm:{model_name}", "--from", "imagenet", "--epochs", 2, "--batch", 2, "--crop", 64
    assert run_command("train", data, *options, "--out", tmp_path / "model").status == 0
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    assert len(run_command("count", data, "--model", tmp_path / "model", "--json").json["files"]) == 3
    assert load_network(tmp_path / "model").name == f"timm:{model_name}"
