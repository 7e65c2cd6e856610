"""Timestamps and frame identifiers in the file names of recorded color, depth and pose."""

import re
from pathlib import PurePath

from drupe.errors import DrupeError

_MODALITY_PATTERN = re.compile(r"colou?r|rgb|depth|aligned|images?|img|poses?|transforms?|[^\w.]|_")
_NUMBER_PATTERN = re.compile(r"\d+(?:\.\d+)?")
_MIN_FRAME_ID_DIGITS = 5  # shorter numbers, as in color1.jpg and depth2.png, may not identify a frame
_MIN_UNIX_SECONDS, _MAX_UNIX_SECONDS = 1e9, 4e9  # the years 2001 and 2096


def strip_modality(name: str) -> str:
    """Remove separators and words such as "color" and "depth", leaving what all files of a frame have in common."""
    return _MODALITY_PATTERN.sub("", name.lower()).strip(".")


def parse_filename_timestamp(path: PurePath) -> float | None:
    """Return the Unix time in a file name in seconds, or None. It may be written in s, ms, µs or ns."""
    candidates = (float(number) / 1000**power for number in _NUMBER_PATTERN.findall(path.stem) for power in range(4))
    return next((seconds for seconds in candidates if _MIN_UNIX_SECONDS < seconds < _MAX_UNIX_SECONDS), None)


def validate_frame_pair(color_path: PurePath, depth_path: PurePath) -> None:
    """Raise `DrupeError` if the two file names differ only in a long frame number.

    Unix timestamps may differ here, because their skew is validated with the frame.
    """
    color_id, depth_id = strip_modality(color_path.stem), strip_modality(depth_path.stem)
    if color_id == depth_id or re.sub(r"\d", "0", color_id) != re.sub(r"\d", "0", depth_id):
        return
    has_timestamps = parse_filename_timestamp(color_path) and parse_filename_timestamp(depth_path)
    if not has_timestamps and sum(map(str.isdigit, color_id)) >= _MIN_FRAME_ID_DIGITS:
        raise DrupeError(
            f"{color_path.name} and {depth_path.name} are numbered as if captured at different moments; "
            "if they are one frame, give them the same number"
        )
