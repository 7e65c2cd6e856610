"""Pascal VOC: an XML file for each image, with the splits listed in `ImageSets`."""

import math
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from drupe.datasets.builder import DatasetBuilder
from drupe.datasets.dataset import SPLITS
from drupe.datasets.file_index import FileIndex, parse_split_name
from drupe.datasets.formats.parsing import parse_coordinate, parse_declared_size, read_label_lines, read_label_xml
from drupe.datasets.shapes import DEFAULT_CLASS_NAME, Label, compute_polygon_bounds, compute_rotated_box_bounds
from drupe.errors import DrupeError

_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")
_GEOMETRY_TAGS = ("object", "bndbox", "robndbox", "box", "bbox", "polygon", "xmin", "x")
_ROTATED_BOX_TAGS = ("cx", "cy", "w", "h", "angle")  # of roLabelImg; the angle is in radians


def find_label_files(file_index: FileIndex) -> list[Path]:
    """Return all XML files."""
    return file_index.find_by_suffix(".xml")


def read_labels(builder: DatasetBuilder, label_paths: list[Path]) -> None:
    """Add the image of each VOC file to `builder`. Other XML files are ignored, unless they have an image's stem."""
    split_by_stem = _read_image_sets(builder)
    for path in label_paths:
        with builder.skip_on_error(path):
            # The stem takes precedence over <filename>, which is stale after images are renamed.
            image_file = builder.claim_image(path) if builder.file_index.has_image(path.stem) else None
            root = read_label_xml(path)
            if root.tag != "annotation":
                if image_file:
                    raise DrupeError(f"{path}: not a Pascal VOC file, as its root is <{root.tag}>")
                continue
            image_file = image_file or builder.claim_image(path, (root.findtext("filename") or "").strip() or None)
            declared_size_wh = parse_declared_size({element.tag: element.text for element in root.iterfind("size/*")})
            labels = _parse_objects(path, root)
            builder.add_image(image_file, labels, path, declared_size_wh, split_by_stem.get(path.stem))


def _parse_objects(path: Path, root: Element) -> Iterator[Label]:
    objects = root.findall(".//object")
    if not objects and (element := next((e for e in root.iter() if e.tag.lower() in _GEOMETRY_TAGS), None)) is not None:
        raise DrupeError(f"{path}: <{element.tag}> is outside an <object>")
    for object_number, object_element in enumerate(objects, 1):
        source_location = f"{path}: object {object_number}"
        if object_element.findtext("deleted", "").strip() == "1":  # MIT LabelMe keeps deleted objects
            continue
        try:
            xyxy = _parse_bounds(object_element)
        except ValueError:
            raise DrupeError(f"{source_location}: needs a <bndbox> with four numbers") from None
        yield Label(source_location, object_element.findtext("name", "").strip() or DEFAULT_CLASS_NAME, xyxy)


def _parse_bounds(element: Element) -> list[float]:
    if element.find("robndbox") is not None:
        x, y, width, height, angle = (
            parse_coordinate(element.findtext(f"robndbox/{tag}")) for tag in _ROTATED_BOX_TAGS
        )
        xyxy = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        return compute_rotated_box_bounds(xyxy, math.degrees(angle))
    if element.find("bndbox") is None and (points := element.findall("polygon/pt")):
        return compute_polygon_bounds([parse_coordinate(point.findtext(axis)) for point in points for axis in "xy"])
    xyxy = [parse_coordinate(element.findtext(f"bndbox/{tag}")) for tag in _CORNER_TAGS]
    if element.find("attributes") is not None:  # CVAT writes a box's rotation here, in degrees
        return compute_rotated_box_bounds(
            xyxy, parse_coordinate(element.findtext("attributes/*[name='rotation']/value") or 0)
        )
    return xyxy


def _read_image_sets(builder: DatasetBuilder) -> dict[str, str]:
    """Map image stems to splits. A stem that several lists contain gets the first in `SPLITS`."""
    list_paths = [
        path
        for path in builder.file_index.find_by_suffix(".txt")
        if "imagesets" in map(str.lower, path.parts) and path.stem.isalpha()
    ]
    split_by_stem: dict[str, str] = {}
    for split in SPLITS:
        for path in list_paths:
            if parse_split_name([path.stem]) == split:
                with builder.skip_on_error(path):
                    split_by_stem = dict.fromkeys(read_label_lines(path), split) | split_by_stem
    return split_by_stem
