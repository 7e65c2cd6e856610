"""Parsing of non-negative numbers written with any common decimal separator and digit grouping."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

from drupe.errors import DrupeError
from drupe.i18n import Message

ThreeDigitReading = Literal["decimal", "grouping", "ambiguous"]

_BLANKS = {"", "na", "n/a", "nan", "null", "none", "#n/a", "/", "无"}
_DASHES = "-\u2010\u2012\u2013\u2014\u2015\u2212"
_GROUPED = re.compile(r"[1-9]\d{0,2}([ ,.'])\d{3}(?:\1\d{3})*")
_THREE_DIGIT = re.compile(r"([1-9]\d{0,2})([,.])(\d{3})")  # 1.234 or 1,234: a fraction or a thousands group
_MAX_VALUE = 1e12
_MAX_GROUPED_COUNT = 100_000  # a larger count, such as 222.000, is as likely to have three decimals
_MAX_GROUPED_RATIO = 100  # of a grouped count to the largest ungrouped one in its column


class NumberFormat:
    """The number format of one column, inferred from all of its cells.

    Args:
        cells: The column's texts.
        whole: Whether the column holds counts, for which three digits after a separator suggest a thousands group.
        is_point_decimal: Whether `1.234` is a fraction in a column of measurements that gives no other evidence.
    """

    def __init__(self, cells: Iterable[str], *, whole: bool = False, is_point_decimal: bool = True) -> None:
        texts = {_normalize_text(cell) for cell in cells}
        matches = [match for text in texts if (match := _THREE_DIGIT.fullmatch(text))]
        other_texts = texts.difference(match[0] for match in matches) if matches else set()
        decimal_separators = set(map(_find_decimal_separator, other_texts)) - {None}
        self._readings: dict[str, ThreeDigitReading] = {".": "ambiguous", ",": "ambiguous"}
        if len(decimal_separators) == 1:
            self._readings = {mark: "decimal" if mark in decimal_separators else "grouping" for mark in ".,"}
        elif decimal_separators or len({match[2] for match in matches}) != 1:
            return
        elif whole and _are_grouped_counts(matches, [int(text) for text in other_texts if _is_small_integer(text)]):
            self._readings[matches[0][2]] = "grouping"
        elif not whole and is_point_decimal:
            self._readings["."] = "decimal"

    def parse(self, cell: str, name: str) -> float | None:
        """Return the value of `cell`, or None if it is blank. `name` identifies the quantity in errors.

        Raises:
            DrupeError: If `cell` is not a number of at least zero, or is ambiguous.
        """
        text = _normalize_text(cell)
        if text.strip(_DASHES).casefold() in _BLANKS:
            return None
        if match := _THREE_DIGIT.fullmatch(text):
            if self._readings[match[2]] == "ambiguous":
                raise DrupeError(
                    Message(
                        "{name} {text} is ambiguous; write it with no thousands separator, and not with three decimals",
                        name=name,
                        text=repr(cell),
                    )
                )
            text = match[1] + ("." if self._readings[match[2]] == "decimal" else "") + match[3]
        elif match := _GROUPED.fullmatch(text):
            text = text.replace(match[1], "")
        elif (match := _GROUPED.match(text)) and re.fullmatch(r"[.,]\d+", text[match.end() :]):
            text = text.replace(match[1], "", text.count(match[1], 0, match.end()))
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not 0 <= value < _MAX_VALUE:
            raise DrupeError(Message("{name} must be a number of zero or more, not {text}", name=name, text=repr(cell)))
        return value


def parse_number(text: str, name: str, *, whole: bool = False) -> float | None:
    """Parse one typed value as a column of its own. See `NumberFormat`."""
    return NumberFormat([text], whole=whole).parse(text, name)


def format_exact_number(value: float) -> str:
    """Write a stored number as text that `NumberFormat` cannot take for a thousands group."""
    text = str(int(value)) if value.is_integer() else str(value)
    return f"{text}0" if _THREE_DIGIT.fullmatch(text) else text


def _normalize_text(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip()


def _is_small_integer(text: str) -> bool:
    return text.isdecimal() and len(text) < 13


def _find_decimal_separator(text: str) -> str | None:
    """The decimal separator that an unambiguous number implies, if any."""
    if match := _GROUPED.fullmatch(text):
        return {".": ",", ",": "."}.get(match[1])
    match = re.fullmatch(r"[\d.,' ]*([.,])\d+", text)
    return match[1] if match else None


def _are_grouped_counts(matches: list[re.Match[str]], ungrouped_counts: list[int]) -> bool:
    largest_count = max(int(match[1] + match[3]) for match in matches)
    if largest_count >= _MAX_GROUPED_COUNT:
        return False
    if any(ungrouped_counts):
        return largest_count <= _MAX_GROUPED_RATIO * max(ungrouped_counts)
    return len(matches) == 1 or any(match[3] != "000" for match in matches)
