"""Exporting a model from Python, as `drupe export` does."""

import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from drupe.counting.inputs import list_inputs
from drupe.detection.model_card import EXPORTED_SUFFIX, get_bundled_fruit, resolve_model
from drupe.errors import DrupeError, UsageError
from drupe.export.results import ExportResult, Precision
from drupe.io.atomic import write_atomically
from drupe.media.file_discovery import has_image_suffix
from drupe.media.pyramid import ChannelOrder, ImageSource

if TYPE_CHECKING:
    from drupe.export.portable_model import GraphSource

_MAX_INPUT_SIZE_PX = 4096


def export_model(
    model: str | os.PathLike[str],
    output_path: str | os.PathLike[str],
    *,
    precision: Precision = "fp32",
    size: int | tuple[int, int] | None = None,
    nms: bool = False,
    photos: ImageSource | Iterable[ImageSource] | None = None,
    channel_order: ChannelOrder = "rgb",
) -> ExportResult:
    """Write a model as one ONNX file for other runtimes, after checking its boxes against the model's.

    Args:
        model: The name of a bundled model, or a model directory. Only a directory needs PyTorch.
        output_path: The file to write. It must end in .onnx, and must not exist.
        precision: "fp32", "fp16" or "int8".
        size: A fixed input size as (width, height), or one number for a square. By default, the size is dynamic.
        nms: Include the confidence threshold and non-maximum suppression, so that the outputs are the final boxes.
        photos: A file, a directory, a PIL image or a uint8 array, or a list of those. Up to 16 of the images are used
            for the parity check and for int8 calibration, which requires them. By default, parity is checked on
            synthetic canopies.
        channel_order: The channel order of arrays: "bgr" for OpenCV's.

    Raises:
        UsageError: An argument is invalid, or `output_path` exists.
        DrupeError: The model or `photos` cannot be read, or the parity check fails.
    """
    stored_model, output_path = resolve_model(model), Path(output_path)
    if output_path.suffix.lower() != EXPORTED_SUFFIX:
        raise UsageError(f"{output_path}: export writes only ONNX, so the file name must end in {EXPORTED_SUFFIX}")
    if output_path.exists():
        raise UsageError(f"{output_path}: already exists, and is never overwritten; choose another name")
    if precision not in get_args(Precision):
        raise UsageError(f"precision must be one of {', '.join(get_args(Precision))}, got {precision!r}")
    size_wh = None if size is None else _validate_size(size, stored_model.card.stride)
    images = [] if photos is None else _list_images(photos)
    if precision == "int8" and not images:
        raise UsageError("int8 needs --photos: a few like those that the model will see")
    from drupe.export.portable_model import export_portable_model

    source = _open_graph_source(model, stored_model.directory)
    graph, parity = export_portable_model(source, stored_model.card, precision, size_wh, images, channel_order, nms=nms)
    write_atomically(output_path, graph)
    return ExportResult(output_path, precision, len(graph), parity)


def _open_graph_source(model: str | os.PathLike[str], model_directory: Path) -> "GraphSource":
    if get_bundled_fruit(model):
        from drupe.export.stored_graph_source import StoredGraphSource

        return StoredGraphSource(model_directory)
    from drupe.export.network_source import NetworkSource  # imports PyTorch

    return NetworkSource(model_directory)


def _validate_size(size: int | tuple[int, int], stride: int) -> tuple[int, int]:
    sides: list[Any] = list(size) if isinstance(size, Iterable) else [size, size]
    if len(sides) != 2 or not all(isinstance(side, Integral) for side in sides):
        raise UsageError(f"size must be an integer or (width, height), got {size!r}")
    width, height = map(int, sides)
    if not all(0 < side <= _MAX_INPUT_SIZE_PX and side % stride == 0 for side in (width, height)):
        raise UsageError(f"each side must be a multiple of {stride}, up to {_MAX_INPUT_SIZE_PX}, got {width}x{height}")
    return width, height


def _list_images(photos: ImageSource | Iterable[ImageSource]) -> list[ImageSource]:
    """Return a flat list, in which each directory is replaced by its image files."""
    is_single = isinstance(photos, str) or (isinstance(photos, np.ndarray) and photos.ndim != 4)
    sources: Iterable[Any] = photos if isinstance(photos, Iterable) and not is_single else [photos]
    images: list[ImageSource] = []
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            images.append(source)
        elif image_paths := [file.path for file in list_inputs([source]).files if has_image_suffix(file.path)]:
            images += image_paths
        else:
            raise DrupeError(f"{source}: no photos found")
    return images
