import json
import shutil
import sys

import pytest
import torch
from plugin_support import install_example, install_package, isolate_registrations
from support import create_texture, save_image
from torch import nn

import drupe
from drupe.detection.model_card import resolve_model
from drupe.errors import DrupeError, UsageError
from drupe.export.model_loading import load_network
from drupe.networks.backbone_network import BackboneNetwork
from drupe.networks.plugins import ATTENTION_PLUGINS
from drupe.networks.registry import list_network_names
from drupe.networks.yolov4 import Yolov4Config
from drupe.training.config import TrainingConfig
from drupe.training.initialization import _check_external_network, _seed_layers


@pytest.fixture(autouse=True)
def empty_registries(monkeypatch):
    isolate_registrations(monkeypatch)


class PatchBackbone(nn.Conv2d):
    def forward(self, images):
        return [super().forward(images / 255)]


class DataDependentBackbone(PatchBackbone):
    def forward(self, images):
        return super().forward(images if images.mean() > 100 else 2 * images)


def create_patch_network(num_classes):
    return BackboneNetwork(PatchBackbone(3, 8, 8, 8), {8: 8}, num_classes)


def create_zero_conv(channels):
    conv = nn.Conv2d(channels, channels, 1)
    nn.init.zeros_(conv.weight)
    return conv


def copy_model_with_network(directory, network_name):
    shutil.copytree(resolve_model("mixed").directory, directory)
    card = json.loads((directory / "card.json").read_bytes())
    (directory / "card.json").write_text(json.dumps(card | {"network": network_name}))
    return directory


def test_register_network_passes_width_multiplier_only_to_factory_that_takes_it():
    drupe.register_network("patch", create_patch_network)
    drupe.register_network("slim", Yolov4Config(backbone_width=0.5, stage_depths=(1,) * 5).create_network)
    assert drupe.create_network("patch", num_classes=3).detect(torch.zeros(1, 3, 32, 32))[1].shape[1] == 3
    assert drupe.create_network("slim", width_multiplier=0.5).backbone.stem.conv.out_channels == 8
    with pytest.raises(UsageError, match="cannot be changed"):
        drupe.create_network("patch", width_multiplier=0.5)


@pytest.mark.parametrize(("name", "expected_count"), [("yolov4-lightc-zero", 5), ("yolov5n-sl-zero", 4)])
def test_register_attention_adds_paper_networks_that_keep_its_initialization(name, expected_count):
    drupe.register_attention("zero", create_zero_conv)
    assert name in list_network_names()
    _seed_layers(network := drupe.create_network(name, width_multiplier=0.1), 0)
    zero_convs = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d) and not layer.weight.any()]
    assert len(zero_convs) == expected_count


@pytest.mark.parametrize(
    ("function_name", "name", "factory", "message"),
    [
        ("register_network", "drupe", create_patch_network, "already named 'drupe'"),
        ("register_network", "yolov5n-zero", create_patch_network, "already named"),
        ("register_network", "../outside", create_patch_network, "letters, digits"),
        ("register_attention", "se", create_zero_conv, "already named 'yolov4-lightc-se'"),
        ("register_attention", "zero", nn.Identity, "already registered"),
        ("register_attention", "instance", nn.Identity(), "an instance of Identity"),
    ],
)
def test_registration_rejects_invalid_arguments(function_name, name, factory, message):
    drupe.register_attention("zero", create_zero_conv)
    with pytest.raises(UsageError, match=message):
        getattr(drupe, function_name)(name, factory)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("plain", r"plain cannot be created.*must return a drupe.networks.base.Network, got Identity"),
        ("yolov5n-pool", r"'pool' fails with 32 channels.*input's shape"),
    ],
)
def test_create_network_reports_plugin_that_breaks_its_interface(name, message):
    drupe.register_network("plain", nn.Identity)
    drupe.register_attention("pool", lambda channels: nn.MaxPool2d(2))
    with pytest.raises(DrupeError, match=message):
        drupe.create_network(name)


def test_network_repr_distinguishes_plugins_with_equal_layers():
    """The exporter caches graphs by `repr`."""
    for name in ("first", "second"):
        drupe.register_network(name, create_patch_network)
    assert repr(drupe.create_network("first")) != repr(drupe.create_network("second"))


@pytest.mark.slow
def test_check_external_network_rejects_network_that_cannot_be_exported():
    network = BackboneNetwork(DataDependentBackbone(3, 8, 8, 8), {8: 8}, 1)
    with pytest.raises(DrupeError, match="cannot be exported to ONNX"):
        _check_external_network(network, TrainingConfig(crop_size=32))


def test_networks_command_lists_others_beside_broken_entry_point(tmp_path, monkeypatch, run_command):
    install_example(monkeypatch, tmp_path)
    install_package(monkeypatch, tmp_path, "broken", {"drupe.networks": {"mine": "broken:Net"}}, "import absent_module")
    assert {"mine", "yolov4-lightc-simam", "yolov5m-sl-simam"} < set(list_network_names())
    result = run_command("networks", "mine", "yolov4-lightc-simam", "--json")
    assert result.status == 1
    assert "cannot be loaded from broken:Net of broken" in result.stderr
    assert "absent_module" in result.stderr
    assert [row["name"] for row in result.json["networks"]] == ["yolov4-lightc-simam"]


def test_create_network_rejects_name_of_two_packages(tmp_path, monkeypatch):
    for package in ("first", "second"):
        install_package(monkeypatch, tmp_path, package, {"drupe.networks": {"mine": f"{package}:Net"}})
    with pytest.raises(DrupeError, match="uninstall all but one"):
        drupe.create_network("mine")


@pytest.mark.parametrize("network_name", ["named_by_card", "named_by_card:Net", "timm:hf-hub:owner/model"])
def test_card_never_imports_what_it_names(tmp_path, monkeypatch, run_command, network_name):
    install_package(monkeypatch, tmp_path, "named_by_card", {}, "Net = None")
    monkeypatch.setattr("timm.create_model", None)
    directory = copy_model_with_network(tmp_path / "model", network_name)
    photo = save_image(tmp_path / "photo.png", create_texture(0, (64, 64)))
    assert run_command("count", photo, "--model", directory, "--json").status == 0
    with pytest.raises(UsageError, match=r"install or register that plug-in|has no model named"):
        load_network(directory)
    assert "named_by_card" not in sys.modules


def test_serialize_omits_factory_without_import_path(monkeypatch):
    drupe.register_attention("importable", nn.Identity)
    drupe.register_attention("local", lambda channels: nn.Identity())
    references = ATTENTION_PLUGINS.serialize()
    isolate_registrations(monkeypatch)
    ATTENTION_PLUGINS.restore(references)
    assert ATTENTION_PLUGINS.list_names() == ["importable"]
