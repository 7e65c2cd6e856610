import onnx
import pytest

from drupe.detection.model_card import BUNDLED_DIRECTORY, BUNDLED_FRUITS
from drupe.detection.runtime import OnnxSession
from drupe.export.graph_interface import create_portable_input
from drupe.export.model_loading import load_network
from drupe.export.onnx_export import TorchRuntime
from drupe.export.stored_graph_source import StoredGraphSource
from drupe.synthetic.canopy import draw_canopy


@pytest.mark.parametrize("name", [name for name in BUNDLED_FRUITS if (BUNDLED_DIRECTORY / name).is_dir()])
def test_fp32_graph_matches_pytorch(name):
    image = draw_canopy("litchi" if name == "mixed" else name, 10, (240, 208), 30)[0]
    graph = StoredGraphSource(BUNDLED_DIRECTORY / name).create_fp32_graph(None)
    onnx.checker.check_model(graph, full_check=True)
    xyxy, confidence = OnnxSession(graph).run(create_portable_input(image))
    expected_xyxy, expected_confidence = TorchRuntime(load_network(BUNDLED_DIRECTORY / name))(image)
    is_fruit = expected_confidence[0] > 0.3
    assert abs(xyxy - expected_xyxy)[:, is_fruit].mean() < 0.2
    assert abs(confidence - expected_confidence)[:, is_fruit].mean() < 0.02


def test_fixed_size_graph_has_only_static_fp32_operators():
    graph = StoredGraphSource(BUNDLED_DIRECTORY / "mixed").create_fp32_graph((320, 240))
    model = onnx.load_from_string(graph)
    assert {node.domain for node in model.graph.node} == {""}
    assert not {node.op_type for node in model.graph.node} & {"Shape", "Range", "QuantizeLinear", "DequantizeLinear"}
