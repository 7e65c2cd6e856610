"""Export of a model as one self-describing ONNX file for other runtimes."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import onnx

from drupe.boxes.detections import FloatArray
from drupe.datasets.dataset import sample_evenly
from drupe.detection.detector import ModelDetector
from drupe.detection.exported_model import CARD_METADATA_KEY
from drupe.detection.model_card import ModelCard
from drupe.detection.runtime import OnnxSession, Runtime
from drupe.errors import DrupeError, UsageError
from drupe.export.graph_interface import create_portable_input
from drupe.export.graph_nms import append_nms
from drupe.export.parity import Parity, measure_parity
from drupe.export.quantization.qdq import convert_to_fp16
from drupe.export.results import Precision
from drupe.media.image import ImageArray
from drupe.media.pyramid import ChannelOrder, ImagePyramid, ImageSource, create_pyramid
from drupe.synthetic.canopy import draw_canopy

_DEFAULT_SAMPLE_SIZE_WH = (640, 480)
_MAX_SAMPLE_COUNT = 16
_SYNTHETIC_SAMPLE_COUNT = 2
_MIN_AGREEMENT = {"fp32": 0.99, "fp16": 0.97, "int8": 0.9}
_METADATA_CARD_FIELDS = ("network", "classes", "threshold", "stride", "fruit_px", "input_side")
_INPUT_DESCRIPTION = (
    "Input `image`: float32 RGB from 0 to 255, shaped (1, 3, height, width), with sides that are multiples of "
    "`stride`. Scale the image so that fruit is about `fruit_px` across, or its long side is `input_side` if that is "
    "set. "
)
_CANDIDATE_OUTPUT_DESCRIPTION = (
    "Outputs: `xyxy` (1, 4, n), corners in input pixels, and `confidence` (1, classes, n). Keep candidates of at least "
    "`threshold`, then apply class-agnostic NMS at an IoU of `nms_iou`."
)
_NMS_OUTPUT_DESCRIPTION = (
    "Outputs, with a row for each fruit: `xyxy` (count, 4), corners in input pixels, `confidence` (count) and "
    "`class_id` (count), an index into `classes`."
)


class GraphSource(Protocol):
    """Weights from which serialized graphs with the portable input are created.

    Attributes:
        reference_runtime: Runs the weights for the parity check.
        reference_precision: The numeric precision of `reference_runtime`, which limits the agreement with it.
        is_quantizable: Whether int8 and fp16 are supported.
    """

    reference_runtime: Runtime
    reference_precision: Precision
    is_quantizable: bool

    def create_fp32_graph(self, size_wh: tuple[int, int] | None) -> bytes:
        """Return the graph for a fixed input size, or for a dynamic one if `size_wh` is None."""

    def create_int8_graph(self, size_wh: tuple[int, int] | None, calibration_images: Sequence[ImageArray]) -> bytes:
        """Like `create_fp32_graph`, with activation ranges from `calibration_images`."""


class _PortableRuntime:
    name = "onnxruntime"

    def __init__(self, graph: bytes) -> None:
        self.size_bytes, self._session = len(graph), OnnxSession(graph)

    def __call__(self, image: ImageArray) -> tuple[FloatArray, FloatArray]:
        return self._session.run(create_portable_input(image))


def export_portable_model(
    source: GraphSource,
    card: ModelCard,
    precision: Precision,
    size_wh: tuple[int, int] | None,
    images: Sequence[ImageSource],
    channel_order: ChannelOrder = "rgb",
    *,
    nms: bool = False,
) -> tuple[bytes, Parity]:
    """Return the content of the ONNX file, and the parity of its candidates with those of `source`.

    Args:
        source: The model's weights.
        card: The model's card.
        precision: The numeric precision of the convolutions.
        size_wh: A fixed input size, or None for a dynamic one.
        images: Images for the parity check and for int8 calibration. If empty, synthetic canopies are used.
        channel_order: The channel order of arrays in `images`.
        nms: Append the confidence threshold and NMS to the graph.

    Raises:
        UsageError: The network does not support `precision`.
        DrupeError: The parity check fails.
    """
    if precision != "fp32" and not source.is_quantizable:
        raise UsageError(f"{card.network} exports only in fp32")
    single_pass_card = replace(card, threshold=card.export_threshold or card.threshold)
    detector = ModelDetector(single_pass_card, source.reference_runtime)
    pyramids = (
        (create_pyramid(image, channel_order) for image in sample_evenly(images, _MAX_SAMPLE_COUNT))
        if images
        else (create_pyramid(draw_canopy(seed=seed)[0]) for seed in range(_SYNTHETIC_SAMPLE_COUNT))
    )
    samples = [_crop_sample(detector, pyramid, size_wh or _DEFAULT_SAMPLE_SIZE_WH) for pyramid in pyramids]
    graph = source.create_int8_graph(size_wh, samples) if precision == "int8" else source.create_fp32_graph(size_wh)
    graph = convert_to_fp16(graph) if precision == "fp16" else graph
    parity = measure_parity(source.reference_runtime, _PortableRuntime(graph), samples, single_pass_card)
    if parity.agreement < min(_MIN_AGREEMENT[precision], _MIN_AGREEMENT[source.reference_precision]):
        raise DrupeError(f"in {precision}, the file finds only {parity.agreement:.0%} of the boxes; use more precision")

    model = onnx.load_from_string(graph)
    if nms:
        append_nms(model.graph, single_pass_card.threshold, card.postprocessing.nms_iou)
    model.doc_string = _INPUT_DESCRIPTION + (_NMS_OUTPUT_DESCRIPTION if nms else _CANDIDATE_OUTPUT_DESCRIPTION)
    metadata = {name: getattr(single_pass_card, name) for name in _METADATA_CARD_FIELDS}
    metadata |= {"nms": nms, "nms_iou": card.postprocessing.nms_iou}
    # The training record is omitted, because it names the user's files.
    metadata[CARD_METADATA_KEY] = replace(card, precision=precision, training={}).to_dict()
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in metadata.items()})
    return model.SerializeToString(), parity


def _crop_sample(detector: ModelDetector, pyramid: ImagePyramid, size_wh: tuple[int, int]) -> ImageArray:
    """Crop or pad to `size_wh` around the most confident detection, after reducing the boxes to `fruit_px`."""
    detections = detector.detect(pyramid)
    scale, top_left_xy = 1.0, np.zeros(2)
    if len(detections):
        scale = min(1.0, detector.card.fruit_px / float(np.median(detections.side)))
        top_left_xy = detections.center_xy[0] * scale - np.divide(size_wh, 2)
    image, (width, height) = pyramid.resize(scale), size_wh
    x, y = np.clip(top_left_xy, 0, np.maximum(np.subtract(image.shape[1::-1], size_wh), 0)).astype(int)
    crop = image[y : y + height, x : x + width]
    return np.pad(crop, ((0, height - crop.shape[0]), (0, width - crop.shape[1]), (0, 0)))
