"""Parsing of a column of dates, whose order of day, month and year is decided from all of its cells."""

import re
import unicodedata
from collections.abc import Mapping
from datetime import date, timedelta
from typing import Literal, get_args

from drupe.errors import DrupeError, UsageError

DateOrder = Literal["dmy", "mdy", "ymd"]
DATE_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)

# English, German, French, Spanish, Portuguese and Italian, without accents. Any unique prefix is an abbreviation.
_MONTH_NAMES = (
    "january januar janvier enero janeiro gennaio",
    "february februar fevrier febrero fevereiro febbraio",
    "march marz mrz mars marzo marco",
    "april avril abril aprile",
    "may mai mayo maio maggio",
    "june juni juin junio junho giugno",
    "july juli juillet julio julho luglio",
    "august aout agosto",
    "september septembre septiembre setembro settembre",
    "october oktober octobre octubre outubro ottobre",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dezembro dicembre",
)
_FILLER_WORDS = re.compile(r"\b(?:(?:mon|tues?|wed(?:nes)?|thur?s?|fri|sat(?:ur)?|sun)(?:day)?|of|de)\b|(?:星期|周).")
_TIME_OF_DAY = re.compile(
    r"(?:[t ,]+|(?<=日))(?:at |上午|下午)? ?\d{1,2}:\d\d(?:[:.]\d+)* ?(?:[ap]\.?m\.?)? ?(?:z|utc|gmt)?(?:[+-][\d:]+)?$"
)
_SERIAL_EPOCH = date(1899, 12, 30)  # day zero of Excel and LibreOffice
_YEAR_RANGE = range(1970, 2100)
_MAX_SEASON = timedelta(days=366)
_MAX_CELL_LENGTH = 80


def parse_dates(locations_by_cell: Mapping[str, str], order: str | None = None) -> dict[str, date]:
    """Parse the distinct cells of one column.

    Args:
        locations_by_cell: Each non-blank cell, with the source location that errors name.
        order: One of `DATE_ORDERS`. The default is the only order that fits every cell.

    Raises:
        DrupeError: If a cell is not a date, no order fits every cell, or several do and give different dates.
    """
    if order is not None and order not in DATE_ORDERS:
        raise UsageError(f"date_order must be one of {', '.join(DATE_ORDERS)}, got {order!r}")
    readings: dict[str, dict[str, date]] = {name: {} for name in DATE_ORDERS if order in (None, name)}
    for cell, location in locations_by_cell.items():
        candidates = list_date_readings(cell)
        if not candidates:
            raise DrupeError(f"{location}: {cell[:_MAX_CELL_LENGTH]!r} is not a date with a year, such as 2024-06-17")
        readings = {name: dates for name, dates in readings.items() if name in candidates}
        if not readings:
            raise DrupeError(f"{location}: the date {cell!r} has another order of day and month than was expected")
        for name, dates in readings.items():
            dates[cell] = candidates[name]
    # 17/06/22 and 24/08/22 are one season as day, month, year, and seven years apart as year, month, day.
    seasons = [
        dates for dates in readings.values() if not dates or max(dates.values()) - min(dates.values()) <= _MAX_SEASON
    ]
    first, *others = seasons if seasons and "ymd" in readings else readings.values()
    for other in others:
        if cell := next((cell for cell in first if first[cell] != other[cell]), ""):
            raise DrupeError(
                f"{locations_by_cell[cell]}: the date {cell!r} is ambiguous: {first[cell]} or {other[cell]}; "
                f"write dates year first, or give --date-order {' or '.join(readings)}"
            )
    return first


def parse_date(value: str | date, name: str, order: str | None = None) -> date:
    """Parse one date as a column of its own. `name` identifies it in errors."""
    return parse_dates({str(value): name}, order)[str(value)]


def list_date_readings(cell: str) -> dict[str, date]:
    """Return the date under each order in which `cell` is valid. An unambiguous spelling fits every order."""
    text = "".join(char for char in unicodedata.normalize("NFKD", cell) if not unicodedata.combining(char))
    if len(text) > _MAX_CELL_LENGTH:
        return {}
    text = _TIME_OF_DAY.sub("", _FILLER_WORDS.sub("", text.casefold()).strip())
    if match := re.fullmatch(r"([2-7]\d{4})(?:[.,]\d+)?", text):
        return dict.fromkeys(DATE_ORDERS, _SERIAL_EPOCH + timedelta(int(match[1])))
    if match := re.fullmatch(r"(\d{4})(\d\d)(\d\d)(?:\.0)?", text):
        text = "-".join(match.groups())
    tokens = re.findall(r"[0-9]+|[a-z]+", re.sub(r"(?<=\d)(?:st|nd|rd|th|er)\b", "", text))
    if len(tokens) != 3:
        return {}
    numbers = [int(token) if token.isdigit() else _find_month(token) for token in tokens]
    readings: dict[str, date] = {}
    for order in DATE_ORDERS:
        year_index, month_index, day_index = map(order.index, "ymd")
        has_digits = tokens[year_index].isdigit() and tokens[day_index].isdigit()
        year = numbers[year_index] + 2000 * (len(tokens[year_index]) == 2)
        if has_digits and year in _YEAR_RANGE and (order == "ymd" or "年" not in text):
            try:
                readings[order] = date(year, numbers[month_index], numbers[day_index])
            except (ValueError, OverflowError):
                continue
    has_month_name = not all(map(str.isdigit, tokens))
    if readings and (has_month_name or len(tokens[0]) == 4 or "年" in text):
        return dict.fromkeys(DATE_ORDERS, next(iter(readings.values())))  # 17-Jun-22 has its day first
    return readings


def _find_month(word: str) -> int:
    """Return the number of the only month whose name starts with `word`, or 0."""
    months = [month for month, names in enumerate(_MONTH_NAMES, 1) if f" {word}" in f" {names}"]
    return months[0] if len(months) == 1 and len(word) >= 3 else 0
