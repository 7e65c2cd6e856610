"""Creation of a detector from model names and options."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import cv2

from drupe.detection.detector import Detector, EnsembleDetector, ModelDetector
from drupe.detection.model_card import GRAPH_FILE, MergeMethod, ModelCard, is_exported_file, resolve_model
from drupe.detection.region import Region
from drupe.detection.ripeness import DEFAULT_LIMITS
from drupe.detection.runtime import Runtime, open_runtime
from drupe.errors import UsageError
from drupe.version import __version__

_MAX_ZOOM = 4
_ACCURATE_ZOOM = 2**0.5  # the TTA scale that `accurate=True` adds


def load(
    model: str | os.PathLike[str],
    *more_models: str | os.PathLike[str],
    threads: int | None = None,
    runtime: str | None = None,
    merge: MergeMethod | None = None,
    accurate: bool = False,
    flip: bool = False,
    zooms: Sequence[float] = (),
    region: str | Sequence[float] | None = None,
    ripeness_limits: str | Sequence[float] | None = None,
) -> Detector:
    """Load a detector.

    Args:
        model: The name of a bundled fruit, such as "litchi", the directory of a trained model, or an exported file.
        more_models: Further models with the same classes, which form an ensemble.
        threads: The maximum number of CPU threads, for the runtime and for OpenCV. By default all cores are used.
        runtime: "onnxruntime", "openvino" or "cuda". The default is the fastest for the model's size.
        merge: How overlapping boxes are merged: "nms", "vote" or "wbf". The default is "wbf" across models and TTA
            variants, and the card's method for a single model without TTA.
        accurate: Shorthand for `flip=True` with a further zoom of sqrt(2), which gives four TTA variants.
        flip: Add horizontal-flip TTA.
        zooms: Add a TTA variant for each of these scale factors, from 0.25 to 4.
        region: Keep only boxes centered in (left, top, right, bottom), or in a polygon (x1, y1, x2, y2, x3, y3, ...).
            Coordinates are fractions of the image's width and height.
        ripeness_limits: The color index from which a fruit is turning, and from which it is ripe, instead of the
            defaults: two numbers from 0 to 100, or a string such as "50,80".

    Raises:
        DrupeError: If a model cannot be found or loaded, or an argument is invalid.
    """
    for zoom in zooms:
        if not 1 / _MAX_ZOOM <= zoom <= _MAX_ZOOM:
            raise UsageError(f"each zoom must be between {1 / _MAX_ZOOM} and {_MAX_ZOOM}, got {zoom}")
    if accurate:
        flip, zooms = True, (*zooms, _ACCURATE_ZOOM)
    parsed_region = None if region is None else Region(region)
    tta_variants = list(product((False, True) if flip else (False,), dict.fromkeys((1.0, *zooms))))
    is_ensemble = len(tta_variants) > 1 or bool(more_models)

    hasher = hashlib.sha256(repr((__version__, tta_variants, merge, DEFAULT_LIMITS)).encode())
    loaded_models: list[tuple[ModelCard, Runtime]] = []
    for model_name in (model, *more_models):
        if is_exported_file(model_name):
            from drupe.detection.exported_model import open_exported_model  # imports onnx

            card, model_runtime = open_exported_model(graph_path := Path(model_name), runtime, threads)
        else:
            directory, card = resolve_model(model_name)
            model_runtime = open_runtime(graph_path := directory / GRAPH_FILE, runtime, threads)
        if merge and not is_ensemble:
            card = replace(card, merge=merge)
        loaded_models.append((card, model_runtime))
        hasher.update(repr(card).encode() + graph_path.read_bytes())
    fingerprint = hasher.hexdigest()[:24]
    if threads is not None:
        cv2.setNumThreads(threads)

    detector: Detector
    if is_ensemble:
        members = [
            ModelDetector(card, model_runtime, mirrored=mirrored, zoom=zoom)
            for (card, model_runtime), (mirrored, zoom) in product(loaded_models, tta_variants)
        ]
        detector = EnsembleDetector(members, merge or "wbf", fingerprint=fingerprint)
    else:
        detector = ModelDetector(*loaded_models[0], fingerprint=fingerprint)
    if ripeness_limits is not None:
        detector = detector.copy_with_ripeness_limits(ripeness_limits)
    return detector.copy_with_region(parsed_region) if parsed_region else detector
