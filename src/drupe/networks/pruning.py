"""Channel pruning with least-squares reconstruction (Optimal Brain Surgeon, Hassibi et al. 1993)."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from drupe.networks.activation_stats import sum_layer_statistics
from drupe.networks.base import Network
from drupe.networks.blocks import ConvNormAct

_DAMPING = 1e-5  # relative to the mean variance


@torch.no_grad()
def load_pruned_weights(network: Network, source: Network, images: Tensor) -> None:
    """Load the weights of `source` into `network`, which has fewer hidden channels and may have more layers.

    Args:
        network: The network to initialize in place.
        source: The wider network, which is not modified.
        images: (count, 3, height, width) images from 0 to 255, on which the remaining weights are refitted.
    """
    source = copy.deepcopy(source).eval()
    chains = list(_find_chains(source))
    moments = sum_layer_statistics(
        source, images, [source.get_submodule(chain[-1]) for chain in chains], _compute_input_moments
    )
    for chain in chains:
        *producers, consumer = map(source.get_submodule, chain)
        channel_count = network.get_parameter(f"{chain[-1]}.conv.weight").shape[1]
        is_kept = _prune_input_channels(consumer, moments[consumer], channel_count)
        for block in producers:
            for tensor in block.state_dict(keep_vars=True).values():
                tensor.data = tensor.data[is_kept] if tensor.ndim else tensor.data
    network.load_state_dict(source.state_dict(), strict=False)


def _find_chains(network: Network) -> Iterator[list[str]]:
    """Yield the names of consecutive blocks: a dense convolution, any depthwise ones, and a pointwise consumer."""
    for prefix, sequence in network.named_modules():
        chain: list[str] = []
        for name, block in sequence.named_children() if isinstance(sequence, nn.Sequential) else ():
            if not isinstance(block, ConvNormAct):
                chain = []
            elif block.conv.groups == 1:
                if chain and block.conv.kernel_size == (1, 1):
                    yield [*chain, f"{prefix}.{name}"]
                chain = [f"{prefix}.{name}"]
            elif chain:
                chain.append(f"{prefix}.{name}")


def _compute_input_moments(block: nn.Module, features: Tensor, output: Tensor) -> Tensor:
    """Return the second moments of the input channels, followed by a constant channel that stands for the bias."""
    samples = features.transpose(0, 1).flatten(1).double()
    samples = torch.cat([samples, torch.ones_like(samples[:1])])
    return samples @ samples.T


def _prune_input_channels(block: nn.Module, moments: Tensor, channel_count: int) -> Tensor:
    """Greedily drop the input channel that changes the block's output least, and refit the other weights in place.

    Returns:
        The mask of the `channel_count` kept channels.
    """
    assert isinstance(block, ConvNormAct) and block.norm.running_mean is not None and block.norm.running_var is not None
    moments = moments / moments[-1, -1]
    mean = moments[-1, :-1]
    covariance = moments[:-1, :-1] - mean.outer(mean)
    inverse = torch.linalg.inv(covariance + (_DAMPING * covariance.diag().mean() + 1e-12) * torch.eye(len(mean)))
    weight = original_weight = block.conv.weight.flatten(1).double()
    gain = (block.norm.weight * (block.norm.running_var + block.norm.eps).rsqrt())[:, None]
    is_kept = torch.ones(len(mean), dtype=torch.bool)
    for _ in range(len(mean) - channel_count):
        index = torch.where(is_kept, (gain * weight).square().sum(0) / inverse.diag(), torch.inf).argmin()
        update = inverse[index] / inverse[index, index]
        weight, inverse = weight - weight[:, index].outer(update), inverse - inverse[:, index].outer(update)
        is_kept[index] = False
    block.conv.weight.data = weight[:, is_kept, None, None].float()
    block.norm.running_mean += ((weight - original_weight) @ mean).float()
    return is_kept
