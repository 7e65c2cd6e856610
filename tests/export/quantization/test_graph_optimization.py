import copy
from collections import Counter

import numpy as np
import onnx
import pytest
import torch

from drupe.detection.runtime import open_runtime
from drupe.export.quantization.graph_index import GraphIndex
from drupe.export.quantization.graph_optimization import optimize_int8_graph
from drupe.export.quantization.static import export_int8_graph
from drupe.networks.registry import NETWORKS, create_network
from drupe.synthetic.canopy import draw_canopy


@pytest.fixture(scope="module")
def image():
    return draw_canopy("litchi", 5, (128, 96), 24)[0]


@pytest.fixture(scope="module")
def unoptimized_model(request, image):
    torch.manual_seed(0)
    network = create_network(request.param, 1, 0.25 if NETWORKS[request.param].has_width_multiplier else 1)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("drupe.export.quantization.qdq.optimize_int8_graph", lambda graph: None)
        return onnx.load_from_string(export_int8_graph(network, [image]))


@pytest.mark.parametrize("unoptimized_model", ["drupe", "yolov5n", "yolov4-tiny"], indirect=True)
def test_optimization_changes_no_value(unoptimized_model, image):
    optimized_model = copy.deepcopy(unoptimized_model)
    optimize_int8_graph(optimized_model.graph)
    actual_outputs, expected_outputs = (
        open_runtime(model.SerializeToString(), "onnxruntime")(image) for model in (optimized_model, unoptimized_model)
    )
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        assert np.ptp(expected) > 0
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("unoptimized_model", ["drupe"], indirect=True)
def test_optimization_applies_every_rewrite_in_any_node_order(unoptimized_model, is_reversed):
    graph = copy.deepcopy(unoptimized_model.graph)
    if is_reversed:
        graph.node.reverse()
    optimize_int8_graph(graph)
    index = GraphIndex(graph)
    used_tensors = index.find_upstream_tensors(output.name for output in graph.output)
    used_nodes = [node for node in graph.node if node.output[0] in used_tensors]
    assert Counter(node.op_type for node in used_nodes)["Resize"] == 0
    packed_input_chain = ("DequantizeLinear", "Identity", "Transpose", "Reshape")
    assert sum(bool(index.match_producers(node.output[0], "Conv", *packed_input_chain)) for node in used_nodes) == 1
