"""Reading of CSV files, xlsx workbooks and pandas DataFrames into rows with named columns."""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from drupe.errors import DrupeError
from drupe.io.keys import normalize_key
from drupe.io.numbers import NumberFormat
from drupe.io.workbook_reader import WORKBOOK_ERRORS, MergedCell, Sheet, UncalculatedCell, format_cell, read_worksheets

MAX_TABLE_BYTES = 200_000_000  # also after unzipping
IGNORED_COLUMN = "ignore"  # the key of a `ColumnMapping` whose headers are dropped

_DELIMITERS = ",;\t|"
_MAX_HEADER_ROW = 50  # titles and notes may precede the header
_MIN_DATA_ROW_COUNT = 2  # of rows of numbers, for a sheet without a header to count as data
_DIGITS_ONLY = re.compile(r"[\d.,]+")


class DataFrame(Protocol):
    """A pandas DataFrame. Drupe does not depend on pandas."""

    def itertuples(self, *arguments: Any, **options: Any) -> Any: ...


TableSource = str | os.PathLike[str] | DataFrame
ColumnAliases = Mapping[str, Sequence[str]]  # other headers for each column name
ColumnMapping = Mapping[str, str | Sequence[str]]  # the user's own headers for each column name


@dataclass
class _Table:
    """The state that the rows of one sheet share."""

    name: str
    is_point_decimal: bool
    rows: list["TableRow"] = field(default_factory=list)
    number_formats: dict[tuple[str, bool], NumberFormat] = field(default_factory=dict)

    def get_number_format(self, column: str, whole: bool) -> NumberFormat:
        if (column, whole) not in self.number_formats:
            cells = (row.cells.get(column, "") for row in self.rows)
            self.number_formats[column, whole] = NumberFormat(
                cells, whole=whole, is_point_decimal=self.is_point_decimal
            )
        return self.number_formats[column, whole]


@dataclass(frozen=True, eq=False, slots=True)
class TableRow:
    """One data row. `cells` is keyed by column name, or by the lower-case header of an unrecognized column."""

    source_location: str  # the file and line
    cells: dict[str, str]
    _table: _Table = field(repr=False)

    @property
    def sheet_name(self) -> str:
        return self._table.name

    def parse_number(self, column: str, *, whole: bool = False) -> float | None:
        """Return a cell's non-negative value in its column's number format, or None if it is blank or absent.

        A merged range has its value in its first row only.
        """
        cell = self.cells.get(column, "")
        if not cell or isinstance(cell, MergedCell):
            return None
        try:
            return self._table.get_number_format(column, whole).parse(cell, column)
        except DrupeError as error:
            raise DrupeError(f"{self.source_location}: {error}") from None


def get_table_path(source: TableSource) -> Path | None:
    """Return the path of a table file, or None for a DataFrame."""
    return Path(source) if isinstance(source, str | os.PathLike) else None


def get_table_name(source: TableSource) -> str:
    """Return the name by which messages refer to a table."""
    return str(get_table_path(source) or "DataFrame")


def read_table(
    source: TableSource,
    required: ColumnAliases,
    optional: ColumnAliases | None = None,
    column_mapping: ColumnMapping | None = None,
) -> list[TableRow]:
    """Read the data rows of a CSV file, a DataFrame, or every visible sheet of an xlsx workbook.

    The header is the first row that has every required column. Rows above it, empty rows and repeated headers are
    skipped, and so are sheets of notes.

    Args:
        source: A path or a pandas DataFrame.
        required: The columns that the header must have, with their aliases. Case and punctuation are ignored.
        optional: The other recognized columns.
        column_mapping: Headers that take precedence over the aliases. Those under `IGNORED_COLUMN` are dropped.

    Raises:
        DrupeError: If the table is unreadable, has no such header, or has data that would be lost.
    """
    name, header_parser = get_table_name(source), _HeaderParser(required, optional or {}, column_mapping or {})
    try:
        tables = list(_read_tables(source, header_parser))
    except UnicodeDecodeError:
        raise DrupeError(f"{name}: not UTF-8 text; save it as CSV UTF-8 or as xlsx") from None
    except (csv.Error, ValueError, SyntaxError, OSError, *WORKBOOK_ERRORS) as error:
        raise DrupeError(f"{name}: not a readable table: {error}") from error
    if not tables:
        raise DrupeError(f"{name}: no header row with the columns {', '.join(required)}")
    return [row for table in tables for row in table.rows]


class _HeaderParser:
    def __init__(self, required: ColumnAliases, optional: ColumnAliases, column_mapping: ColumnMapping) -> None:
        self.required, self.known = set(required), {*required, *optional}
        aliases = {**optional, **required}
        # For each normalized header: its column name, and a rank that is lower for a more explicit match.
        self._matches = {normalize_key(alias): (name, 2) for name in aliases for alias in aliases[name]}
        self._matches |= {normalize_key(name): (name, 1) for name in aliases}
        for name, headers in column_mapping.items():
            if name in aliases or name == IGNORED_COLUMN:
                for header in [headers] if isinstance(headers, str) else headers:
                    self._matches[normalize_key(header)] = "" if name == IGNORED_COLUMN else name, 0

    def parse(self, cells: list[str]) -> list[str]:
        """Return each cell's column name, or its own lower-case text if it is not the best match of any column."""
        matches = [self._matches.get(normalize_key(cell), (cell.casefold(), 3)) for cell in cells]
        best_rank: dict[str, int] = defaultdict(lambda: 3)
        for name, rank in matches:
            best_rank[name] = min(best_rank[name], rank)
        return [
            name if rank == best_rank[name] else f"{cell.casefold()} (unmapped)" if rank == 1 else cell.casefold()
            for cell, (name, rank) in zip(cells, matches, strict=True)
        ]


def _read_tables(source: TableSource, header_parser: _HeaderParser) -> Iterator[_Table]:
    path = get_table_path(source)
    if path is None:
        yield from filter(None, [_read_sheet(_convert_data_frame(source), header_parser)])
    elif not path.is_file() or path.stat().st_size > MAX_TABLE_BYTES:
        raise DrupeError(f"{path}: not a file within the limit of {MAX_TABLE_BYTES // 10**6} MB")
    elif path.suffix.lower() in (".xlsx", ".xlsm"):
        yield from _read_workbook(path, header_parser)
    else:
        text = path.read_text("utf-8-sig")
        tables = (_read_sheet(Sheet("", _split_csv(text, path, mark)), header_parser, mark) for mark in _DELIMITERS)
        yield from islice(filter(None, tables), 1)


def _split_csv(text: str, path: Path, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    first_line_number = 1  # a quoted cell may span lines
    for cells in reader:
        yield f"{path}:{first_line_number}", [cell.strip() for cell in cells]
        first_line_number = reader.line_num + 1


def _convert_data_frame(frame: Any) -> Sheet:
    if not hasattr(frame, "itertuples"):
        raise DrupeError(f"a table must be a path or a pandas DataFrame, got {type(frame).__name__}")
    frame = frame.reset_index() if any(name and name not in frame.columns for name in frame.index.names) else frame
    values = frame.astype(object).where(frame.notna(), None)
    rows = [(f"DataFrame row {index}", list(map(format_cell, row))) for index, *row in values.itertuples(name=None)]
    return Sheet("", iter([("DataFrame columns", list(map(str, frame.columns))), *rows]))


def _read_workbook(path: Path, header_parser: _HeaderParser) -> list[_Table]:
    """A sheet without the header is skipped, unless it looks like more of the same data."""
    tables, unread_sheet_names = [], []
    for sheet in read_worksheets(path, MAX_TABLE_BYTES):
        first_rows = list(islice(sheet.rows, _MAX_HEADER_ROW))
        if table := _read_sheet(Sheet(sheet.name, iter([*first_rows, *sheet.rows])), header_parser):
            tables.append(table)
        elif _resembles_data([cells for _, cells in first_rows], header_parser):
            unread_sheet_names.append(sheet.name)
    if tables and unread_sheet_names:
        raise DrupeError(
            f"{path}: the sheet {unread_sheet_names[0]!r} holds data, but no header row with the columns "
            f"{', '.join(sorted(header_parser.required))}; add the header, or hide the sheet"
        )
    return tables


def _resembles_data(rows: list[list[str]], header_parser: _HeaderParser) -> bool:
    """Whether there are rows of numbers, either with no header at all or under mostly recognized headers."""
    is_numeric = [sum(bool(_DIGITS_ONLY.fullmatch(cell)) for cell in cells) >= 2 for cells in rows]
    if sum(is_numeric) < _MIN_DATA_ROW_COUNT:
        return False
    headers = [set(header_parser.parse(cells)) - {""} for cells in rows[: is_numeric.index(True)]]
    headers = [header for header in headers if len(header) >= 2]
    return not headers or any(len(header & header_parser.known) >= max(2, len(header) - 1) for header in headers)


def _read_sheet(sheet: Sheet, header_parser: _HeaderParser, delimiter: str | None = None) -> _Table | None:
    """Return None if the sheet has no header."""
    for location, header_cells in islice(sheet.rows, _MAX_HEADER_ROW):
        header = header_parser.parse(header_cells)
        if header_parser.required.issubset(header):
            if duplicates := {name for name in header if name and header.count(name) > 1}:
                raise DrupeError(f"{location}: more than one column is {min(duplicates)!r}")
            break
    else:
        return None
    table = _Table(sheet.name, is_point_decimal=delimiter != ";")
    last_known_index = max(index for index, name in enumerate(header) if name in header_parser.known)
    for location, cells in sheet.rows:
        if not any(cells) or cells == header_cells:
            continue
        if any(cells[len(header) :]):
            raise DrupeError(f"{location}: more cells than the header has columns")
        if delimiter:
            _validate_quotes(cells, delimiter, max(last_known_index, 1), location)
        named_cells = {name: cell for name, cell in zip(header, cells + [""] * len(header), strict=False) if name}
        if sheet.name:
            _validate_formulas(named_cells, header_parser.known, location)
        table.rows.append(TableRow(location, named_cells, table))
    return table


def _validate_quotes(cells: list[str], delimiter: str, min_delimiter_count: int, location: str) -> None:
    """An unpaired quotation mark puts the following rows into one cell."""
    for cell in cells:
        if "\n" in cell and any(line.count(delimiter) >= min_delimiter_count for line in cell.split("\n")[1:]):
            raise DrupeError(
                f"{location}: an unpaired quotation mark before {cell.splitlines()[0][:40]!r} "
                "puts the next lines into one cell; remove it"
            )


def _validate_formulas(cells: dict[str, str], known_columns: set[str], location: str) -> None:
    for name, cell in cells.items():
        if isinstance(cell, UncalculatedCell) and name in known_columns:
            raise DrupeError(
                f"{location}: {name} is a formula with no stored result; open the workbook in a spreadsheet and save it"
            )
