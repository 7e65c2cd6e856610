"""Minimum-cost one-to-one matching."""

import lap
import numpy as np

from drupe.boxes.detections import FloatArray, IndexArray


def assign_pairs(
    rows: IndexArray, columns: IndexArray, costs: FloatArray, unmatched_cost: float
) -> tuple[IndexArray, IndexArray]:
    """Select the candidate pairs that minimize the total cost, with each row and each column used at most once.

    Args:
        rows: The row of each candidate pair, shape (K,). No pair may repeat.
        columns: The column of each candidate pair, shape (K,).
        costs: The cost of each candidate pair, from 0 to below 1e6, shape (K,).
        unmatched_cost: The cost of each row that stays unmatched.

    Returns:
        The rows, in ascending order, and the columns of the selected pairs.
    """
    if not len(costs):
        return rows, columns
    row_ids, rows = np.unique(rows, return_inverse=True)
    column_ids, columns = np.unique(columns, return_inverse=True)
    row_count, column_count = len(row_ids), len(column_ids)
    size = row_count + column_count

    # LAPMOD needs a square problem with a perfect matching. Each row gets a dummy column and each column a dummy row,
    # and the two dummies of a candidate pair can match each other.
    row_range, column_range = np.arange(row_count), np.arange(column_count)
    rows, columns = (
        np.concatenate([rows, row_range, row_count + column_range, row_count + columns]),
        np.concatenate([columns, column_count + row_range, column_range, column_count + rows]),
    )
    costs = np.concatenate([costs, np.full(row_count, unmatched_cost), np.zeros(column_count + len(costs))])
    order = np.argsort(rows * size + columns)
    row_starts = np.searchsorted(rows[order], np.arange(size + 1))
    column_by_row = lap.lapmod(size, costs[order], row_starts, columns[order], return_cost=False)[0][:row_count]
    is_matched = column_by_row < column_count
    return row_ids[is_matched], column_ids[column_by_row[is_matched]]
