import shutil

import pytest
import torch
from pretrained_stub import stub_hub
from safetensors.torch import load_file, save_file

from drupe.detection.model_card import WEIGHTS_FILE, resolve_model
from drupe.errors import DrupeError, UsageError
from drupe.export.model_loading import load_network
from drupe.networks.drupe_net import IMAGENET_BACKBONE
from drupe.networks.registry import create_network
from drupe.training.config import TrainingConfig
from drupe.training.crop_dataset import CropDataset
from drupe.training.initialization import initialize_network


@pytest.fixture
def initialize(training_data, monkeypatch):
    monkeypatch.setattr("drupe.training.initialization._SAMPLE_COUNT", 16)

    def initialize_from(initial_weights, network="drupe", num_classes=1):
        config = TrainingConfig(network, initial_weights=str(initial_weights), crop_size=64)
        return initialize_network(config, num_classes, CropDataset(training_data.sources, config), is_resuming=False)

    return initialize_from


@pytest.mark.parametrize("prefix", ["", "backbone.", "trunk."], ids=["bare", "current", "format-1"])
def test_initialize_network_loads_backbone_file(tmp_path, initialize, prefix):
    expected = create_network("yolov5n").backbone.state_dict()
    save_file({prefix + name: tensor for name, tensor in expected.items()}, tmp_path / "backbone.safetensors")
    actual = initialize(tmp_path / "backbone.safetensors", "yolov5n-sl-cbam").backbone.state_dict()
    torch.testing.assert_close({name: actual[name] for name in expected}, dict(expected), rtol=0, atol=0)


def test_initialize_network_rejects_file_without_matching_weights(tmp_path, initialize):
    save_file({"other.weight": torch.zeros(2, 2)}, tmp_path / "other.safetensors")
    with pytest.raises(UsageError, match="no weight matches"):
        initialize(tmp_path / "other.safetensors")


def test_initialize_network_rejects_model_with_unmatched_tensor_name(tmp_path, initialize):
    directory = shutil.copytree(resolve_model("mixed").directory, tmp_path / "model")
    tensors = {
        name.replace("stage8", "renamed"): tensor for name, tensor in load_file(directory / WEIGHTS_FILE).items()
    }
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, tmp_path / WEIGHTS_FILE)
    shutil.move(tmp_path / WEIGHTS_FILE, directory / WEIGHTS_FILE)
    with pytest.raises(DrupeError, match="renamed"):
        initialize(directory)


def test_initialize_network_reinitializes_only_class_predictor_for_other_class_count(initialize):
    expected = load_network(resolve_model("mixed").directory).state_dict()
    actual = initialize("mixed", num_classes=3).state_dict()
    changed_names = {name for name in expected if not torch.equal(actual[name], expected[name])}
    assert changed_names == {"head.class_predictor.weight", "head.class_predictor.bias"}


def test_initialize_network_copies_imagenet_stages_and_distills_stem(initialize, monkeypatch, tmp_path):
    mobilenet = stub_hub(monkeypatch, tmp_path, IMAGENET_BACKBONE)
    monkeypatch.setattr("drupe.networks.drupe_net._STEM_DISTILLATION_STEPS", 3)
    network, random_network = initialize("imagenet", "drupe-v1"), initialize("scratch", "drupe-v1")
    assert torch.equal(network.stage8[0].conv.weight, mobilenet.blocks[1][0].conv.weight)
    assert not torch.equal(network.stem[0].conv.weight, random_network.stem[0].conv.weight)


def test_initialize_network_reports_failed_imagenet_download(initialize, monkeypatch):
    def fail_download(repository, filename):
        raise OSError("offline")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)
    with pytest.raises(DrupeError, match="could not be downloaded: offline"):
        initialize("imagenet")
