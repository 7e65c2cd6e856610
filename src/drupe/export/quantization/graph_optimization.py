"""Rewrites of an int8 graph that change no value, and save a seventh of ONNX Runtime's inference time."""

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from drupe.export.graph_interface import INPUT_NAME
from drupe.export.quantization.graph_index import GraphIndex

_PATCH_SIZE = 4


def optimize_int8_graph(graph: GraphProto) -> None:
    """Apply the rewrites in place. Nodes that become unused stay in the graph.

    Args:
        graph: A graph in QDQ format with a uint8 input, whose input quantization preserves each pixel value.
    """
    _pack_patch_columns(graph)
    index = GraphIndex(graph)
    nodes = []
    for node in graph.node:
        nodes += _skip_input_quantization(node, index) or _replace_upsampling(node, index) or [node]
    del graph.node[:]
    graph.node.extend(nodes)


def _pack_patch_columns(graph: GraphProto) -> None:
    """Make a 4×4 patch convolution read four pixels as twelve channels, which suits the fast integer kernels."""
    index = GraphIndex(graph)
    for conv in [node for node in graph.node if node.op_type == "Conv"]:
        input_nodes = index.match_producers(conv.input[0], "DequantizeLinear", "QuantizeLinear", "Cast", "Transpose")
        attributes = [attribute for attribute in conv.attribute if attribute.name in ("kernel_shape", "strides")]
        if not input_nodes or input_nodes[-1].input[0] != INPUT_NAME:
            continue
        weight = index.initializer_by_name[index.producer_by_output[conv.input[1]].input[0]]
        sizes = {*weight.dims[2:], *(size for attribute in attributes for size in attribute.ints)}
        if sizes != {_PATCH_SIZE} or not any(attribute.name == "strides" for attribute in attributes):
            continue
        for attribute in attributes:
            attribute.ints[1] = 1
        packed_weight = numpy_helper.to_array(weight).transpose(0, 3, 1, 2).reshape(-1, 3 * _PATCH_SIZE, _PATCH_SIZE, 1)
        weight.CopyFrom(numpy_helper.from_array(packed_weight, weight.name))
        input_nodes[-1].input[0] = "packed_image"
        graph.node.insert(0, helper.make_node("Reshape", [INPUT_NAME, "packed_shape"], ["packed_image"]))
        graph.node.insert(0, _create_constant("packed_shape", [0, 0, -1, 3 * _PATCH_SIZE]))
        return


def _skip_input_quantization(node: NodeProto, index: GraphIndex) -> list[NodeProto] | None:
    """Replace uint8 -> float -> QuantizeLinear on the input image by the uint8 tensor itself."""
    nodes = index.match_producers(node.output[0], "QuantizeLinear", "Cast", "Transpose")
    return nodes and [helper.make_node("Identity", nodes[-1].output, node.output)]


def _replace_upsampling(node: NodeProto, index: GraphIndex) -> list[NodeProto] | None:
    """Replace quantized 2× nearest upsampling by copies of whole pixels and rows. Resize copies byte by byte."""
    nodes = index.match_producers(node.output[0], "QuantizeLinear", "Resize", "DequantizeLinear")
    if not nodes or not _is_nearest_2x(nodes[1], index):
        return None
    input_name, output_name = nodes[-1].input[0], node.output[0]
    channels_last, shape, scales, output_shape, doubled_columns, doubled_rows, upsampled = (
        f"{output_name}.{step}" for step in range(7)
    )
    return [
        helper.make_node("Transpose", [input_name], [channels_last], perm=[0, 2, 3, 1]),
        helper.make_node("Shape", [channels_last], [shape]),
        _create_constant(scales, [1, 2, 2, 1]),
        helper.make_node("Mul", [shape, scales], [output_shape]),
        helper.make_node("Concat", [channels_last, channels_last], [doubled_columns], axis=3),
        helper.make_node("Concat", [doubled_columns, doubled_columns], [doubled_rows], axis=2),
        helper.make_node("Reshape", [doubled_rows, output_shape], [upsampled]),
        helper.make_node("Transpose", [upsampled], [output_name], perm=[0, 3, 1, 2]),
    ]


def _is_nearest_2x(resize: NodeProto, index: GraphIndex) -> bool:
    mode = next((attribute.s for attribute in resize.attribute if attribute.name == "mode"), b"nearest")
    scales = index.initializer_by_name.get(resize.input[2])
    return mode == b"nearest" and scales is not None and numpy_helper.to_array(scales).tolist() == [1, 1, 2, 2]


def _create_constant(name: str, values: list[int]) -> NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(values, np.int64)))
