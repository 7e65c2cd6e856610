import torch
from pretrained_stub import stub_hub

from drupe.networks.drupe_net import IMAGENET_BACKBONE
from drupe.networks.registry import create_network


def test_imagenet_backbone_loads_corresponding_mobilenet_tensors(monkeypatch, tmp_path):
    mobilenet = stub_hub(monkeypatch, tmp_path, IMAGENET_BACKBONE)
    monkeypatch.setattr("drupe.networks.drupe_net._STEM_DISTILLATION_STEPS", 2)
    network = create_network("drupe-v1")
    initial_stem_weight = network.stem[0].conv.weight.clone()

    assert network.load_imagenet_backbone(lambda: 255 * torch.rand(4, 3, 32, 32))

    for stage, mobilenet_stage in ((network.stage8, mobilenet.blocks[1]), (network.stage16, mobilenet.blocks[2][:5])):
        torch.testing.assert_close(list(stage.state_dict().values()), list(mobilenet_stage.state_dict().values()))
    assert not torch.equal(network.stem[0].conv.weight, initial_stem_weight)


def test_default_network_prunes_the_imagenet_backbone(monkeypatch, tmp_path):
    mobilenet = stub_hub(monkeypatch, tmp_path, IMAGENET_BACKBONE)
    monkeypatch.setattr("drupe.networks.drupe_net._STEM_DISTILLATION_STEPS", 2)
    network = create_network("drupe")

    assert network.load_imagenet_backbone(lambda: 255 * torch.rand(4, 3, 64, 64))

    kept_filters, all_filters = network.stage8[0].conv.weight.flatten(1), mobilenet.blocks[1][0].conv.weight.flatten(1)
    assert (kept_filters[:, None] == all_filters).all(2).any(1).all()


def test_frozen_stem_stays_in_evaluation_mode():
    network = create_network("drupe")
    network.freeze_stem()
    network.train()
    assert not network.stem.training
    assert network.stage8.training
