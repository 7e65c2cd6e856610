import torch

from drupe.networks.blocks import ConvNormAct
from drupe.networks.pruning import load_pruned_weights
from drupe.networks.registry import create_network


def test_pruning_preserves_the_output_when_the_removed_channels_are_duplicates():
    torch.manual_seed(0)
    source, network = create_network("drupe-v1").eval(), create_network("drupe").eval()
    network.context = None
    for name, block in source.named_modules():
        if isinstance(block, ConvNormAct):
            torch.nn.init.kaiming_normal_(block.conv.weight)
            torch.nn.init.normal_(block.norm.bias, std=0.3)
            distinct_count = network.get_submodule(name).conv.out_channels
            for tensor in (block.conv.weight, block.norm.bias):
                tensor.data = tensor.data[torch.arange(len(tensor)) % distinct_count]
    images = torch.rand(8, 3, 192, 192)

    load_pruned_weights(network, source, images[:6])

    with torch.no_grad():
        actual, expected = network.extract_features(images[6:]), source.extract_features(images[6:])
    assert (actual - expected).norm() < 0.01 * (expected - expected.mean((0, 2, 3), keepdim=True)).norm()
