"""Reading label files as text, JSON or XML."""

import codecs
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree

from drupe.errors import DrupeError

MAX_LABEL_FILE_BYTES = 500_000_000
MAX_NORMALIZED_COORDINATE = 1.5  # a larger value means pixels, not a box that slightly exceeds the image

_XML_ENCODING_DECLARATION = re.compile(rb"\s*<\?xml[^>]*encoding=.([\w.-]+)")


def read_label_bytes(path: Path) -> bytes:
    """Return the content of `path`, or raise a `DrupeError` unless it is a file within `MAX_LABEL_FILE_BYTES`."""
    if not path.is_file() or path.stat().st_size > MAX_LABEL_FILE_BYTES:
        raise DrupeError(f"{path}: not a file within the limit of {MAX_LABEL_FILE_BYTES // 10**6} MB")
    return path.read_bytes()


def read_label_text(path: Path) -> str:
    """Return the content of a UTF-8 file, or raise a `DrupeError`."""
    try:
        return read_label_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise DrupeError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise DrupeError(f"{path}: cannot be read: {error.strerror}") from error


def read_label_lines(path: Path) -> list[str]:
    """Return the stripped lines of a UTF-8 file."""
    return [line.strip() for line in read_label_text(path).splitlines()]


def read_label_json(path: Path) -> Any:
    """Return the parsed content of a JSON file."""
    return json.loads(read_label_bytes(path))


def read_label_xml(path: Path) -> Element:
    """Return the root element of an XML file, or raise a `DrupeError` if the file defines entities.

    The file is in UTF-8, or in the encoding that it declares, which expat alone cannot decode if it is multi-byte.
    """
    content = read_label_bytes(path)
    try:
        text = content.decode("utf-16" if content.startswith((codecs.BOM_LE, codecs.BOM_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        if not (declaration := _XML_ENCODING_DECLARATION.match(content)):
            raise
        text = content.decode(declaration[1].decode())
    try:
        return ElementTree.fromstring(text.lstrip())
    except DefusedXmlException as error:
        raise DrupeError(f"{path}: XML that defines entities is refused") from error


def parse_coordinate(value: object) -> float:
    """Convert `value` to a float. A comma is a decimal separator, which tools write in some locales."""
    return float(str(value).replace(",", "."))


def parse_declared_size(
    fields: Mapping[str, Any], width_key: str = "width", height_key: str = "height"
) -> tuple[float, float] | None:
    """Return the image's (width, height) according to `fields`, or None if either key is absent."""
    if width_key not in fields or height_key not in fields:
        return None
    return parse_coordinate(fields[width_key] or 0), parse_coordinate(fields[height_key] or 0)
