"""Projection of fruit size to the harvest, from tagged fruit that were measured on several dates.

After cell division ends, a fruit gains mass at a nearly constant rate. Each fruit's cubed diameter is therefore
extrapolated linearly from its latest measurements.
"""

import datetime
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.errors import DrupeError, UsageError
from drupe.io.table_reader import ColumnMapping, TableSource, get_table_name, read_table
from drupe.survey.columns import TAG_COLUMN, TAGGED_COLUMNS
from drupe.survey.dates import list_date_readings, parse_dates
from drupe.survey.estimators import estimate_cluster_ratio
from drupe.survey.record_reader import parse_date_column
from drupe.survey.records import normalize_label
from drupe.survey.size_samples import SizedFruit, parse_size
from drupe.survey.total_rows import remove_total_rows
from drupe.survey.uncertainty import ErrorSource, Estimate

MIN_TAGGED_FRUIT = 3
MAX_PROJECTION_DAYS = 180

_FIT_DATE_COUNT = 3  # the rate comes from this many latest dates,
_MIN_FIT_DAYS = 21  # or from all dates in this period if that is more
_MIN_MODEL_ERROR = 0.3  # the 95 % half-width, as a fraction of the projected gain in diameter
_MAX_REFERENCE_RANGE = 0.005  # of its size: an object that varies less is a reference, such as a ball
_Z_95 = 1.96


@dataclass(frozen=True)
class TaggedFruit:
    """One fruit's diameters in millimeters, by date."""

    block: str  # from `normalize_label`; empty if the table names no block
    tag: str
    diameters_mm: dict[datetime.date, float]

    @property
    def is_reference(self) -> bool:
        """Whether its size never changed."""
        return len(self.diameters_mm) > 1 and bool(
            np.ptp(list(self.diameters_mm.values())) <= _MAX_REFERENCE_RANGE * max(self.diameters_mm.values())
        )


@dataclass(frozen=True)
class GrowthForecast:
    """The tagged fruit's mean diameter at harvest, and the growth in mass until then."""

    harvest_date: datetime.date
    last_date: datetime.date  # of the measurements
    last_diameters_mm: tuple[float, ...]  # of each fruit that was used
    diameter_mm: Estimate
    mass_ratio: Estimate  # the mass at harvest over that on the reference date
    excluded_tags: tuple[str, ...]  # reference objects, and fruit with no recent measurements

    def list_sized_fruit(self, block: str) -> list[SizedFruit]:
        """Return the tagged fruit as a sample of sizes on `last_date`."""
        return [SizedFruit(block, None, diameter_mm, None, self.last_date) for diameter_mm in self.last_diameters_mm]


def read_tagged_fruit(
    source: TableSource, column_mapping: ColumnMapping | None = None, date_order: str | None = None
) -> list[TaggedFruit]:
    """Read a long table (`fruit`, `date`, `diameter_mm`), or a wide one with a column of diameters for each date."""
    rows = read_table(source, TAG_COLUMN, TAGGED_COLUMNS, column_mapping)
    is_long = any("diameter_mm" in row.cells for row in rows)
    if is_long:
        dates, size_columns = parse_date_column(rows, date_order), ["diameter_mm"]
    else:
        headers = {header: get_table_name(source) for row in rows for header in row.cells}
        # A mistyped date must be refused, not skipped.
        date_headers = {
            header: location
            for header, location in headers.items()
            if list_date_readings(header) or sum(map(str.isdigit, header)) >= 3
        }
        dates = parse_dates(date_headers, date_order)
        size_columns = list(dates)
    if not dates:
        raise DrupeError(
            f"{get_table_name(source)}: needs the columns date and diameter_mm, or a column of diameters for each date"
        )
    key_columns = ["block", "row", "tree", "fruit"]
    diameters: dict[tuple[str, ...], dict[datetime.date, float]] = defaultdict(dict)
    tags = {}
    for row in remove_total_rows(rows, key_columns, dict.fromkeys(size_columns, False)):
        key = tuple(normalize_label(row.cells.get(column, "")) for column in key_columns)
        tags[key] = row.cells["fruit"]
        for column in size_columns:
            if (diameter_mm := parse_size(row, column)) is None:
                continue
            day = dates.get(row.cells.get("date", "") if is_long else column)
            if day is None or not tags[key]:
                raise DrupeError(f"{row.source_location}: fruit or date is blank; fill it in on every line")
            if diameters[key].setdefault(day, diameter_mm) != diameter_mm:
                raise DrupeError(f"{row.source_location}: fruit {tags[key]} has two diameters on {day}")
    if len({bool(key[0]) for key in diameters}) > 1:
        raise DrupeError(f"{get_table_name(source)}: block is blank on some lines; fill it in on every line")
    if not diameters:
        raise DrupeError(f"{get_table_name(source)}: holds no measured fruit")
    return [TaggedFruit(key[0], tags[key], dict(sorted(values.items()))) for key, values in diameters.items()]


def forecast_growth(
    fruits: Sequence[TaggedFruit],
    harvest_date: datetime.date,
    reference_date: datetime.date | None = None,
    sample_name: str = "tagged fruit",
) -> GrowthForecast:
    """Project the tagged fruit to `harvest_date`.

    The model's error, as a 95 % half-width, is the distance to a straight-line extrapolation of the diameter, and at
    least `_MIN_MODEL_ERROR` of the projected gain. More fruit do not reduce it.

    Args:
        fruits: One block's tagged fruit.
        harvest_date: The date to project to.
        reference_date: When the block's fruit were weighed or sized. The default is the last date of `fruits`.
        sample_name: Identifies the sample in errors and messages.

    Raises:
        DrupeError: If too few fruit have two recent measurements, or a date is out of range.
    """
    growing_fruits = [fruit for fruit in fruits if not fruit.is_reference]
    if len(growing_fruits) * 2 < len(fruits):  # fruit that have stopped growing are no references
        growing_fruits = list(fruits)
    dates = sorted({day for fruit in growing_fruits for day in fruit.diameters_mm})
    last_date, reference_date = dates[-1], reference_date or dates[-1]
    if not max(dates[0], reference_date) <= harvest_date <= last_date + datetime.timedelta(MAX_PROJECTION_DAYS):
        raise UsageError(
            f"harvest_date must be from {max(dates[0], reference_date)} to {MAX_PROJECTION_DAYS} days after "
            f"{last_date}, the last date of the {sample_name}; got {harvest_date}"
        )
    if reference_date < dates[0]:
        raise DrupeError(f"{sample_name}: the first date, {dates[0]}, is after the survey or sizes of {reference_date}")
    fit_start = min(dates[-_FIT_DATE_COUNT:][0], last_date - datetime.timedelta(_MIN_FIT_DAYS))
    used_fruits = [fruit for fruit in growing_fruits if sum(day >= fit_start for day in fruit.diameters_mm) >= 2]
    if len(used_fruits) < MIN_TAGGED_FRUIT:
        raise DrupeError(
            f"{sample_name}: growth needs {MIN_TAGGED_FRUIT} fruit with two measurements since {fit_start}, "
            f"got {len(used_fruits)}"
        )

    def project_all(day: datetime.date, exponent: int = 3) -> FloatArray:
        return np.array([_project_diameter(fruit, day, fit_start, exponent) for fruit in used_fruits])

    harvest_mm, reference_mm, last_mm = map(project_all, (harvest_date, reference_date, last_date))
    projected_gain_mm = abs(harvest_mm.mean() - last_mm.mean()) * (harvest_date > last_date)
    half_width_mm = max(
        abs(project_all(harvest_date, 1).mean() - harvest_mm.mean()), _MIN_MODEL_ERROR * projected_gain_mm
    )
    relative_error = float(half_width_mm / _Z_95 / harvest_mm.mean())
    model_source = ErrorSource("growth", "model", np.inf)
    sample_source = ErrorSource("growth", sample_name, len(used_fruits) - 1)
    diameter_mm = estimate_cluster_ratio(harvest_mm, np.ones(len(used_fruits)), sample_source)
    mass_ratio = estimate_cluster_ratio(harvest_mm**3, reference_mm**3, sample_source)
    used_ids = set(map(id, used_fruits))
    return GrowthForecast(
        harvest_date,
        last_date,
        tuple(last_mm.tolist()),
        diameter_mm * Estimate(1, {model_source: relative_error}),
        mass_ratio * Estimate(1, {model_source: 3 * relative_error * (reference_date < harvest_date)}),
        tuple(fruit.tag for fruit in fruits if id(fruit) not in used_ids),
    )


def _project_diameter(fruit: TaggedFruit, day: datetime.date, fit_start: datetime.date, exponent: int) -> float:
    """Interpolate diameter**exponent, or extrapolate it from the last measurement at its recent rate."""
    offsets = np.array([(measured_day - day).days for measured_day in fruit.diameters_mm])
    values = np.array(list(fruit.diameters_mm.values())) ** exponent
    is_recent = offsets >= (fit_start - day).days
    rate = np.polyfit(offsets[is_recent], values[is_recent], 1)[0]
    value = np.interp(0, offsets, values) + rate * max(-offsets[-1], 0)
    return float(max(value, values[-1] / 2**exponent if offsets[-1] < 0 else 0) ** (1 / exponent))
