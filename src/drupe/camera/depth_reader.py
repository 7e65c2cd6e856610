"""Read depth images and determine their unit."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from drupe.errors import DrupeError, UsageError

DepthArray = NDArray[Any]  # shape (height, width), uint16 or float32
DepthSource = str | os.PathLike[str] | DepthArray | Image.Image

MAX_DEPTH_PIXELS = 50_000_000
MAX_DEPTH_M = 30.0  # some cameras mark invalid pixels with larger values; most use zero

_MIN_DEPTH_M = 0.03
_METERS_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_UINT16_MAX = 65535
_NPY_MAGIC = b"\x93NUMPY"
_SUPPORTED_FORMATS = "a 16-bit PNG, a 16-bit or 32-bit float TIFF, or a .npy file"
# The unit is checked on a grid with this many points along the long side, if enough of them are valid.
_UNIT_CHECK_GRID_SIZE = 40
_UNIT_CHECK_MIN_SAMPLES = 20


def read_depth(source: DepthSource) -> DepthArray:
    """Read a depth image, without converting its unit.

    Args:
        source: The path of an image or .npy file, an array, or a PIL image.

    Returns:
        A contiguous (height, width) array: float32 for floats, and uint16 for integers.
        Integers outside the range of uint16 become 0, which means invalid.

    Raises:
        DrupeError: If the source is unreadable, too large, or not a single channel of at least 16 bits.
    """
    source_name = source if isinstance(source, str | os.PathLike) else "depth"
    if isinstance(source, str | os.PathLike):
        depth = _read_depth_file(Path(source))
    elif isinstance(source, Image.Image):
        depth = _convert_pil_depth(source, source_name)
    else:
        depth = np.asarray(source)
    depth = depth[..., 0] if depth.shape[2:] == (1,) else depth
    if depth.ndim != 2 or depth.dtype.kind not in "uif" or depth.dtype.itemsize < 2 or not depth.size:
        raise DrupeError(
            f"{source_name}: expected one channel of uint16 or float, got {depth.dtype} {depth.shape}; "
            "a colorized or 8-bit depth image contains no distances"
        )
    _validate_pixel_count(source_name, depth.size)
    if depth.dtype.kind == "f":
        return np.ascontiguousarray(depth, np.float32)
    if depth.dtype != np.uint16:
        depth = np.where(depth > _UINT16_MAX, 0, depth.clip(0))
    return np.ascontiguousarray(depth, np.uint16)


def decode_depth(file: IO[bytes], source_name: object) -> DepthArray:
    """Decode an encoded image without changing its bit depth. `source_name` prefixes error messages."""
    # JPEG cannot store depth, but decoding it lets `read_depth` give a more specific error.
    with _convert_decode_errors(source_name), Image.open(file, formats=("PNG", "TIFF", "PPM", "JPEG")) as image:
        return _convert_pil_depth(image, source_name)


def parse_depth_unit(unit: str | float | None) -> float | None:
    """Convert "mm", "cm", "m" or a number to meters per depth unit. None is returned unchanged.

    Raises:
        UsageError: If the unit is unknown, or outside [1e-6, 1].
    """
    if unit is None:
        return None
    try:
        unit_m = _METERS_PER_UNIT.get(str(unit).lower()) or float(unit)
    except ValueError:
        unit_m = math.nan
    if not 1e-6 <= unit_m <= 1:
        raise UsageError(f"the depth unit must be mm, cm, m, or meters per unit, such as 0.0001, got {unit!r}")
    return unit_m


def resolve_depth_unit(depth: DepthArray, requested_unit_m: float | None, camera_unit_m: float | None) -> float:
    """Return meters per unit of `depth`.

    Args:
        depth: The depth image, as `read_depth` returns it.
        requested_unit_m: The user's unit, which takes precedence. Without it, float depth is in meters, as in ROS.
        camera_unit_m: The calibration's unit, which applies to integer depth. The default is millimeters.

    Raises:
        DrupeError: If the unit puts the whole scene outside the range of a depth camera.
    """
    unit_m = requested_unit_m or (1.0 if depth.dtype.kind == "f" else camera_unit_m or 0.001)
    stride = 1 + max(depth.shape) // _UNIT_CHECK_GRID_SIZE
    samples = depth[::stride, ::stride]
    samples = samples[(samples > 0) & (samples < _UINT16_MAX)]
    if len(samples) > _UNIT_CHECK_MIN_SAMPLES and not (
        samples.min() * unit_m < MAX_DEPTH_M and samples.max() * unit_m > _MIN_DEPTH_M
    ):
        raise DrupeError(
            f"at {unit_m:g} m per unit, the median depth would be {np.median(samples) * unit_m:g} m; "
            "give the correct depth unit (--depth-unit mm, or m)"
        )
    return unit_m


def _read_depth_file(path: Path) -> DepthArray:
    if not path.is_file():
        raise DrupeError(f"{path}: not a file")
    with _convert_decode_errors(path), path.open("rb") as file:
        if file.read(len(_NPY_MAGIC)) != _NPY_MAGIC:
            return decode_depth(file, path)
        memory_map = np.load(path, mmap_mode="r", allow_pickle=False)
        _validate_pixel_count(path, memory_map.size)
        return np.array(memory_map)


def _convert_pil_depth(image: Image.Image, source_name: object) -> DepthArray:
    _validate_pixel_count(source_name, image.width * image.height)
    with _convert_decode_errors(source_name):  # PIL decodes lazily
        return np.asarray(image)


def _validate_pixel_count(source_name: object, pixel_count: int) -> None:
    if pixel_count > MAX_DEPTH_PIXELS:
        raise DrupeError(f"{source_name}: larger than the limit of {MAX_DEPTH_PIXELS // 10**6} megapixels")


@contextmanager
def _convert_decode_errors(source_name: object) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise DrupeError(f"{source_name}: not depth in a known format ({_SUPPORTED_FORMATS})") from error
    except (OSError, ValueError, SyntaxError, EOFError, TokenError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DrupeError(f"{source_name}: cannot be read as depth: {reason}") from error
