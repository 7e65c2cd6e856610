"""Portable graphs from the PyTorch weights of a model directory."""

from collections.abc import Sequence
from pathlib import Path

from drupe.detection.runtime import Runtime
from drupe.export.model_loading import load_network
from drupe.export.onnx_export import TorchRuntime, export_graph
from drupe.export.quantization.static import export_int8_graph
from drupe.export.results import Precision
from drupe.media.image import ImageArray


class NetworkSource:
    """A `GraphSource` whose reference is the network in PyTorch."""

    reference_precision: Precision = "fp32"

    def __init__(self, model_directory: Path) -> None:
        self._network = load_network(model_directory)
        self.reference_runtime: Runtime = TorchRuntime(self._network)
        self.is_quantizable = self._network.is_quantizable

    def create_fp32_graph(self, size_wh: tuple[int, int] | None) -> bytes:
        return export_graph(self._network, portable=True, size_wh=size_wh)

    def create_int8_graph(self, size_wh: tuple[int, int] | None, calibration_images: Sequence[ImageArray]) -> bytes:
        return export_int8_graph(self._network, calibration_images, portable=True, size_wh=size_wh)
