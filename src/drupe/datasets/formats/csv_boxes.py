"""Tables of boxes or circles: one table with an image column, or one table for each image."""

import csv
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from drupe.datasets.builder import DatasetBuilder
from drupe.datasets.file_index import FileIndex, read_file_head
from drupe.datasets.formats.parsing import MAX_NORMALIZED_COORDINATE, parse_coordinate, read_label_lines
from drupe.datasets.shapes import DEFAULT_CLASS_NAME, Label, compute_ellipse_bounds
from drupe.errors import DrupeError, UsageError
from drupe.io.keys import normalize_key
from drupe.io.table_reader import IGNORED_COLUMN, ColumnAliases, ColumnMapping, read_table
from drupe.media.file_discovery import has_image_suffix
from drupe.media.image import ImageFile

_CENTER_COLUMNS = {"cx": ("x_center", "center_x", "centre_x", "xc"), "cy": ("y_center", "center_y", "centre_y", "yc")}
_SIZE_COLUMNS = {
    "bbox_width": ("box_width", "bbox_w", "w", "width"),
    "bbox_height": ("box_height", "bbox_h", "h", "height"),
}
# The columns of each geometry with their aliases, in order of precedence.
_COLUMNS_BY_GEOMETRY: dict[str, ColumnAliases] = {
    "corners": {
        "x1": ("xmin", "left", "xtl"),
        "y1": ("ymin", "top", "ytl"),
        "x2": ("xmax", "right", "xbr"),
        "y2": ("ymax", "bottom", "ybr"),
    },
    "center": _CENTER_COLUMNS | _SIZE_COLUMNS,
    "top_left": {"bbox_x": ("xmin", "x1", "left", "x"), "bbox_y": ("ymin", "y1", "top", "y")} | _SIZE_COLUMNS,
    "circle": {"cx": (*_CENTER_COLUMNS["cx"], "x"), "cy": (*_CENTER_COLUMNS["cy"], "y"), "radius": ("r",)},
}
_OTHER_COLUMNS: dict[str, tuple[str, ...]] = {
    "image_width": ("img_width",),
    "image_height": ("img_height",),
}
_MAPPED_COLUMNS: dict[str, tuple[str, ...]] = {"photo": (), "class": ()}  # each is the first of its tuple below
_IMAGE_COLUMNS = ("photo", "filename", "file", "image", "imagepath", "path", "imagename", "filepath", "img", "imageid")
_CLASS_COLUMNS = ("class", "label", "classname", "labelname", "category", "categoryname", "name", "classid")
_UNSUPPORTED_COLUMNS = ("x3", "angle", "rotation", "theta", "isgroupof")  # they change what the other columns mean
_RETINANET_HEADER = ("photo", "x1", "y1", "x2", "y2", "class")
_RETINANET_ROW = re.compile(r"[^,\n]+\.[a-z]+\"?(,[-\d.]*){4},[^,\n]*(\n|$)")
_MAX_HEADER_LINE = 50
_GROUPED_NUMBER = re.compile(r"[1-9]\d?[.,]\d{3}")


class _Row(NamedTuple):
    source_location: str
    cells: Mapping[str, str]  # keyed by normalized column name


def invert_column_mapping(column_mapping: ColumnMapping) -> dict[str, str]:
    """Return the column name for each normalized header of `column_mapping`.

    Raises:
        UsageError: If a key of `column_mapping` is no column of a label table.
    """
    geometry_names = (name for columns in _COLUMNS_BY_GEOMETRY.values() for name in columns)
    names = dict.fromkeys([*_MAPPED_COLUMNS, *geometry_names, *_OTHER_COLUMNS, IGNORED_COLUMN])
    if unknown_names := [name for name in column_mapping if name not in names]:
        raise UsageError(f"no column is named {unknown_names[0]!r}; choose from {', '.join(names)}")
    return {
        normalize_key(header): name
        for name, headers in column_mapping.items()
        for header in ([headers] if isinstance(headers, str) else headers)
    }


def find_label_files(file_index: FileIndex) -> list[Path]:
    """Return the tables that have the columns of a geometry."""
    paths = file_index.find_by_suffix(".csv", ".tsv", ".xlsx")
    return [path for path in paths if _detect_geometry(path, file_index.column_by_header)]


def read_labels(builder: DatasetBuilder, label_paths: list[Path]) -> None:
    """Add the images of each table to `builder`. A row with an image and no coordinates marks a negative."""
    column_by_header = builder.file_index.column_by_header
    for path in label_paths:
        with builder.skip_on_error(path):
            geometry = str(_detect_geometry(path, column_by_header))
            rows = _read_rows(path, geometry, column_by_header)
            rows_by_reference: dict[str | None, list[_Row]] = defaultdict(list)
            for row in rows:
                rows_by_reference[_get_first_value(row, _IMAGE_COLUMNS)].append(row)
            if None in rows_by_reference and len(rows_by_reference) > 1:
                raise DrupeError(f"{rows_by_reference[None][0].source_location}: names no photo")
            _validate_number_format(rows, geometry)
            split = builder.file_index.infer_split(path, use_file_name=True)
            for reference, image_rows in (rows_by_reference or {None: []}).items():
                with builder.skip_on_error(image_rows[0].source_location if image_rows else path):
                    image_file = builder.claim_image(path, reference or _infer_image_stem(builder.file_index, path))
                    _add_image(builder, path, image_file, image_rows, geometry, split)


def _detect_geometry(path: Path, column_by_header: Mapping[str, str]) -> str | None:
    head = read_file_head(path)
    for line in head.split("\n", _MAX_HEADER_LINE)[:_MAX_HEADER_LINE]:
        headers = map(normalize_key, re.split(r"[,;\t|]", line))
        keys = {normalize_key(column_by_header.get(header, header)) for header in headers}
        for geometry, columns in _COLUMNS_BY_GEOMETRY.items():
            if all(keys.intersection(map(normalize_key, (name, *aliases))) for name, aliases in columns.items()):
                return geometry
    return "retinanet" if _RETINANET_ROW.match(head) and has_image_suffix(Path(head.split(",")[0].strip('"'))) else None


def _read_rows(path: Path, geometry: str, column_by_header: Mapping[str, str]) -> list[_Row]:
    if geometry == "retinanet":  # has no header
        return [
            _Row(f"{path}:{line_number}", dict(zip(_RETINANET_HEADER, cells, strict=True)))
            for line_number, cells in enumerate(csv.reader(read_label_lines(path)), 1)
            if any(cells)
        ]
    columns = _COLUMNS_BY_GEOMETRY[geometry]
    name_by_alias = {alias: name for name, aliases in columns.items() for alias in aliases}  # x1 can mean bbox_x
    column_mapping: dict[str, list[str]] = defaultdict(list)
    for header, name in column_by_header.items():
        column_mapping[name_by_alias.get(name, name)].append(header)
    return [
        _Row(row.source_location, {normalize_key(name): cell for name, cell in row.cells.items()})
        for row in read_table(path, columns, _OTHER_COLUMNS | _MAPPED_COLUMNS, column_mapping)
    ]


def _get_coordinate_cells(row: _Row, geometry: str) -> list[str]:
    columns = _COLUMNS_BY_GEOMETRY.get(geometry, _COLUMNS_BY_GEOMETRY["corners"])
    return [row.cells[column.replace("_", "")] for column in columns]


def _validate_number_format(rows: list[_Row], geometry: str) -> None:
    """A separator that occurs only in numbers such as 1,234 may group thousands."""
    for separator in ",.":
        cells = [(row, cell) for row in rows for cell in _get_coordinate_cells(row, geometry) if separator in cell]
        if cells and all(_GROUPED_NUMBER.fullmatch(cell) for _, cell in cells):
            row, cell = cells[0]
            raise DrupeError(f"{row.source_location}: {cell!r} is ambiguous; write it without a thousands separator")


def _infer_image_stem(file_index: FileIndex, table_path: Path) -> str:
    """`7.csv` and `7_boxes.csv` label `7.jpg`, `7_color.jpg` or `7_rgb.jpg`."""
    stem = table_path.stem.removesuffix("_boxes")
    candidates = (table_path.stem, stem, f"{stem}_color", f"{stem}_rgb")
    return next(filter(file_index.has_image, candidates), table_path.stem)


def _add_image(
    builder: DatasetBuilder, path: Path, image_file: ImageFile, rows: list[_Row], geometry: str, split: str | None
) -> None:
    rows = [row for row in rows if any(_get_coordinate_cells(row, geometry)) or _get_first_value(row, _CLASS_COLUMNS)]
    labels = [_parse_row(row, geometry) for row in rows]
    if _are_normalized(labels):
        if geometry == "circle":
            raise DrupeError(f"{rows[0].source_location}: circles must be in pixels")
        builder.add_image(image_file, labels, path, split=split, is_normalized=True)
    else:
        builder.add_image(image_file, labels, path, _parse_image_size(rows[0], labels[0]) if rows else None, split)


def _are_normalized(labels: list[Label]) -> bool:
    """Read as pixels, normalized boxes would be smaller than a pixel, and all in the top left corner."""
    if any(max(label.xyxy) > MAX_NORMALIZED_COORDINATE for label in labels):
        return False
    return any(0 < abs(label.xyxy[2] - label.xyxy[0]) < 1 for label in labels)


def _parse_row(row: _Row, geometry: str) -> Label:
    for column in _UNSUPPORTED_COLUMNS:
        if row.cells.get(column, "").strip("0.,"):
            raise DrupeError(f"{row.source_location}: the column {column!r} is not supported; give upright boxes")
    try:
        x, y, *extent = map(parse_coordinate, _get_coordinate_cells(row, geometry))
    except ValueError:
        count = "three" if geometry == "circle" else "four"
        raise DrupeError(f"{row.source_location}: the shape needs {count} numbers") from None
    match geometry:
        case "top_left":
            xyxy = [x, y, x + extent[0], y + extent[1]]
        case "center":
            xyxy = compute_ellipse_bounds(x, y, extent[0] / 2, extent[1] / 2)
        case "circle":
            xyxy = compute_ellipse_bounds(x, y, extent[0], extent[0])
        case _:
            xyxy = [x, y, *extent]
    return Label(row.source_location, _get_first_value(row, _CLASS_COLUMNS) or DEFAULT_CLASS_NAME, xyxy)


def _parse_image_size(row: _Row, label: Label) -> tuple[float, float] | None:
    """Beside corners, `width` and `height` are the image's, as Roboflow writes them, unless they are the box's."""
    cells = [_get_first_value(row, (f"image{name}", name)) for name in ("width", "height")]
    if not all(cells):
        return None
    width, height = map(parse_coordinate, cells)
    x1, y1, x2, y2 = label.xyxy
    is_box_size = abs(abs(x2 - x1) - width) <= 2 and abs(abs(y2 - y1) - height) <= 2
    return None if is_box_size else (width, height)


def _get_first_value(row: _Row, columns: tuple[str, ...]) -> str | None:
    return next(filter(None, map(row.cells.get, columns)), None)
