"""Layers that YOLOv3, YOLOv4 and YOLOv4-tiny share."""

from functools import partial

from torch import nn

from drupe.networks.blocks import ConvNormAct, create_leaky_relu

ConvNormLeaky = partial(ConvNormAct, activation=create_leaky_relu)  # "CBL" in the papers


def create_conv_set(in_channels: int, out_channels: int, depth: int) -> nn.Sequential:
    """Create an odd number `depth` of convolutions, alternately 1×1 to `out_channels` and 3×3 to twice as many."""
    layers = [ConvNormLeaky(in_channels, out_channels)]
    for _ in range(depth // 2):
        layers += [ConvNormLeaky(out_channels, 2 * out_channels, 3), ConvNormLeaky(2 * out_channels, out_channels)]
    return nn.Sequential(*layers)
