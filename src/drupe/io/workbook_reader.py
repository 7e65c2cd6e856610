"""The visible worksheets of an xlsx workbook, as rows of text."""

import io
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, repeat
from pathlib import Path
from typing import Any

from drupe.errors import DrupeError
from drupe.io.numbers import format_exact_number

MAX_ROW_COUNT = 1_048_576  # Excel's own limits
MAX_COLUMN_COUNT = 16_384
WORKBOOK_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, IndexError, TypeError, NotImplementedError)

_MAX_TAGS_PER_CELL = 8
# The literal prefix makes the search fast.
_ROW_TAG = re.compile(rb"row(?<=[<:]row)\b(?:[^>]{0,200}?\br=[\"'](\d{1,18}))?")
_MERGED_RANGE = re.compile(rb"mergeCell ref=[\"']([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})")
_FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[ >/]")


class MergedCell(str):
    """The text of a vertically merged range, repeated in a row below its first."""


class UncalculatedCell(str):
    """A formula for which the workbook stores no result."""


@dataclass(frozen=True)
class Sheet:
    """A worksheet, a CSV file or a DataFrame."""

    name: str  # empty unless it is a worksheet
    rows: Iterator[tuple[str, list[str]]]  # each row's source location and cells


def format_cell(value: object) -> str:
    """Convert a stored cell value to text."""
    if value is None:
        return ""
    return format_exact_number(value) if isinstance(value, float) else str(value).strip()


def read_worksheets(path: Path, max_unzipped_bytes: int) -> Iterator[Sheet]:
    """Yield each visible worksheet, without its empty rows.

    Raises:
        DrupeError: If the workbook unzips to more than `max_unzipped_bytes`, or exceeds Excel's dimensions.
    """
    from openpyxl import load_workbook

    content = io.BytesIO(path.read_bytes())
    archive = zipfile.ZipFile(content)
    if sum(member.file_size for member in archive.infolist()) > max_unzipped_bytes:
        raise DrupeError(f"{path}: unzips to more than the limit of {max_unzipped_bytes // 10**6} MB")
    # openpyxl parses a sheet as soon as it opens the workbook, so the limits are checked first.
    layouts = {name: _scan_xml(archive.read(name), path) for name in archive.namelist() if "worksheets/" in name}
    for sheet in load_workbook(content, read_only=True, data_only=True).worksheets:
        if sheet.sheet_state == "visible":
            merged_ranges, has_formulas = layouts[sheet._worksheet_path]
            formula_sheet = load_workbook(content, read_only=True)[sheet.title] if has_formulas else None
            yield Sheet(sheet.title, _read_rows(sheet, formula_sheet, merged_ranges, f"{path}, {sheet.title}"))


def _scan_xml(xml: bytes, path: Path) -> tuple[list[bytes], bool]:
    """Validate a worksheet's dimensions. Return its merged ranges, and whether it has formulas."""
    offsets = []
    for match in _ROW_TAG.finditer(xml):
        offsets.append(match.start())
        if max(int(match[1] or 0), len(offsets)) > MAX_ROW_COUNT:
            raise DrupeError(f"{path}: has a row beyond the limit of {MAX_ROW_COUNT:,}")
    last_row_end = xml.rfind(b"sheetData>")
    for start, end in pairwise([*offsets, last_row_end]):
        if xml.count(b"<", start, end) > _MAX_TAGS_PER_CELL * MAX_COLUMN_COUNT:
            raise DrupeError(f"{path}: has a row of more than the limit of {MAX_COLUMN_COUNT:,} cells")
    return _MERGED_RANGE.findall(xml, max(last_row_end, 0)), bool(_FORMULA_TAG.search(xml))


def _read_rows(
    sheet: Any, formula_sheet: Any, merged_ranges: list[bytes], location: str
) -> Iterator[tuple[str, list[str]]]:
    from openpyxl.utils import range_boundaries

    ranges_by_first_row = defaultdict(list)
    for merged_range in merged_ranges:
        column, first_row, _, last_row = range_boundaries(merged_range.decode())
        ranges_by_first_row[first_row].append((column - 1, last_row))
    for worksheet in filter(None, (sheet, formula_sheet)):
        worksheet.reset_dimensions()  # some writers declare too small a range
    formula_rows = formula_sheet.iter_rows(values_only=True) if formula_sheet else repeat(())
    open_ranges: dict[int, tuple[int, str]] = {}  # the last row and the text, by column index
    for row_number, (row, formulas) in enumerate(zip(sheet.iter_rows(), formula_rows, strict=False), 1):
        cells = [format_cell(cell.value) for cell in row]
        for index, formula in enumerate(formulas):
            # A formula whose stored result is the empty string has the type "str".
            if formula is not None and row[index].value is None and row[index].data_type == "n":
                cells[index] = UncalculatedCell(formula)
        if not any(cells):
            continue
        open_ranges = {index: value for index, value in open_ranges.items() if value[0] >= row_number}
        for index, (_, text) in open_ranges.items():
            cells += [""] * (index + 1 - len(cells))
            cells[index] = MergedCell(text)
        for index, last_row in ranges_by_first_row.get(row_number, ()):
            if index < len(cells):
                open_ranges[index] = last_row, cells[index]
        yield f"{location}:{row_number}", cells
