"""Statistics of layer activations over calibration images."""

from collections.abc import Callable, Iterable

from torch import Tensor, nn

from drupe.networks.base import Network

_BATCH_SIZE = 4


def sum_layer_statistics[Layer: nn.Module](
    network: Network,
    images: Tensor,
    layers: Iterable[Layer],
    compute_statistic: Callable[[Layer, Tensor, Tensor], Tensor],
) -> dict[Layer, Tensor]:
    """Run `network` on `images` in batches, and sum a statistic of each layer over the batches.

    Args:
        network: The network that contains `layers`.
        images: (count, 3, height, width) images from 0 to 255.
        layers: The layers to observe.
        compute_statistic: Takes a layer, its input and its output.
    """
    sum_by_layer: dict[Layer, Tensor] = {}

    def accumulate_statistic(layer: Layer, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        sum_by_layer[layer] = sum_by_layer.get(layer, 0) + compute_statistic(layer, inputs[0], output)

    hooks = [layer.register_forward_hook(accumulate_statistic) for layer in layers]
    try:
        for batch in images.split(_BATCH_SIZE):
            network.detect(batch.float())
    finally:
        for hook in hooks:
            hook.remove()
    return sum_by_layer
