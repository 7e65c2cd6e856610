"""Static post-training quantization of a PyTorch network to int8."""

import copy
from collections.abc import Sequence

from drupe.export.onnx_export import export_graph, stack_images
from drupe.export.quantization.equalization import equalize_activation_ranges
from drupe.export.quantization.qdq import quantize_graph
from drupe.export.quantization.weight_rounding import round_weights
from drupe.media.image import ImageArray
from drupe.networks.base import Network

_MAX_WEIGHT_LEVEL = 64  # full 8-bit weights overflow on x86 processors without VNNI
# Equalization and weight rounding use the top left corners of the first calibration images.
_ROUNDING_IMAGE_COUNT = 24
_ROUNDING_CROP_SIZE_PX = 768


def export_int8_graph(
    network: Network,
    calibration_images: Sequence[ImageArray],
    *,
    portable: bool = False,
    size_wh: tuple[int, int] | None = None,
) -> bytes:
    """Export a network as a serialized ONNX model in QDQ format. The output layers and box decoding stay in fp32.

    Args:
        network: The network, which is not modified.
        calibration_images: RGB images of one size, which set the activation ranges.
        portable: Use the signed, symmetric ranges that accelerators require, and the input of a portable graph.
        size_wh: A fixed input size; see `export_graph`.
    """
    crop = slice(_ROUNDING_CROP_SIZE_PX)
    images = stack_images([image[crop, crop] for image in calibration_images[:_ROUNDING_IMAGE_COUNT]])
    network = copy.deepcopy(network).cpu().eval()
    equalize_activation_ranges(network, images)
    round_weights(network, images, _MAX_WEIGHT_LEVEL)

    graph = export_graph(network, portable=portable, size_wh=size_wh)
    return quantize_graph(graph, calibration_images, portable=portable)
