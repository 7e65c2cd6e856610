import numpy as np
import onnx
import pytest
import torch
from support import create_texture
from torch import nn
from torchvision import ops

from drupe.detection.runtime import open_runtime
from drupe.export.onnx_export import TorchRuntime, export_graph, stack_images
from drupe.networks.anchor_free_head import AnchorFreeHead, AnchorFreeNetwork
from drupe.networks.attention import ATTENTION_FACTORIES
from drupe.networks.base import BatchTargets
from drupe.networks.blocks import ConvNormAct
from drupe.networks.mish import Mish
from drupe.networks.registry import NETWORKS, create_network

# Capturing a graph takes seconds. These networks and `LayerCoverageNetwork` contain every layer type of the registry.
REPRESENTATIVE_NETWORKS = ["drupe", "drupe-medium", "drupe-large", "yolov5n", "yolov4-tiny", "ssd", "faster-rcnn"]


class LayerCoverageNetwork(AnchorFreeNetwork):
    """Contains Mish and every attention block."""

    def __init__(self):
        super().__init__(num_classes=2)
        attention_blocks = (create_block(32) for create_block in ATTENTION_FACTORIES.values())
        self.backbone = nn.Sequential(ConvNormAct(3, 32, 8, 8, activation=Mish), *attention_blocks, ConvNormAct(32, 8))
        self.head = AnchorFreeHead(8, 2)
        nn.init.normal_(self.head.box_predictor.weight, std=0.2)

    def extract_features(self, images):
        return self.backbone(images)


def calibrate_batch_norms(network, image):
    """With the initial statistics the activations would vanish, and any two graphs would agree."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    images = stack_images([image, create_texture(1, image.shape[1::-1])]).float()
    with torch.no_grad():
        network(images, BatchTargets(torch.tensor([0]), torch.tensor([0]), torch.tensor([[9.0, 9, 50, 50]])))


def assert_export_matches_pytorch(network, size_wh=(96, 160)):
    image = create_texture(0, size_wh)
    calibrate_batch_norms(network, image)
    expected_xyxy, expected_confidence = TorchRuntime(network)(image)
    xyxy, confidence = open_runtime(export_graph(network))(image)
    if network.supports_torch_export:
        np.testing.assert_allclose(xyxy, expected_xyxy, atol=0.5, rtol=0.01)
        np.testing.assert_allclose(confidence, expected_confidence, atol=0.01)
    else:  # Faster R-CNN, whose near-ties among proposals may be broken either way
        best_iou = ops.box_iou(torch.tensor(expected_xyxy.T), torch.tensor(xyxy.T)).amax(1)
        assert (best_iou > 0.98).float().mean() > 0.95


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in REPRESENTATIVE_NETWORKS else pytest.mark.slow) for name in NETWORKS],
)
def test_export_matches_pytorch_at_another_input_size(name):
    torch.manual_seed(0)
    assert_export_matches_pytorch(create_network(name, 1, 0.25 if NETWORKS[name].has_width_multiplier else 1))


def test_export_matches_pytorch_for_attention_and_mish():
    torch.manual_seed(0)
    assert_export_matches_pytorch(LayerCoverageNetwork())


def test_export_of_cached_architecture_uses_new_weights_and_buffers():
    for seed in (1, 2):
        torch.manual_seed(seed)
        network = create_network("yolov4-tiny", 1, 0.25)
        network.anchors *= 1 + seed
        assert_export_matches_pytorch(network)


def test_export_accepts_odd_multiples_of_the_stride():
    torch.manual_seed(0)
    assert_export_matches_pytorch(create_network("drupe"), size_wh=(80, 112))


def test_export_declares_shapes_and_omits_source_paths():
    graph = export_graph(create_network("drupe"))
    model = onnx.load_from_string(graph)
    shapes = {
        value.name: [dimension.dim_param or dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
        for value in (*model.graph.input, *model.graph.output)
    }
    assert shapes == {"image": [1, "height", "width", 3], "xyxy": [1, 4, "n"], "confidence": [1, 1, "n"]}
    assert b"drupe_net.py" not in graph
