import numpy as np
import onnx
import pytest
import torch
from torchvision.ops import nms

from drupe.detection.runtime import import_onnxruntime
from drupe.export.graph_nms import append_nms

PASS_THROUGH_MODEL = """
<ir_version: 8, opset_import: ["" : 18]>
network (float[1, 4, n] boxes, float[1, 3, n] scores) => (float[1, 4, n] xyxy, float[1, 3, n] confidence) {
    xyxy = Identity (boxes)
    confidence = Identity (scores)
}
"""


@pytest.mark.parametrize(("candidate_count", "max_score"), [(3000, 1.0), (50, 0.3)])
def test_append_nms_matches_torchvision(candidate_count, max_score):
    model, rng = onnx.parser.parse_model(PASS_THROUGH_MODEL), np.random.default_rng(0)
    append_nms(model.graph, 0.6, 0.4)
    corners = rng.uniform(0, 600, (2, candidate_count))
    boxes = np.vstack([corners, corners + rng.uniform(10, 40, corners.shape)]).astype(np.float32)
    scores = rng.uniform(0, max_score, (3, candidate_count)).astype(np.float32)
    session = import_onnxruntime().InferenceSession(model.SerializeToString())
    xyxy, confidence, class_id = session.run(None, {"boxes": boxes[None], "scores": scores[None]})

    expected = nms(torch.tensor(boxes.T), torch.tensor(scores.max(0)), 0.4).numpy()
    expected = expected[scores.max(0)[expected] > 0.6]
    assert np.array_equal(xyxy, boxes.T[expected])
    assert np.array_equal(confidence, scores.max(0)[expected])
    assert np.array_equal(class_id, scores.argmax(0)[expected])
