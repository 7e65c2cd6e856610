"""Loading of a file written by `drupe export`, so that it runs like the graph of a model directory."""

from collections.abc import Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import GraphProto, TensorProto, helper

from drupe.detection.fixed_size_runtime import MIN_FIXED_SIZE_PX, FixedSizeRuntime
from drupe.detection.model_card import ModelCard
from drupe.detection.runtime import Runtime, open_runtime
from drupe.errors import DrupeError

CARD_METADATA_KEY = "card"
CANDIDATE_NAME_BY_OUTPUT = {"xyxy": "candidate_xyxy", "confidence": "candidate_confidence"}  # in a graph with NMS

_MAX_FILE_BYTES = onnx.checker.MAXIMUM_PROTOBUF
_INPUT_ADAPTER = """
adapter (uint8[1, height, width, 3] image) => (float[1, 3, height, width] portable_image) {
    channels_first_image = Transpose <perm = [0, 3, 1, 2]> (image)
    portable_image = Cast <to = 1> (channels_first_image)
}
"""


def open_exported_model(path: Path, runtime_name: str | None, threads: int | None) -> tuple[ModelCard, Runtime]:
    """Load an exported file. NMS in its graph is bypassed, because the scale search needs all candidates.

    Args:
        path: The ONNX file.
        runtime_name: See `open_runtime`.
        threads: See `open_runtime`.

    Raises:
        DrupeError: `path` is not a file that `drupe export` wrote, or its fixed input size is too small for tiling.
    """
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise DrupeError(f"{path}: larger than the 2 GB that an ONNX file can have")
        model = onnx.load_from_string(path.read_bytes())
    except (OSError, DecodeError) as error:
        raise DrupeError(f"{path}: cannot be read as ONNX: {error}") from error
    graph, metadata = model.graph, {entry.key: entry.value for entry in model.metadata_props}
    input_ranks = [len(tensor.type.tensor_type.shape.dim) for tensor in graph.input]
    if CARD_METADATA_KEY not in metadata or input_ranks != [4]:
        raise DrupeError(
            f"{path}: has no Drupe model card or no image input; give a model folder, or export the model again"
        )
    card = ModelCard.from_json(metadata[CARD_METADATA_KEY], path)
    height, width = (dimension.dim_value for dimension in graph.input[0].type.tensor_type.shape.dim[2:])
    if (width or height) and min(width, height) < max(MIN_FIXED_SIZE_PX, 3 * card.stride):
        raise DrupeError(
            f"{path}: its fixed input of {width}x{height} is too small to cover an image in tiles; "
            f"export it with sides of at least {MIN_FIXED_SIZE_PX}, or without --size"
        )
    if metadata.get("nms") == "true":
        _bypass_nms(graph)
    _prepend_input_adapter(graph, (1, height or "height", width or "width", 3))
    runtime = open_runtime(model.SerializeToString(), runtime_name, threads)
    return card, FixedSizeRuntime(runtime, (width, height), card.stride) if width else runtime


def rename_tensors(graph: GraphProto, new_name_by_name: Mapping[str, str]) -> None:
    """Rename tensors in the inputs and outputs of the nodes, in place."""
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new_name_by_name.get(name, name) for name in names]


def _bypass_nms(graph: GraphProto) -> None:
    """Make the candidates the outputs. Runtimes skip the nodes that follow them."""
    del graph.output[:]
    for name in CANDIDATE_NAME_BY_OUTPUT.values():
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))


def _prepend_input_adapter(graph: GraphProto, input_shape: tuple[int | str, ...]) -> None:
    adapter = onnx.parser.parse_graph(_INPUT_ADAPTER)
    rename_tensors(graph, {graph.input[0].name: adapter.output[0].name})
    for node in reversed(adapter.node):
        graph.node.insert(0, node)
    graph.input[0].CopyFrom(helper.make_tensor_value_info(adapter.input[0].name, TensorProto.UINT8, input_shape))
