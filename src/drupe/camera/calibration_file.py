"""Parse calibration files in JSON, YAML or OpenCV's XML into nested mappings."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from drupe.boxes.detections import FloatArray
from drupe.errors import DrupeError
from drupe.io.keys import normalize_key

MAX_CALIBRATION_BYTES = 200_000

# SyntaxError is the base class of the XML parser's errors.
_PARSE_ERRORS = OSError, ValueError, TypeError, OverflowError, RecursionError, SyntaxError, yaml.YAMLError
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@contextmanager
def open_calibration(source: object, description: str) -> Iterator[Any]:
    """Yield the parsed contents of a calibration file, and name the file in errors raised by the `with` body.

    Args:
        source: The path of a JSON, YAML or XML file. Any other value is yielded unchanged.
        description: What the source should contain, such as "intrinsics", for error messages.

    Raises:
        DrupeError: If the file cannot be parsed, or the body fails to convert its values.
    """
    source_name = source if isinstance(source, str | os.PathLike) else description
    try:
        yield _parse_file(Path(source)) if isinstance(source, str | os.PathLike) else source
    except DrupeError as error:
        raise DrupeError(f"{source_name}: {error}") from error
    except _PARSE_ERRORS as error:
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise DrupeError(f"{source_name}: cannot be read as {description}: {reason}") from error


def normalize_keys(fields: Mapping[Any, Any]) -> dict[str, Any]:
    """Return `fields` with `normalize_key` applied to its keys, so that `cameraMatrix` equals `camera_matrix`."""
    return {normalize_key(key): value for key, value in fields.items()}


def get_first_value(fields: Mapping[str, Any], *keys: str) -> Any:
    """Return the value of the first of `keys` that is in `fields` and is not None, or None."""
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def parse_numbers(value: Any) -> FloatArray:
    """Flatten nested lists, delimited text, or the `data` field of a ROS or OpenCV matrix into a 1-D float array.

    Raises:
        ValueError: If an element is not a number.
    """
    if isinstance(value, Mapping):
        value = normalize_keys(value).get("data", ())
    return np.array(re.findall(r"[^\s,;\[\]()]+", value) if isinstance(value, str) else value, float).ravel()


def parse_boolean(fields: Mapping[str, Any], key: str) -> bool | None:
    """Return the boolean at `key`, or None if it is absent. Raise `DrupeError` for any other value."""
    if fields.get(key) is None:
        return None
    if (text := str(fields[key]).lower()) not in _BOOLEANS:
        raise DrupeError(f"{key} must be true or false, got {fields[key]!r}")
    return _BOOLEANS[text]


class _CalibrationLoader(yaml.BaseLoader):
    """Loads every scalar as a string, ignores tags such as `!!opencv-matrix`, and rejects aliases."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # nested aliases expand exponentially
            raise DrupeError("YAML aliases are not supported")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        return _create_mapping(self.construct_pairs(node, deep))


def _create_mapping(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) is not value and mapping[key] != value:
            raise DrupeError(f"has the key {key!r} twice, with different values")
    return mapping


def _convert_xml_element(element: Any) -> Any:
    if not len(element):
        return (element.text or "").strip().strip('"')
    if element[0].tag == "_":  # OpenCV's tag for the items of a sequence
        return [_convert_xml_element(child) for child in element]
    return _create_mapping((child.tag, _convert_xml_element(child)) for child in element)


def _parse_file(path: Path) -> Any:
    if path.stat().st_size > MAX_CALIBRATION_BYTES or not path.is_file():
        raise DrupeError(f"must be a regular file of at most {MAX_CALIBRATION_BYTES // 1000} kB")
    content = path.read_bytes()
    text = content.decode(json.detect_encoding(content)).lstrip("\r\n")
    if path.suffix.lower() == ".json":
        return json.loads(text, object_pairs_hook=_create_mapping)
    if text.startswith("<"):
        from defusedxml.ElementTree import fromstring

        return _convert_xml_element(fromstring(text))
    # OpenCV's "%YAML:1.0" directive is invalid YAML, and `ros2 topic echo` writes one document per message.
    return next(yaml.load_all(re.sub(r"%YAML[^\r\n]*", "", text, count=1).expandtabs(), _CalibrationLoader), None)
