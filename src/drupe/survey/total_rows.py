"""Removal of a spreadsheet's rows of totals and averages, which are neither trees nor blocks."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from statistics import fmean

from drupe.errors import DrupeError
from drupe.io.table_reader import TableRow

_LABEL_WORDS = r"(?:grand |sub[ -]?)?totals?|sums?|means?|averages?|avg"
_CHINESE_LABELS = "合计|总计|小计|汇总|总和|平均值?|均值"
_CONTAINS_LABEL = re.compile(rf"(?<![^\W\d_])(?:{_LABEL_WORDS})(?![^\W\d_])|{_CHINESE_LABELS}", re.IGNORECASE)
_IS_LABEL = re.compile(rf"\W*(?:{_LABEL_WORDS}|{_CHINESE_LABELS})\W*", re.IGNORECASE)


def remove_total_rows(
    rows: list[TableRow], key_columns: Sequence[str], value_columns: dict[str, bool]
) -> list[TableRow]:
    """Return `rows` without those that are labeled as a total and hold the sum or mean of a group of other rows.

    Args:
        rows: A table's data rows.
        key_columns: The columns that identify an item, outermost first, such as block, row and tree.
        value_columns: The columns that must add up, each with whether it holds whole numbers.

    Raises:
        DrupeError: If a row has a label in place of its item's name, but does not add up.
    """
    item_column = key_columns[-1]
    is_labeled = [
        any(_CONTAINS_LABEL.search(cell) for cell in (next(iter(row.cells.values())), *_get_key(row, key_columns)))
        for row in rows
    ]
    if not any(is_labeled):
        return rows
    # A label beside an ordinary name, such as a crop load of "average", may well describe an item.
    is_unnamed = [
        labeled and (not row.cells[item_column] or bool(_CONTAINS_LABEL.search(row.cells[item_column])))
        for row, labeled in zip(rows, is_labeled, strict=True)
    ]
    groups = _RowGroups(rows, is_unnamed, key_columns)
    kept_rows = []
    for index, row in enumerate(rows):
        if is_labeled[index] and groups.is_total(index, value_columns, is_unnamed[index]):
            continue
        if is_unnamed[index] and (len(key_columns) > 1 or _IS_LABEL.fullmatch(row.cells[item_column])):
            raise DrupeError(
                f"{row.source_location}: is labelled as a total, but is not the sum or mean of other lines; "
                f"correct it or delete it, or rename it if it is a {item_column}"
            )
        kept_rows.append(row)
    return kept_rows


def _get_key(row: TableRow, key_columns: Sequence[str]) -> tuple[str, ...]:
    return tuple(row.cells.get(column, "").casefold() for column in key_columns)


class _RowGroups:
    """The groups that a total may cover: all rows, a sheet, the rows between two totals, or a prefix of the key."""

    def __init__(self, rows: list[TableRow], is_excluded: list[bool], key_columns: Sequence[str]) -> None:
        self._rows, self._key_columns = rows, key_columns
        self._members: dict[Hashable, list[int]] = defaultdict(list)
        self._group_ids: list[list[Hashable]] = []  # of each row; an excluded row has those of the row above
        group_ids: list[Hashable] = []
        segment_index = 0
        for index, row in enumerate(rows):
            if is_excluded[index]:
                segment_index += 1
            else:
                key = _get_key(row, key_columns)
                prefixes = [key[:length] for length in range(len(key) + 1)]
                group_ids = [segment_index, row.sheet_name, *prefixes]
                for group_id in group_ids:
                    self._members[group_id].append(index)
            self._group_ids.append(group_ids)
        self._summarize_group = cache(self._summarize_group_uncached)

    def is_total(self, index: int, value_columns: dict[str, bool], is_excluded: bool) -> bool:
        """Whether the row's numbers are the sums or means of a group that it follows or precedes."""
        row = self._rows[index]
        values = {column: row.parse_number(column, whole=whole) for column, whole in value_columns.items()}
        given_values = {column: value for column, value in values.items() if value is not None}
        if not given_values:
            return is_excluded
        neighbor_ids = self._group_ids[max(index - 1, 0) : index + 2]
        for group_id in {group_id for group_ids in neighbor_ids for group_id in group_ids}:
            is_member = not is_excluded and group_id in self._group_ids[index]
            if not is_excluded and len(self._members[group_id]) - is_member < 2:
                continue
            matches = []
            for column, value in given_values.items():
                sums, mean = self._summarize_group(group_id, column, value_columns[column])
                # One item can equal the mean by chance, so a row with an ordinary name must be a sum.
                expected_values = [*sums, mean] if is_excluded else [total - value * is_member for total in sums]
                tolerance = 0.51 if value.is_integer() and is_excluded else 0.051
                matches.append(any(abs(value - expected) <= tolerance for expected in expected_values))
            if all(matches) and (is_excluded or all(given_values.values())):
                return True
        return False

    def _summarize_group_uncached(self, group_id: Hashable, column: str, whole: bool) -> tuple[list[float], float]:
        """The sum over rows, the sum in which an item's repeated value counts once, and the mean."""
        rows = [self._rows[index] for index in self._members[group_id]]
        pairs = [(_get_key(row, self._key_columns), row.parse_number(column, whole=whole)) for row in rows]
        numbers = [(key, value) for key, value in pairs if value is not None]
        values = [value for _, value in numbers]
        return [sum(values), sum(value for _, value in set(numbers))], fmean(values or [0])
