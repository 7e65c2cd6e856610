"""Conversion of an fp32 ONNX graph to int8 or fp16, in formats that ONNX runtimes share, without PyTorch."""

import logging
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from drupe.detection.runtime import import_onnxruntime
from drupe.export.graph_interface import INPUT_NAME, create_portable_input
from drupe.export.quantization.graph_index import GraphIndex, remove_unused_nodes
from drupe.export.quantization.graph_optimization import optimize_int8_graph
from drupe.media.image import ImageArray

# Preserves each pixel value. With exactly 255, OpenVINO would drop the node and run the first layer in fp32.
_INPUT_RANGE = {"rmin": np.float32(0), "rmax": np.float32(255.25)}
_QUANTIZED_OP_TYPES = ["Conv", "Add", "Relu", "Resize", "Slice", "MaxPool"]


def quantize_graph(graph: bytes, calibration_images: Sequence[ImageArray], *, portable: bool) -> bytes:
    """Convert a serialized fp32 model to int8 in QDQ format. The output layers and box decoding stay in fp32.

    Args:
        graph: The model, whose weights should already be equalized and rounded.
        calibration_images: RGB images of one size, which set the activation ranges.
        portable: The graph has the portable input. Use the signed, symmetric ranges that accelerators require.
    """
    model = onnx.load_from_string(graph)
    quantized_node_names = _find_feature_node_names(model.graph)
    relu_outputs = {node.output[0] for node in model.graph.node if node.op_type == "Relu"}
    model = _insert_qdq_nodes(model, quantized_node_names, calibration_images, portable=portable)
    _bypass_redundant_qdq_nodes(model.graph, quantized_node_names, relu_outputs, portable=portable)
    if not portable:
        optimize_int8_graph(model.graph)
    remove_unused_nodes(model.graph)
    return model.SerializeToString()


def convert_to_fp16(graph: bytes) -> bytes:
    """Convert a serialized fp32 model. Output layers and box decoding stay in fp32, as corners need the precision."""
    import_onnxruntime()
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = onnx.load_from_string(graph)
    fp16_node_names = _find_feature_node_names(model.graph)
    fp32_node_names = [node.name for node in model.graph.node if node.name not in fp16_node_names]
    with warnings.catch_warnings(action="ignore"):  # about weights that underflow
        model = convert_float_to_float16(model, keep_io_types=True, node_block_list=fp32_node_names)
    OnnxModel(model).topological_sort()
    return model.SerializeToString()


def _find_feature_node_names(graph: onnx.GraphProto) -> set[str]:
    """Return the nodes that are upstream of a convolution: all but the output layers and box decoding."""
    conv_inputs = [name for node in graph.node if node.op_type == "Conv" for name in node.input]
    upstream_tensors = GraphIndex(graph).find_upstream_tensors(conv_inputs)
    return {node.name for node in graph.node if upstream_tensors.intersection(node.output)}


def _insert_qdq_nodes(
    model: onnx.ModelProto, node_names: set[str], calibration_images: Sequence[ImageArray], *, portable: bool
) -> onnx.ModelProto:
    import_onnxruntime()
    from onnxruntime.quantization import QuantType, quantize_static

    index = GraphIndex(model.graph)
    range_overrides = {
        tensor_name: [_INPUT_RANGE]
        for tensor_name in index.producer_by_output
        if (nodes := index.match_producers(tensor_name, "Cast", "Transpose")) and nodes[-1].input[0] == INPUT_NAME
    }
    feeds = ({INPUT_NAME: create_portable_input(image) if portable else image[None]} for image in calibration_images)
    logging.disable(logging.WARNING)  # advice about preprocessing that the exporter has already done
    try:
        with tempfile.TemporaryDirectory() as directory:
            output_path = Path(directory, "int8.onnx")
            quantize_static(
                model,
                output_path,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                op_types_to_quantize=_QUANTIZED_OP_TYPES,
                nodes_to_quantize=sorted(node_names),
                per_channel=True,
                reduce_range=True,
                activation_type=QuantType.QInt8 if portable else QuantType.QUInt8,
                extra_options={
                    "ActivationSymmetric": portable,
                    "CalibMovingAverage": True,  # the mean of the images' maxima; the overall maximum wastes levels
                    "QuantizeBias": False,
                    "TensorQuantOverrides": range_overrides,
                },
            )
            return onnx.load(output_path)
    finally:
        logging.disable(logging.NOTSET)


def _bypass_redundant_qdq_nodes(
    graph: onnx.GraphProto, quantized_node_names: set[str], relu_outputs: set[str], *, portable: bool
) -> None:
    """Leave unquantized the tensors that only fp32 nodes read.

    Unless `portable`, a ReLU's output stays quantized: ONNX Runtime would otherwise run its convolution in fp32.
    """
    index = GraphIndex(graph)
    quantized_inputs = {name for node in graph.node if node.name in quantized_node_names for name in node.input}
    replacement_by_tensor = {}
    for node in graph.node:
        qdq_nodes = index.match_producers(node.output[0], "DequantizeLinear", "QuantizeLinear")
        if not qdq_nodes or node.output[0] in quantized_inputs:
            continue
        float_tensor = qdq_nodes[-1].input[0]
        if float_tensor not in relu_outputs:
            replacement_by_tensor[node.output[0]] = float_tensor
        elif portable:  # the quantizer has replaced this ReLU by the clipping of QuantizeLinear
            node.CopyFrom(onnx.helper.make_node("Relu", [float_tensor], list(node.output), node.name))
    for node in graph.node:
        node.input[:] = [replacement_by_tensor.get(name, name) for name in node.input]
