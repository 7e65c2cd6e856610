"""Portable graphs from the int8 graph that a bundled model runs, without PyTorch."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from drupe.detection.model_card import GRAPH_FILE, ModelCard
from drupe.detection.runtime import import_onnxruntime, open_runtime
from drupe.export.graph_interface import INPUT_NAME, OPSET_VERSION
from drupe.export.quantization.dequantization import dequantize_graph
from drupe.export.quantization.graph_index import remove_unused_nodes
from drupe.export.quantization.qdq import quantize_graph
from drupe.export.results import Precision
from drupe.media.image import ImageArray


class StoredGraphSource:
    """A `GraphSource` whose reference is the stored graph. Its weights are already equalized and rounded."""

    reference_precision: Precision = "int8"
    is_quantizable = True

    def __init__(self, model_directory: Path) -> None:
        self._graph = (model_directory / GRAPH_FILE).read_bytes()
        self._num_classes = len(ModelCard.from_directory(model_directory).classes)
        self.reference_runtime = open_runtime(self._graph)

    def create_fp32_graph(self, size_wh: tuple[int, int] | None) -> bytes:
        model = onnx.load_from_string(self._graph)
        dequantize_graph(model.graph)
        width, height = size_wh or ("width", "height")
        shapes = {INPUT_NAME: (1, 3, height, width), "xyxy": (1, 4, "n"), "confidence": (1, self._num_classes, "n")}
        for tensor in (*model.graph.input, *model.graph.output):
            tensor.CopyFrom(helper.make_tensor_value_info(tensor.name, TensorProto.FLOAT, shapes[tensor.name]))
        model = onnx.version_converter.convert_version(model, OPSET_VERSION)
        model.graph.CopyFrom(_fold_constants(model))
        remove_unused_nodes(model.graph)
        return model.SerializeToString()

    def create_int8_graph(self, size_wh: tuple[int, int] | None, calibration_images: Sequence[ImageArray]) -> bytes:
        return quantize_graph(self.create_fp32_graph(size_wh), calibration_images, portable=True)


def _fold_constants(model: onnx.ModelProto) -> onnx.GraphProto:
    """Apply ONNX Runtime's basic optimizations, which use only standard operators, and resolve static shapes."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as directory:
        options.optimized_model_filepath = str(Path(directory, GRAPH_FILE))
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath).graph
