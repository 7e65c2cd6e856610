"""Read the distortion model and coefficients from the fields of a calibration file."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from drupe.camera.calibration_file import get_first_value, parse_boolean, parse_numbers
from drupe.camera.intrinsics import DistortionModel
from drupe.errors import DrupeError
from drupe.io.keys import normalize_key

# Keys and model names are in the form that `normalize_key` returns.
_VECTOR_KEY_PATTERN = re.compile(r"d|kc|(lens)?dist(ortion)?(coef\w*|param\w*|vector|matrix)?|coeff(s|icients)")
_COEFFICIENT_NAMES: dict[DistortionModel, tuple[str, ...]] = {
    "brown_conrady": ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "taux", "tauy"),
    "fisheye": ("k1", "k2", "k3", "k4"),
}
_CAMODOCAL_FISHEYE_NAMES = "k2", "k3", "k4", "k5"  # its k1, the linear term, is fixed at 1
_GROUP_KEY_PATTERN = re.compile(r"(?:distortion)?(radial|tangential)(?:dist(?:ortion)?)?(?:coef\w*)?")
_DISTORTION_MODEL_KEYS = "distortionmodel", "distortiontype", "lensmodel"
# These may hold a projection model, but also a product name such as "D435".
_CAMERA_MODEL_KEYS = "cameramodel", "cameratype", "modeltype", "projectionmodel", "projectiontype", "type"
_UNSUPPORTED_MODEL_PATTERN = re.compile(r"omni|^mei$|^ds$|sphere|ucm$|^fov$|scaramuzza|ftheta|fisheye|equirect")
_DISTORTION_MODELS: dict[str, DistortionModel] = {
    **dict.fromkeys(("", "none", "pinhole", "plumbbob", "rationalpolynomial", "radtan", "opencv"), "brown_conrady"),
    **dict.fromkeys(("radialtangential", "fullopencv", "perspective"), "brown_conrady"),
    # In librealsense, these three projections differ only by a product of two small coefficients.
    **dict.fromkeys(("brownconrady", "modifiedbrownconrady", "inversebrownconrady"), "brown_conrady"),
    **dict.fromkeys(("fisheye", "equidistant", "equi", "opencvfisheye"), "fisheye"),
    **dict.fromkeys(("kannalabrandt", "kannalabrandt4", "kannalabrandt8"), "fisheye"),
}
# Values of librealsense's `rs2_distortion` enum.
_REALSENSE_MODEL_NAMES = {"0": "none", "1": "brownconrady", "2": "brownconrady", "4": "brownconrady", "5": "fisheye"}


def pop_distortion(fields: dict[str, Any]) -> tuple[DistortionModel, tuple[float, ...]]:
    """Return the distortion model and its coefficients without trailing zeros, and remove their keys from `fields`.

    Raises:
        DrupeError: If the model is unsupported, or two fields give different coefficients.
    """
    model_name = _normalize_model_name(get_first_value(fields, *_DISTORTION_MODEL_KEYS, "lens", "model"))
    model = _DISTORTION_MODELS.get(model_name, "brown_conrady")
    for key in _CAMERA_MODEL_KEYS:
        name = normalize_key(fields.get(key))
        if name not in _DISTORTION_MODELS and _UNSUPPORTED_MODEL_PATTERN.search(name):
            raise DrupeError(f"camera model {name!r} is not supported; calibrate with a pinhole or fisheye model")
        model = "fisheye" if _DISTORTION_MODELS.get(name) == "fisheye" else model
    if any(parse_boolean(fields, key) for key in ("fisheyemodel", "fisheye", "isfisheye")):
        model = "fisheye"

    vectors = [parse_numbers(fields.pop(key)) for key in list(fields) if _VECTOR_KEY_PATTERN.fullmatch(key)]
    vectors.append(np.array(_pop_named_coefficients(fields, model)))
    candidates = {tuple(np.trim_zeros(vector, "b").tolist()) for vector in vectors if vector.any()}
    if len(candidates) > 1:
        raise DrupeError(f"has different distortion coefficients in several keys: {sorted(candidates)}; keep one set")
    if model_name not in _DISTORTION_MODELS and (candidates or fields.keys() & _DISTORTION_MODEL_KEYS):
        raise DrupeError(
            f"distortion model {model_name!r} is not supported; use plumb_bob, rational_polynomial or equidistant"
        )
    for key in _DISTORTION_MODEL_KEYS:
        fields.pop(key, None)
    return model, next(iter(candidates), ())


def _normalize_model_name(value: object) -> str:
    name = normalize_key(value or "").removeprefix("rs2").removeprefix("distortion")
    return _REALSENSE_MODEL_NAMES.get(name, name)


def _pop_named_coefficients(fields: dict[str, Any], model: DistortionModel) -> list[float]:
    """Return coefficients from their own keys, or from `radial` and `tangential` lists, in OpenCV's order."""
    for key in list(fields):
        if match := _GROUP_KEY_PATTERN.fullmatch(key):
            prefix = "k" if match[1] == "radial" else "p"
            for number, value in enumerate(parse_numbers(fields.pop(key)).tolist(), 1):
                if float(fields.setdefault(f"{prefix}{number}", value)) != value:
                    raise DrupeError(f"{key} and {prefix}{number} have different values")
    names = _CAMODOCAL_FISHEYE_NAMES if _is_camodocal_fisheye(fields, model) else _COEFFICIENT_NAMES[model]
    return [float(fields.pop(name, 0)) for name in names]


def _is_camodocal_fisheye(fields: Mapping[str, Any], model: DistortionModel) -> bool:
    return model == "fisheye" and "k5" in fields and "k1" not in fields
