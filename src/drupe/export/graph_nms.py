"""Non-maximum suppression (NMS) inside an ONNX graph."""

import numpy as np
import onnx
from onnx import GraphProto, numpy_helper

from drupe.detection.exported_model import CANDIDATE_NAME_BY_OUTPUT, rename_tensors

_NMS_GRAPH = """
nms (float[1, 4, n] candidate_xyxy, float[1, classes, n] candidate_confidence)
    => (float[count, 4] xyxy, float[count] confidence, int64[count] class_id)
<int64[1] nms_one = {1}, int64[1] nms_flat_shape = {-1}, int64 nms_zero = {0}, int64 nms_index_column = {2}>
{
    nms_scores, nms_classes = TopK <axis = 1> (candidate_confidence, nms_one)
    nms_boxes = Transpose <perm = [0, 2, 1]> (candidate_xyxy)
    nms_candidate_count = Shape <start = 2> (candidate_xyxy)
    nms_selection = NonMaxSuppression (nms_boxes, nms_scores, nms_candidate_count, nms_iou, nms_threshold)
    nms_indices = Gather <axis = 1> (nms_selection, nms_index_column)
    nms_flat_boxes = Gather (nms_boxes, nms_zero)
    nms_flat_scores = Reshape (nms_scores, nms_flat_shape)
    nms_flat_classes = Reshape (nms_classes, nms_flat_shape)
    xyxy = Gather (nms_flat_boxes, nms_indices)
    confidence = Gather (nms_flat_scores, nms_indices)
    class_id = Gather (nms_flat_classes, nms_indices)
}
"""


def append_nms(graph: GraphProto, threshold: float, iou_threshold: float) -> None:
    """Replace the candidate outputs by the boxes that pass `threshold` and class-agnostic NMS, without a limit."""
    rename_tensors(graph, CANDIDATE_NAME_BY_OUTPUT)
    nms_graph = onnx.parser.parse_graph(_NMS_GRAPH)
    graph.node.extend(nms_graph.node)
    graph.initializer.extend(nms_graph.initializer)
    for name, value in (("nms_threshold", threshold), ("nms_iou", iou_threshold)):
        graph.initializer.append(numpy_helper.from_array(np.array([value], np.float32), name))
    del graph.output[:]
    graph.output.extend(nms_graph.output)
