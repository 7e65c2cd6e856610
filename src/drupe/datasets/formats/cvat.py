"""The XML format "CVAT for images": one file for many images."""

from pathlib import Path
from xml.etree.ElementTree import Element

from drupe.datasets.builder import DatasetBuilder
from drupe.datasets.file_index import FileIndex, parse_split_name
from drupe.datasets.formats.parsing import parse_coordinate, parse_declared_size, read_label_xml
from drupe.datasets.shapes import (
    Label,
    ShapeKind,
    compute_ellipse_bounds,
    compute_polygon_bounds,
    compute_rotated_box_bounds,
)
from drupe.errors import DrupeError


def find_label_files(file_index: FileIndex) -> list[Path]:
    """Return the XML files that have an `<annotations>` element."""
    return file_index.find_by_content(".xml", "<annotations")


def read_labels(builder: DatasetBuilder, label_paths: list[Path]) -> None:
    """Add the images of each CVAT file to `builder`."""
    for path in label_paths:
        with builder.skip_on_error(path):
            root = read_label_xml(path)
            if root.find("track") is not None:
                raise DrupeError(f"{path}: holds video tracks; export it as 'CVAT for images'")
            file_split = builder.file_index.infer_split(path, use_file_name=True)
            for image_element in root.findall("image"):
                source_location = f"{path}: image {image_element.get('name')}"
                with builder.skip_on_error(source_location):
                    image_file = builder.claim_image(path, image_element.attrib["name"])
                    declared_size_wh = parse_declared_size(image_element.attrib)
                    split = parse_split_name([image_element.get("subset", "")]) or file_split
                    labels = [_parse_shape(source_location, shape) for shape in image_element if shape.tag != "tag"]
                    builder.add_image(image_file, labels, path, declared_size_wh, split)


def _parse_shape(source_location: str, shape: Element) -> Label:
    def parse_attributes(*names: str) -> list[float]:
        return [parse_coordinate(shape.attrib[name]) for name in names]

    degrees = parse_coordinate(shape.get("rotation") or 0)
    kind: ShapeKind = "whole"
    match shape.tag:
        case "box":
            xyxy = compute_rotated_box_bounds(parse_attributes("xtl", "ytl", "xbr", "ybr"), degrees)
        case "ellipse":
            x, y, radius_x, radius_y = parse_attributes("cx", "cy", "rx", "ry")
            xyxy = compute_ellipse_bounds(x, y, radius_x, radius_y, degrees)
        case "mask":
            x, y, width, height = parse_attributes("left", "top", "width", "height")
            xyxy, kind = [x, y, x + width, y + height], "outline"
        case "polygon" | "polyline" | "points" | "skeleton":
            elements = shape.findall("points") if shape.tag == "skeleton" else [shape]
            coordinates = ";".join(element.attrib["points"] for element in elements).replace(";", ",").split(",")
            xyxy = compute_polygon_bounds([float(value) for value in coordinates])
            kind = "outline" if shape.tag.startswith("poly") and len(coordinates) > 4 else "keypoints"
        case _:
            raise DrupeError(f"{source_location}: <{shape.tag}> does not show a fruit's extent")
    return Label(source_location, shape.attrib["label"], xyxy, kind, int(shape.get("group_id") or 0) or None)
