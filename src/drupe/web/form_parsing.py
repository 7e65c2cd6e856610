"""Parsing of numbers from text fields, with the same rules as for table cells."""

import re

from drupe.errors import DrupeError
from drupe.i18n import Message
from drupe.io.numbers import parse_number
from drupe.survey.grades import parse_grades

_WEIGHT_SEPARATOR = re.compile(r"[,;]?[\s;，；、]+|,$")  # noqa: RUF001
_ZERO_TEST_DECIMALS = 6  # a value that rounds to zero at this precision is not positive


def parse_number_field(text: str, field_name: str, *, integer: bool = False, positive: bool = False) -> float | None:
    """Parse a non-negative number.

    Args:
        text: The field's content.
        field_name: The subject of error messages, preferably a `Message`.
        integer: Reject fractions, and read `1,234` and `1.234` as thousands.
        positive: Reject zero.

    Returns:
        The number, or None if the field is blank.

    Raises:
        DrupeError: If `text` is not such a number.
    """
    value = parse_number(text.strip(), field_name, whole=integer)
    if value is None:
        return None
    if integer and not value.is_integer():
        raise DrupeError(Message("{name} must be a whole number, not {text!r}", name=field_name, text=text))
    if positive and not round(value, _ZERO_TEST_DECIMALS):
        raise DrupeError(Message("{name} must be above zero", name=field_name))
    return value


def parse_percentage(text: str) -> float:
    """Parse a percentage with an optional ASCII or full-width percent sign. A blank field is 0."""
    return parse_number_field(text.strip().rstrip("%\uff05"), Message("the percentage")) or 0


def parse_fruit_weights(text: str) -> list[float]:
    """Parse a list of weights in grams.

    A single comma between digits is a decimal separator (`21,5`). Commas separate values if there are several
    (`210,220,230`), or beside a decimal point (`21,19.5`).
    """
    return parse_number_list(text, Message("a fruit's weight"))


def parse_number_list(text: str, field_name: str) -> list[float]:
    """Parse a list of positive numbers, with the separators of `parse_fruit_weights`."""
    tokens: list[str] = []
    for token in _WEIGHT_SEPARATOR.split(text):
        tokens += token.split(",") if token.count(",") > 1 or "." in token else [token]
    values = (parse_number_field(token, field_name, positive=True) for token in tokens)
    return [value for value in values if value is not None]


def validate_grades(text: str) -> str:
    """Return `text` if `parse_grades` accepts it, and otherwise raise a translatable `DrupeError`."""
    try:
        parse_grades(text)
    except DrupeError as error:
        raise DrupeError(
            Message("give each grade a name and a different lower limit, all in mm or all in g: A=32mm; B=28mm")
        ) from error
    return text.strip()
