"""Cross-layer equalization (Nagel et al. 2019), applied to activation ranges.

In int8, the channels of an activation share one quantization range. The first layer's brightness channels span ten
times the range of its detail channels, which would be left with only a few quantization levels.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from drupe.networks.activation_stats import sum_layer_statistics
from drupe.networks.base import Network
from drupe.networks.blocks import ConvNormAct

_MAX_GAIN = 16
_DENSE_GAIN_EXPONENT = 0.5  # before a dense convolution, the full gain would move the imbalance into its weights


@torch.no_grad()
def equalize_activation_ranges(network: Network, images: Tensor) -> None:
    """Amplify the channels with small ranges in place, without changing the function that `network` computes.

    A block's output is scaled only if its activation is positively homogeneous and a single convolution consumes it.
    That convolution's weights are divided by the same gains.

    Args:
        network: A network in evaluation mode.
        images: (count, 3, height, width) calibration images from 0 to 255.
    """
    consumer_by_producer = {
        producer: consumer.conv
        for sequence in network.modules()
        if isinstance(sequence, nn.Sequential)
        for producer, consumer in pairwise(sequence)
        if isinstance(producer, ConvNormAct) and isinstance(consumer, ConvNormAct)
        if isinstance(producer.activation, nn.ReLU | nn.Identity)
    }
    ranges_by_producer = sum_layer_statistics(network, images, consumer_by_producer, _compute_channel_ranges)
    for producer, consumer in consumer_by_producer.items():
        channel_ranges = ranges_by_producer[producer]
        gain = (channel_ranges.max() / (channel_ranges + 1e-12)).clamp(1, _MAX_GAIN)
        gain = gain**_DENSE_GAIN_EXPONENT if consumer.groups == 1 else gain
        producer.norm.weight.mul_(gain)
        producer.norm.bias.mul_(gain)
        consumer.weight.div_(gain.view(-1, consumer.weight.shape[1], 1, 1))


def _compute_channel_ranges(block: ConvNormAct, features: Tensor, output: Tensor) -> Tensor:
    return output.abs().amax((0, 2, 3))
