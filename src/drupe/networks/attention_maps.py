"""The spatial gates of a network's CBAM blocks, for heat maps."""

from functools import partial

import torch
from timm.layers.cbam import SpatialAttn
from torch import Tensor, nn

from drupe.boxes.detections import FloatArray
from drupe.media.image import ImageArray
from drupe.networks.base import Network


def find_spatial_gates(network: Network) -> dict[str, nn.Module]:
    """Return the sigmoid of each CBAM block's spatial attention, by the block's name."""
    return {
        name.removesuffix(".spatial"): module.gate
        for name, module in network.named_modules()
        if isinstance(module, SpatialAttn)
    }


def compute_attention_maps(network: Network, image: ImageArray) -> dict[str, FloatArray]:
    """Return each CBAM block's spatial weights, from 0 to 1 at the block's resolution, in the order of execution.

    Args:
        network: A network in evaluation mode.
        image: RGB, with sides that are multiples of the network's stride.
    """
    maps: dict[str, FloatArray] = {}

    def record_output(name: str, module: nn.Module, inputs: object, output: Tensor) -> None:
        maps[name] = output[0, 0].numpy().copy()

    gates = find_spatial_gates(network)
    hooks = [gate.register_forward_hook(partial(record_output, name)) for name, gate in gates.items()]
    try:
        with torch.inference_mode():
            network.detect(torch.tensor(image).permute(2, 0, 1)[None].float())
    finally:
        for hook in hooks:
            hook.remove()
    return maps
