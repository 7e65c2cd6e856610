"""The user's size grades."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from drupe.errors import UsageError
from drupe.i18n import Message
from drupe.io.numbers import parse_number

SizeUnit = Literal["mm", "g"]

_GRADE = re.compile(r"(?:(?P<name>.*)[=:])?\s*(?P<limit>[\d.,]+)\s*(?P<unit>mm|g|毫米|克)", re.IGNORECASE)
_SEPARATOR = re.compile(r"[;\n]|(?<=[mg米克])\s*,", re.IGNORECASE)
_MAX_GRADE_COUNT = 100
_MAX_GRADE_LENGTH = 200


@dataclass(frozen=True)
class Grade:
    """The fruit from `minimum` up to, but excluding, `maximum`."""

    name: str
    unit: SizeUnit
    minimum: float
    maximum: float | None  # None for the largest grade


def parse_grades(texts: str | Iterable[str]) -> tuple[Grade, ...]:
    """Parse lower limits such as `Large=75mm; Medium=65mm` or `180g`.

    Returns:
        The grades in ascending order, after one for the undersize fruit unless a limit is zero.

    Raises:
        UsageError: If a grade is malformed, the units differ, or two grades have the same limit.
    """
    text = unicodedata.normalize("NFKC", texts if isinstance(texts, str) else ";".join(texts))
    parts = [part.strip() for part in _SEPARATOR.split(text) if part.strip()]
    if len(parts) > _MAX_GRADE_COUNT:
        raise UsageError(f"there may be at most {_MAX_GRADE_COUNT} grades, got {len(parts):,}")
    names: dict[float, str] = {}
    units: set[SizeUnit] = set()
    for part in parts:
        if len(part) > _MAX_GRADE_LENGTH or not (match := _GRADE.fullmatch(part)):
            raise UsageError(f"a grade is a name and its lower limit, such as Large=75mm or A=180g; got {part[:80]!r}")
        limit = parse_number(match["limit"], "a grade's limit") or 0
        unit: SizeUnit = "mm" if match["unit"].lower() in ("mm", "毫米") else "g"
        units.add(unit)
        if limit in names or len(units) > 1:
            raise UsageError(f"grades need different limits, all in mm or all in g; got {part!r}")
        names[limit] = (match["name"] or "").strip() or f"≥ {limit:g} {unit}"
    if not names:
        return ()
    names.setdefault(0, Message("undersize"))
    limits: list[float | None] = [*sorted(names), None]
    return tuple(Grade(names[low or 0], min(units), low or 0, high) for low, high in pairwise(limits))
