"""Conversion of a stored int8 graph to a portable fp32 one: the inverse of `quantize_graph`."""

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from drupe.detection.exported_model import rename_tensors
from drupe.export.graph_interface import INPUT_NAME
from drupe.export.quantization.graph_index import GraphIndex, remove_unused_nodes

_PACKED_INPUT_OP_TYPES = ("DequantizeLinear", "Identity", "Transpose", "Reshape")
_UPSAMPLING_OP_TYPES = ("Transpose", "Reshape", "Concat", "Concat", "Transpose")
_UPSAMPLING_SCALES_NAME = "upsampling_scales"


def dequantize_graph(graph: GraphProto) -> None:
    """Remove the quantization and the rewrites of `optimize_int8_graph` in place. The weights stay rounded.

    The graph then reads a float32 channels-first input, which the caller must declare.

    Args:
        graph: The int8 graph of a network with a patch stem.
    """
    index = GraphIndex(graph)
    _dequantize_weights(graph, index)
    _unpack_patch_columns(graph, index)
    graph.initializer.append(numpy_helper.from_array(np.array([1, 1, 2, 2], np.float32), _UPSAMPLING_SCALES_NAME))
    weight_names = {initializer.name for initializer in graph.initializer}
    nodes = [_convert_node(node, index) for node in graph.node if node.output[0] not in weight_names]
    del graph.node[:]
    graph.node.extend(nodes)
    remove_unused_nodes(graph)
    _renumber_nodes(graph)


def _renumber_nodes(graph: GraphProto) -> None:
    """Replace the names of nodes and intermediate tensors, which a second quantization would generate again."""
    output_names = {output.name for output in graph.output}
    new_name_by_name = {}
    for node_index, node in enumerate(graph.node):
        node.name = f"{node.op_type}_{node_index}"
        if node.output[0] not in output_names:
            new_name_by_name[node.output[0]] = f"{node.name}_output"
    rename_tensors(graph, new_name_by_name)


def _dequantize_weights(graph: GraphProto, index: GraphIndex) -> None:
    """Add an fp32 initializer under the output name of each weight's DequantizeLinear node."""
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in index.initializer_by_name:
            levels, scale = (numpy_helper.to_array(index.initializer_by_name[name]) for name in node.input[:2])
            weight = levels * scale.reshape(-1, 1, 1, 1)  # symmetric, with a scale for each output channel
            graph.initializer.append(numpy_helper.from_array(weight, node.output[0]))


def _unpack_patch_columns(graph: GraphProto, index: GraphIndex) -> None:
    """Restore the square kernel of the first convolution, and connect it to the input."""
    (conv,) = (
        node
        for node in graph.node
        if node.op_type == "Conv" and index.match_producers(node.input[0], *_PACKED_INPUT_OP_TYPES)
    )
    weight = GraphIndex(graph).initializer_by_name[conv.input[1]]
    patch_size = weight.dims[2]
    unpacked_weight = numpy_helper.to_array(weight).reshape(-1, patch_size, 3, patch_size).transpose(0, 2, 3, 1)
    weight.CopyFrom(numpy_helper.from_array(unpacked_weight, weight.name))
    for attribute in conv.attribute:
        if attribute.name in ("kernel_shape", "strides"):
            attribute.ints[1] = patch_size
    conv.input[0] = INPUT_NAME


def _convert_node(node: NodeProto, index: GraphIndex) -> NodeProto:
    if upsampling_nodes := index.match_producers(node.output[0], *_UPSAMPLING_OP_TYPES):
        inputs = [upsampling_nodes[-1].input[0], "", _UPSAMPLING_SCALES_NAME]
        return helper.make_node(
            "Resize", inputs, node.output, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        )
    if node.op_type == "Shape" and node.input[0] == INPUT_NAME:  # channels-first has height and width one axis later
        return helper.make_node(
            "Shape", node.input, node.output, **{bound.name: bound.i + 1 for bound in node.attribute}
        )
    if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
        return node
    # The quantizer has replaced each ReLU by the clipping of a QuantizeLinear whose zero point is 0.
    is_relu = index.match_producers(node.output[0], "QuantizeLinear", "Conv") and not numpy_helper.to_array(
        index.initializer_by_name[node.input[2]]
    )
    return helper.make_node("Relu" if is_relu else "Identity", node.input[:1], node.output)
