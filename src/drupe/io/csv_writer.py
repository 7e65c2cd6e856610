"""CSV output for spreadsheet programs."""

import codecs
import csv
import io
from collections.abc import Iterable, Sequence
from typing import BinaryIO

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def encode_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """Return the bytes that `write_csv` writes for `rows`."""
    buffer = io.BytesIO()
    write_csv(buffer, rows)
    return buffer.getvalue()


def write_csv(file: BinaryIO, rows: Iterable[Sequence[object]]) -> None:
    """Write `rows` as UTF-8 with a byte order mark, which Excel requires.

    A string that a spreadsheet would evaluate as a formula gets a leading apostrophe, which prevents CSV injection.
    """
    csv.writer(codecs.getwriter("utf-8-sig")(file, "backslashreplace")).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell for cell in row]
        for row in rows
    )
