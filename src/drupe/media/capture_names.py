"""The file names that cameras and photo libraries give to the several files of one shot or recording."""

import re
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from pathlib import PurePath


class NameRole(IntEnum):
    """What a file's name says about its content. Of the files of one capture, the lowest role is counted."""

    ORIGINAL = 0
    COPY = 1  # possibly a copy; numbered series of distinct photos have the same names
    EDIT = 2
    SENSOR = 3  # a named band, or the output of a drone's second camera
    NUMBERED_BAND = 4  # possibly a band; numbered series of distinct photos have the same names


@dataclass(frozen=True, slots=True)
class CaptureName:
    """A parsed file name.

    Attributes:
        key: The case-folded stem without its role marker, which all files of one capture share.
        role: The meaning of the marker.
        timestamp: The capture time, if the name holds one that is not part of `key`.
    """

    key: str
    role: NameRole = NameRole.ORIGINAL
    timestamp: datetime | None = None


_EDIT_WORDS = "edit|edited|editado|bearbeitet|modifié|modificato|bewerkt|已修改|已编辑|編集済み|effects|cropped"
_COPY_WORDS = "copy|copia|copie|kopie|副本|コピー|original|hdr|resized|small"
_BAND_WORDS = "ms_(?:g|r|re|nir)|[rgb]|re|gre|reg|nir|red|green|blue|red_?edge|lwir|thermal"
_TIFF = r"\.tiff?"
_SUFFIX = r"\.[^.]+"
# The groups of the first matching pattern, concatenated, are the key.
_NAME_PATTERNS = [
    (re.compile(pattern), role)
    for pattern, role in [
        (rf"(img_)[eo](\d{{4}}){_SUFFIX}", NameRole.EDIT),  # iOS
        (rf"(.+?)[ _-]+\(?(?:{_EDIT_WORDS})\)?(?:[ -]?\(?\d\)?)?{_SUFFIX}", NameRole.EDIT),
        (rf"(.+?)[ _-]+\(?(?:{_COPY_WORDS})\)?(?: ?\(?\d\)?)?{_SUFFIX}", NameRole.COPY),
        (rf"(.+?)(?: ?\(\d\)|~\d){_SUFFIX}", NameRole.COPY),
        (rf"(pxl_\d+_\d+)\..+{_SUFFIX}", NameRole.ORIGINAL),  # Google Pixel: .RAW-01.COVER.jpg, .RAW-02.ORIGINAL.dng
        (rf"(dji_[\d_]+)_[dvw]{_SUFFIX}", NameRole.ORIGINAL),
        (rf"(dji_[\d_]+)_[fstz]{_SUFFIX}", NameRole.SENSOR),
        (rf"(.+)_rgb{_SUFFIX}", NameRole.ORIGINAL),
        (rf"(.+?)[_-](?:{_BAND_WORDS}){_TIFF}", NameRole.SENSOR),
        (rf"((?:img|dji)_\d{{4}})_(?:[1-9]|1[01]){_TIFF}", NameRole.SENSOR),  # MicaSense
        (rf"(.+)_(?:[1-9]|1[01]){_TIFF}", NameRole.NUMBERED_BAND),
    ]
]
_PHANTOM_BAND = re.compile(rf"(dji_\d{{3}})[1-5]{_TIFF}")  # DJI_0011.TIF to DJI_0015.TIF belong to DJI_0010.JPG
_DJI_TIMESTAMP = re.compile(r"dji_(\d{14})(_\d+)")  # it can differ by a second between the files of one shot
_GOPRO_PROXY = re.compile(r"g[hl](\d{6})\..+")  # GL010007.LRV belongs to GX010007.MP4 or GH010007.MP4
_GOPRO_CHAPTER = re.compile(r"(g[hxp])(\d\d)(\d{4})")
_GOPRO_FIRST_CHAPTER = re.compile(r"gopr(\d{4})")  # HERO5 and earlier continue with GP01
_DJI_CHAPTER = re.compile(r"(dji_\d{4})_(\d{3})")


def parse_capture_name(path: PurePath) -> CaptureName:
    """Parse the file name of `path`. A name without a known marker is an original, and its stem is the key."""
    name = path.name.casefold()
    if match := _PHANTOM_BAND.fullmatch(name):
        return CaptureName(f"{match[1]}0", NameRole.SENSOR)
    if match := _GOPRO_PROXY.fullmatch(name):
        return CaptureName(f"gx{match[1]}")
    key, role = next(
        (("".join(match.groups()), role) for pattern, role in _NAME_PATTERNS if (match := pattern.fullmatch(name))),
        (path.stem.casefold(), NameRole.ORIGINAL),
    )
    if match := _DJI_TIMESTAMP.fullmatch(key):
        try:
            return CaptureName(f"dji{match[2]}", role, datetime.strptime(match[1], "%Y%m%d%H%M%S"))
        except ValueError:
            pass
    return CaptureName(key, role)


def parse_chapter_name(path: PurePath) -> tuple[str, int] | None:
    """Return the recording's key and the chapter number, if `path` is named as a chapter of a split video."""
    stem = path.stem.casefold()
    if match := _GOPRO_CHAPTER.fullmatch(stem):
        return match[1] + match[3], int(match[2])
    if match := _GOPRO_FIRST_CHAPTER.fullmatch(stem):
        return f"gp{match[1]}", 0
    if match := _DJI_CHAPTER.fullmatch(stem):
        return match[1], int(match[2])
    return None
