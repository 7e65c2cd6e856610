"""Reading of a sample of fruit sizes: from a table, from saved targets, or from a directory of RGB-D frames."""

import datetime
import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from drupe.detection.detector import Detector
from drupe.errors import DrupeError
from drupe.io.table_reader import (
    MAX_TABLE_BYTES,
    ColumnMapping,
    TableRow,
    TableSource,
    get_table_name,
    get_table_path,
    read_table,
)
from drupe.survey.columns import DIAMETER_COLUMN, SIZE_COLUMNS, WEIGHT_COLUMN
from drupe.survey.record_reader import parse_date_column
from drupe.survey.records import normalize_label
from drupe.survey.total_rows import remove_total_rows

if TYPE_CHECKING:
    from drupe.camera.calibration_reader import IntrinsicsSource

MAX_DIAMETER_MM = 1000
_MAX_GRAMS = 100_000
_TARGET_FILE_PATTERNS = ("*.targets.json", "targets.jsonl")
_WHITESPACE = re.compile(r"\s*")


@dataclass(frozen=True, slots=True)
class SizedFruit:
    """One measured fruit. It has a diameter, a weight or both."""

    block: str  # from `normalize_label`; empty if the source names no block
    cluster: Hashable  # its tree or frame, whose fruit are correlated; None if unknown
    diameter_mm: float | None
    grams: float | None
    date: datetime.date | None = None


def read_sizes(
    source: TableSource,
    block_keys: Iterable[str],
    get_detector: Callable[[str], Detector],
    intrinsics: "IntrinsicsSource | None" = None,
    column_mapping: ColumnMapping | None = None,
    date_order: str | None = None,
) -> list[SizedFruit]:
    """Read the measured fruit.

    Args:
        source: A table with a row for each fruit; a file of `drupe locate --json` or `drupe live` output; or a
            directory of such files or of RGB-D frames, which may have a subdirectory for each block.
        block_keys: The survey's blocks, from `normalize_label`.
        get_detector: Returns the detector for a block's frames, or for the empty key.
        intrinsics: The camera of the frames. The default is the directory's intrinsics file.
        column_mapping: See `read_table`.
        date_order: See `parse_dates`.

    Raises:
        DrupeError: If `source` is invalid, or holds no fruit.
    """
    path = get_table_path(source)
    if path and path.is_dir():
        directories = {normalize_label(entry.name): entry for entry in sorted(path.iterdir()) if entry.is_dir()}
        if directories.keys().isdisjoint(block_keys):
            directories = {"": path}
        fruits = [
            fruit
            for key, directory in directories.items()
            if not key.startswith(".")
            for fruit in _read_directory(directory, key, get_detector, intrinsics)
        ]
    elif path and path.suffix.lower() in (".json", ".jsonl"):
        fruits = _collect_targets(_read_documents(path), "", path)
    else:
        fruits = _read_size_table(source, column_mapping, date_order)
    if not fruits:
        raise DrupeError(f"{get_table_name(source)}: holds no measured fruit")
    return fruits


def parse_size(row: TableRow, column: str) -> float | None:
    """Return a cell's diameter in millimeters, or its weight in grams if `column` is `fruit_grams`."""
    value, limit = row.parse_number(column), _MAX_GRAMS if column == "fruit_grams" else MAX_DIAMETER_MM
    if value is not None and not 0.01 <= value < limit:
        raise DrupeError(f"{row.source_location}: {column} must be from 0.01 to {limit:,}, got {value:g}")
    return value


def _read_size_table(source: TableSource, mapping: ColumnMapping | None, date_order: str | None) -> list[SizedFruit]:
    try:
        rows = read_table(source, DIAMETER_COLUMN, SIZE_COLUMNS, mapping)
    except DrupeError as error:
        if "no header row" not in str(error):
            raise
        try:
            rows = read_table(source, WEIGHT_COLUMN, SIZE_COLUMNS, mapping)
        except DrupeError as weight_error:
            detail = " or diameter_mm" if "no header row" in str(weight_error) else ""
            raise DrupeError(f"{weight_error}{detail}") from None
    headers = [header for header in (rows[0].cells if rows else ()) if header not in ("diameter_mm", "fruit_grams")]
    key_columns = [column for column in ("block", "row", "tree", "fruit") if column in headers] or headers[:1]
    if key_columns and all(key_columns[-1] in row.cells for row in rows):
        rows = remove_total_rows(rows, key_columns, {"diameter_mm": False, "fruit_grams": False})
    if len({row.sheet_name for row in rows}) > 1 and not all("block" in row.cells for row in rows):
        raise DrupeError(f"{get_table_name(source)}: has sizes on several sheets; add a block column to each")
    dates, fruits = parse_date_column(rows, date_order), []
    for row in rows:
        block, tree_row, tree = (normalize_label(row.cells.get(column, "")) for column in ("block", "row", "tree"))
        sizes = parse_size(row, "diameter_mm"), parse_size(row, "fruit_grams")
        if any(sizes):
            cluster = (block, tree_row, tree) if tree else None
            fruits.append(SizedFruit(block, cluster, *sizes, dates.get(row.cells.get("date", ""))))
    for column in ("block", "date"):
        if len({bool(getattr(fruit, column)) for fruit in fruits}) > 1:
            raise DrupeError(f"{get_table_name(source)}: {column} is blank on some lines; fill it in on every line")
    return fruits


def _read_directory(
    directory: Path, block: str, get_detector: Callable[[str], Detector], intrinsics: "IntrinsicsSource | None"
) -> list[SizedFruit]:
    paths = sorted(path for pattern in _TARGET_FILE_PATTERNS for path in directory.rglob(pattern))
    if paths := [path for path in paths if not path.name.startswith("._")]:
        return [fruit for path in paths for fruit in _collect_targets(_read_documents(path), block, path)]
    from drupe.picking.locator import Locator
    from drupe.picking.stream import follow

    def locate_frames() -> Iterator[dict[str, Any]]:
        for result in follow(Locator(get_detector(block), cut_points=False), directory, intrinsics):
            if result.refused:
                raise DrupeError(f"{directory}: frame {result.frame_index} cannot be measured: {result.refused}")
            yield result.to_dict()

    return _collect_targets(locate_frames(), block, directory)


def _read_documents(path: Path) -> Iterator[Any]:
    """Yield each of the concatenated JSON documents in a file."""
    if not path.is_file() or path.stat().st_size > MAX_TABLE_BYTES:
        raise DrupeError(f"{path}: not a file within the limit of {MAX_TABLE_BYTES // 10**6} MB")
    text, offset, decoder = path.read_text("utf-8-sig"), 0, json.JSONDecoder()
    while (match := _WHITESPACE.match(text, offset)) and match.end() < len(text):
        document, offset = decoder.raw_decode(text, match.end())
        yield document


def _collect_targets(documents: Iterable[Mapping[str, Any]], block: str, path: Path) -> list[SizedFruit]:
    """A tracked fruit counts once, with its median size. Tracking IDs restart when the frame number does."""
    measurements = defaultdict(list)
    recording_index, last_frame = 0, -1
    try:
        for document_index, document in enumerate(documents):
            recording_index += document.get("frame", -1) <= last_frame
            last_frame = document.get("frame", -1)
            for index, target in enumerate(document["targets"]):
                key = (None, document_index, index) if target.get("id") is None else (recording_index, target["id"])
                diameter_mm, grams = float(target["diameter_mm"]), float(target.get("mass_g") or math.nan)
                if not 0 < diameter_mm < MAX_DIAMETER_MM or grams < 0 or grams > _MAX_GRAMS:
                    raise ValueError(f"diameter_mm {diameter_mm:g} or mass_g {grams:g} is out of range")
                measurements[key].append((document_index, diameter_mm, grams))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError, OSError) as error:
        if isinstance(error, DrupeError):
            raise
        raise DrupeError(f"{path}: not the output of drupe locate or drupe live: {error!r}") from error
    fruits = []
    for values in measurements.values():
        frame_indices, diameters_mm, weights = zip(*values, strict=True)
        grams = statistics.median(weights)
        cluster = path, frame_indices[0]
        fruits.append(SizedFruit(block, cluster, statistics.median(diameters_mm), grams if grams > 0 else None))
    return fruits
