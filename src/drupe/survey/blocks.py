"""Each block's size, crop, fruit weight and harvest settings."""

import datetime
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from drupe.detection.model_card import BUNDLED_FRUITS
from drupe.errors import DrupeError, UsageError
from drupe.io.numbers import parse_number
from drupe.io.table_reader import ColumnMapping, TableRow, TableSource, get_table_name, get_table_path, read_table
from drupe.survey.columns import BLOCK_COLUMN, BLOCK_TABLE_COLUMNS
from drupe.survey.crops import parse_crop
from drupe.survey.grades import Grade, parse_grades
from drupe.survey.records import normalize_label
from drupe.survey.total_rows import remove_total_rows
from drupe.survey.uncertainty import ErrorSource, Estimate

_MIN_QUANTITY, _MAX_QUANTITY = 1e-6, 1e12  # variances overflow beyond these
# An unrecognized column of numbers whose header matches may be the one that is missing.
_HEADER_PATTERNS = {"trees": "", "area_ha": "area|acre|面积|亩", "fruit_grams": "weight|mass|gram|重"}


@dataclass(frozen=True)
class Block:
    """A part of the farm that is sampled and estimated on its own."""

    name: str
    tree_count: int  # bearing trees
    area_ha: float | None = None
    fruit_grams: Estimate | None = None
    crop: str = ""  # from `normalize_crop`; empty if unknown
    model: str | Path | None = None  # a bundled fruit or a model directory
    drop_percent: float | None = None  # None takes the survey's
    growth_percent: float | None = None
    grades: tuple[Grade, ...] = ()
    carton_kg: float | None = None
    actual_kg: float | None = None  # the packhouse's figure
    weighing_date: datetime.date | None = None  # of `fruit_grams`, if it is not the survey's date

    def __post_init__(self) -> None:
        if self.tree_count < 1:
            raise UsageError(f"block {self.name}: trees must be at least 1, got {self.tree_count}")
        for name in ("area_ha", "carton_kg", "actual_kg"):
            if (value := getattr(self, name)) is not None:
                _validate_quantity(value, f"block {self.name}: {name}")


def estimate_mean_weight(grams: Sequence[float], sample_name: str) -> Estimate | None:
    """Return the mean of a sample of fruit weights with its standard error. A single weight is taken as exact."""
    for weight in grams:
        _validate_quantity(weight, f"{sample_name}: a fruit's weight")
    if len(grams) < 2:
        return Estimate(grams[0]) if grams else None
    standard_error = statistics.stdev(grams) / len(grams) ** 0.5
    return Estimate(statistics.fmean(grams), {ErrorSource("weight", sample_name, len(grams) - 1): standard_error})


def read_blocks(
    source: TableSource,
    default_tree_count: int | None = None,
    default_area_ha: float | None = None,
    default_fruit_grams: Estimate | None = None,
    column_mapping: ColumnMapping | None = None,
) -> dict[str, Block]:
    """Read a table of blocks, in which a block has one row for each weighed fruit. The defaults fill blank cells.

    Returns:
        The blocks, keyed by `normalize_label` of their names.
    """
    rows = read_table(source, BLOCK_COLUMN, BLOCK_TABLE_COLUMNS, column_mapping)
    _validate_unknown_columns(rows, get_table_name(source))
    rows_by_block = defaultdict(list)
    for row in remove_total_rows(rows, ["block"], {"trees": True, "area_ha": False}):
        if not row.cells["block"]:
            raise DrupeError(f"{row.source_location}: block is blank; fill it in on every line")
        rows_by_block[normalize_label(row.cells["block"])].append(row)
    blocks, base_directory = {}, (get_table_path(source) or Path()).parent
    for key, block_rows in rows_by_block.items():
        name = block_rows[0].cells["block"]
        tree_count = _get_unique_value(block_rows, "trees") or default_tree_count
        if not tree_count or tree_count != int(tree_count):
            raise DrupeError(f"{block_rows[0].source_location}: block {name} needs a whole number of trees")
        grams = [weight for row in block_rows if (weight := row.parse_number("fruit_grams")) is not None]
        actual_tonnes, model = _get_unique_value(block_rows, "actual_tonnes"), _get_unique_text(block_rows, "model")
        blocks[key] = Block(
            name,
            int(tree_count),
            _get_unique_value(block_rows, "area_ha") or default_area_ha,
            estimate_mean_weight(grams, f"block {name}") or default_fruit_grams,
            crop=parse_crop(_get_unique_text(block_rows, "crop")),
            model=base_directory / model if model and model.casefold() not in BUNDLED_FRUITS else model.casefold(),
            drop_percent=_get_unique_percent(block_rows, "drop_percent"),
            growth_percent=_get_unique_percent(block_rows, "growth_percent"),
            grades=parse_grades(_get_unique_text(block_rows, "grades")),
            carton_kg=_get_unique_value(block_rows, "carton_kg"),
            actual_kg=_get_unique_value(block_rows, "actual_kg") or (actual_tonnes and actual_tonnes * 1000),
        )
    return blocks


def _validate_unknown_columns(rows: list[TableRow], table_name: str) -> None:
    """A default must not silently replace a column whose header was not recognized."""
    for row in rows:
        for name in _HEADER_PATTERNS.keys() - row.cells.keys():
            for header, cell in row.cells.items():
                is_unknown = header != "block" and header not in BLOCK_TABLE_COLUMNS
                if is_unknown and re.fullmatch(r"\d[\d., ]*", cell) and re.search(_HEADER_PATTERNS[name], header):
                    raise DrupeError(
                        f"{table_name}: has no column {name}, and the column {header!r} is not recognized; "
                        f'give --column "{name}={header}" if it is in that unit, or --column "ignore={header}"'
                    )


def _validate_quantity(value: float, name: str) -> None:
    if not _MIN_QUANTITY <= value < _MAX_QUANTITY:
        raise UsageError(f"{name} must be above zero and below {_MAX_QUANTITY:g}, got {value:g}")


def _get_unique_value(rows: list[TableRow], column: str) -> float | None:
    values = {row.parse_number(column, whole=column == "trees") for row in rows} - {None}
    if len(values) > 1 or 0 in values:
        raise DrupeError(f"{rows[-1].source_location}: block {rows[0].cells['block']} needs one {column}, above zero")
    return values.pop() if values else None


def _get_unique_text(rows: list[TableRow], column: str) -> str:
    texts = {normalize_label(cell): cell for row in rows if (cell := row.cells.get(column, "")).strip("-\u2013\u2014")}
    if len(texts) > 1:
        raise DrupeError(f"{rows[-1].source_location}: block {rows[0].cells['block']} needs one {column}")
    return next(iter(texts.values()), "")


def _get_unique_percent(rows: list[TableRow], column: str) -> float | None:
    """A spreadsheet stores a cell that shows 10 % as 0.1, so a value between 0 and 1 needs its percent sign."""
    text = _get_unique_text(rows, column)
    percent = parse_number(text.rstrip("%\uff05"), f"{rows[0].source_location}: {column}")
    if percent and percent < 1 and text[-1].isdigit():
        raise DrupeError(
            f"{rows[0].source_location}: {column} {text} is ambiguous; write {percent * 100:g} for {percent * 100:g} "
            f"percent, or the text {text}%"
        )
    return percent
