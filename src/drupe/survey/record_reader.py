"""Reading of a survey from a table, or from a directory laid out by block and tree."""

import datetime
import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from drupe.counting.inputs import list_inputs
from drupe.detection.region import Region
from drupe.detection.ripeness import RIPENESS_STAGES
from drupe.errors import DrupeError, UsageError
from drupe.i18n import Message
from drupe.io.table_reader import ColumnMapping, TableRow, TableSource, get_table_name, get_table_path, read_table
from drupe.survey.columns import SHEET_NAME_HEADER, SURVEY_COLUMNS, TREE_COLUMN
from drupe.survey.crops import KNOWN_CROPS, parse_crop
from drupe.survey.dates import parse_dates
from drupe.survey.records import DEFAULT_BLOCK, SurveyRecord, TreeName, normalize_label, parse_tree_path
from drupe.survey.rounds import has_repeated_observations
from drupe.survey.total_rows import remove_total_rows

_KEY_COLUMNS = ("block", "row", "tree")
_VALUE_COLUMNS = {"seen": True, "counted": True, "harvested_kg": False}  # whether each holds whole numbers
_ANNOTATION_HEADER = re.compile(r"task|notes?|comments?|remarks?|time|备注|说明|时间")
_COORDINATES = re.compile(r"[(\[]?[\d.]+(?:[,;\s]+[\d.]+)+[)\]]?")
_BLOCK_SHEET_NAME = re.compile(r"\b(?:block|plot|field|parcel)|地块|小区|区块", re.IGNORECASE)


def read_records(
    source: TableSource,
    open_photos: bool = True,
    column_mapping: ColumnMapping | None = None,
    date_order: str | None = None,
    notes: list[str] | None = None,
) -> list[SurveyRecord]:
    """Read a survey.

    Args:
        source: A table, or a directory of TREE, BLOCK/TREE or BLOCK/ROW/TREE directories.
        open_photos: Whether the paths in a table may be followed. If not, each view needs its `seen` count.
        column_mapping: See `read_table`.
        date_order: See `parse_dates`.
        notes: Receives a message if the dates are unreadable, and unused because no tree has two of them.

    Raises:
        DrupeError: If a row is invalid, or if the rows of different trees might be merged.
    """
    path = get_table_path(source)
    if path and path.is_dir():
        return _read_directory(path)
    rows = read_table(source, TREE_COLUMN, SURVEY_COLUMNS, column_mapping)
    rows = remove_total_rows(rows, _KEY_COLUMNS, _VALUE_COLUMNS)
    if not rows:
        raise DrupeError(f"{get_table_name(source)}: has no trees below its header")
    _assign_sheet_blocks(rows, get_table_name(source), column_mapping or {})
    key_columns = [column for column in _KEY_COLUMNS if column == "tree" or any(row.cells.get(column) for row in rows)]
    base_directory = path.parent if path else Path()
    _rename_homonymous_columns(rows)
    records = [_parse_record(row, key_columns, base_directory, open_photos) for row in rows]
    date_cells = [row.cells.get("date", "") for row in rows]
    try:
        dates = parse_date_column(rows, date_order)
    except DrupeError as error:
        if isinstance(error, UsageError) or has_repeated_observations(records, date_cells):
            raise
        dates = {}
        if notes is not None:
            notes.append(Message("The dates are ambiguous or unreadable, so they were not used."))
    if dates:
        records = [replace(record, date=dates.get(cell)) for record, cell in zip(records, date_cells, strict=True)]
    _validate_tree_identity(rows, records)
    return records


def parse_date_column(rows: list[TableRow], date_order: str | None) -> dict[str, datetime.date]:
    """Return the date of each distinct, non-blank cell in the `date` column. See `parse_dates`."""
    locations: dict[str, str] = {}
    for row in rows:
        if any(map(str.isalnum, cell := row.cells.get("date", ""))):
            locations.setdefault(cell, row.source_location)
    return parse_dates(locations, date_order)


def _rename_homonymous_columns(rows: list[TableRow]) -> None:
    """Treat as unrecognized a geographic `region`, a `crop` that names none, and a lone stage such as `ripe`."""
    headers = set(rows[0].cells).union(rows[-1].cells)
    cells = {name: {row.cells.get(name, "") for row in rows} - {""} for name in headers & {"region", "crop"}}
    names = list(stages) if len(stages := headers.intersection(RIPENESS_STAGES)) < 2 else []
    if "region" in cells and not any(map(_COORDINATES.fullmatch, cells["region"])):
        names.append("region")
    if "crop" in cells and KNOWN_CROPS.keys().isdisjoint(crops := set(map(parse_crop, cells["crop"]))):
        pairs = {(row.cells.get("block"), row.cells["crop"]) for row in rows if row.cells.get("crop")}
        if not any(crops) or len(pairs) > len({block for block, _ in pairs}):  # such as a crop load of each tree
            names.append("crop")
    for name in names:
        for row in rows:
            row.cells[f"{name} "] = row.cells.pop(name, "")


def _assign_sheet_blocks(rows: list[TableRow], table_name: str, column_mapping: ColumnMapping) -> None:
    """Take the block from the sheet's name where that is requested or evident, and refuse to pool sheets otherwise."""
    rows_without_block = [row for row in rows if "block" not in row.cells]
    is_requested = SHEET_NAME_HEADER in str(column_mapping.get("block", "")).casefold()
    view_sheets = {row.sheet_name for row in rows if row.cells.get("seen") or row.cells.get("photo")}
    sheet_names = view_sheets or {row.sheet_name for row in rows}
    if not rows_without_block or not (is_requested or len(sheet_names) > 1):
        return
    if not is_requested and not all(_BLOCK_SHEET_NAME.search(row.sheet_name) for row in rows_without_block):
        raise DrupeError(
            f"{table_name}: the sheets {', '.join(sorted(sheet_names))} each hold trees, but there is no block column; "
            f"give --column block={SHEET_NAME_HEADER} if each sheet is a block, or add the column"
        )
    for row in rows_without_block:
        row.cells["block"] = row.sheet_name


def _parse_record(row: TableRow, key_columns: list[str], base_directory: Path, open_photos: bool) -> SurveyRecord:
    if blank_columns := [column for column in key_columns if not row.cells.get(column)]:
        raise DrupeError(f"{row.source_location}: {blank_columns[0]} is blank; fill it in on every line")
    block, tree_row, tree, side, photo = (str(row.cells.get(column, "")) for column in (*_KEY_COLUMNS, "side", "photo"))
    stage_counts = None if row.cells.keys().isdisjoint(RIPENESS_STAGES) else _parse_stage_counts(row)
    visible_count = row.parse_number("seen", whole=True)
    if stage_counts and not photo and "seen" not in row.cells:
        visible_count = sum(stage_counts)
    record = SurveyRecord(
        row.source_location,
        TreeName(block or DEFAULT_BLOCK, tree_row, tree),
        normalize_label(side),
        visible_count=visible_count,
        manual_count=row.parse_number("counted", whole=True),
        harvested_kg=row.parse_number("harvested_kg"),
        position=_parse_position(row),
        crop=parse_crop(row.cells["crop"]) if "crop" in row.cells else "",
        region=_parse_region(row) if "region" in row.cells else "",
        stage_counts=stage_counts,
    )
    if not photo:
        return record
    if not open_photos and record.visible_count is None:
        raise DrupeError(f"{row.source_location}: photos that this table names are not opened; give each count as seen")
    return replace(record, file=_resolve_file(base_directory, photo) if open_photos else base_directory / photo)


def _validate_tree_identity(rows: list[TableRow], records: list[SurveyRecord]) -> None:
    """Refuse a sheet or an unrecognized column that distinguishes views which would otherwise be summed.

    A column with another value in nearly every row, such as a timestamp, describes views and does not group trees.
    """
    rows_by_view = defaultdict(list)
    for row, record in zip(rows, records, strict=True):
        rows_by_view[record.name.key, record.side, record.date].append((row, record))
    values_by_header = defaultdict(set)
    for row in rows:
        for header in row.cells.keys() - SURVEY_COLUMNS.keys() - TREE_COLUMN.keys():
            values_by_header[header].add(normalize_label(row.cells[header]))
    headers = [
        header
        for header, values in values_by_header.items()
        if 1 < len(values) <= max(len(rows) / 2, 2) and not _ANNOTATION_HEADER.fullmatch(header)
    ]
    for group in rows_by_view.values():
        view_rows = [row for row, record in group if record.is_view]
        last_row, last_record = group[-1]
        if len({row.sheet_name for row in view_rows}) > 1:
            raise DrupeError(
                f"{last_row.source_location}: {last_record.name} is also on the sheet {view_rows[0].sheet_name!r}; "
                "hide one sheet, or tell the lines apart in a block or side column"
            )
        for header in headers if len(group) > 1 else ():
            if len({normalize_label(row.cells.get(header, "")) for row, _ in group} - {""}) > 1:
                raise DrupeError(
                    f"{last_row.source_location}: the lines of {last_record.name} differ in the column "
                    f'{header.strip()!r}, which is not recognized; give --column "NAME={header.strip()}", where NAME '
                    "is block or row if they are different trees, side if they are views of one tree, or ignore"
                )


def _resolve_file(base_directory: Path, reference: str) -> Path:
    """Resolve a relative path, which may have Windows separators and differ from the file in letter case."""
    if os.path.lexists(path := base_directory / reference):
        return path
    path = base_directory
    for part in PureWindowsPath(reference).parts:
        if path.is_dir() and not (path / part).exists():
            path = next((entry for entry in path.iterdir() if entry.name.casefold() == part.casefold()), path / part)
        else:
            path /= part
    return path


def _parse_stage_counts(row: TableRow) -> tuple[float, ...] | None:
    counts = [row.parse_number(stage, whole=True) for stage in RIPENESS_STAGES]
    return tuple(count or 0 for count in counts) if any(count is not None for count in counts) else None


def _parse_region(row: TableRow) -> str:
    if not any(map(str.isalnum, text := row.cells["region"].strip("()[]"))):
        return ""
    try:
        Region(text)
    except DrupeError as error:
        raise DrupeError(f"{row.source_location}: {error}") from None
    return text


def _parse_position(row: TableRow) -> tuple[float, float] | None:
    cells = row.cells.get("latitude"), row.cells.get("longitude")
    if not any(cells):
        return None
    try:
        latitude, longitude = (float(str(cell).replace(",", ".")) for cell in cells)
        if abs(latitude) <= 90 and abs(longitude) <= 180:
            return latitude, longitude
    except ValueError:
        pass
    raise DrupeError(f"{row.source_location}: latitude and longitude must be decimal degrees, got {cells}")


def _read_directory(root: Path) -> list[SurveyRecord]:
    listing = list_inputs([root])
    paths = [path for file in listing.files for path in (file.path, *file.continuation_paths, *file.duplicate_paths)]
    paths += [file.path for file in listing.failures if file.path != root]
    example_by_depth = {len(path.relative_to(root).parts) - 1: path for path in paths}
    if len(example_by_depth) != 1 or not 1 <= min(example_by_depth) <= 3:
        examples = "".join(f"\n  {path}" for path in example_by_depth.values())
        raise DrupeError(f"{root}: all photos must lie in TREE, BLOCK/TREE or BLOCK/ROW/TREE folders{examples}")
    return [SurveyRecord(str(path), parse_tree_path(path.relative_to(root).parent.parts), file=path) for path in paths]
