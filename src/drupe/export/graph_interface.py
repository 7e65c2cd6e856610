"""The input and opset of Drupe's ONNX graphs."""

import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.media.image import ImageArray

INPUT_NAME = "image"
OPSET_VERSION = 18  # the lowest that PyTorch's exporter writes natively


def create_portable_input(image: ImageArray) -> FloatArray:
    """Convert a (height, width, 3) image to the (1, 3, height, width) float32 input of a portable graph."""
    return np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)
