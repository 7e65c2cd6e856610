"""The trees that a sampling plan has selected, which the field view visits."""

from dataclasses import dataclass

import numpy as np

from drupe.errors import DrupeError
from drupe.i18n import Message
from drupe.survey.blocks import Block
from drupe.survey.records import TreeName, normalize_label
from drupe.survey.sampling_plan import PlanAssumptions, generate_sheet_rows, plan_block
from drupe.web.workspace.database import Workspace


@dataclass(frozen=True)
class PlannedTree:
    """A row of the table `planned_trees`."""

    id: int
    name: TreeName
    needs_manual_count: bool


class PlanRepository:
    """Reads and writes the table `planned_trees`."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def list_trees(self) -> list[PlannedTree]:
        """Return the planned trees of all blocks, in walking order."""
        rows = self._workspace.fetch_rows('SELECT id, block, "row", tree, needs_count FROM planned_trees ORDER BY id')
        return [PlannedTree(row[0], TreeName(*row[1:4]), bool(row[4])) for row in rows]

    def find_name(self, planned_tree_id: int | None) -> TreeName | None:
        """Return the current name of a planned tree, or None if there is no such tree."""
        rows = self._workspace.fetch_rows('SELECT block, "row", tree FROM planned_trees WHERE id = ?', planned_tree_id)
        return TreeName(*rows[0]) if rows else None

    def add_block(self, block: Block, trees_per_row: int | None) -> None:
        """Draw the sample of `drupe plan`, with its default assumptions, for a block that has none yet."""
        if any(tree.name.key[0] == normalize_label(block.name) for tree in self.list_trees()):
            raise DrupeError(Message("this block has a plan already"))
        sheet = generate_sheet_rows(plan_block(block, PlanAssumptions()), trees_per_row, 1, np.random.default_rng())
        with self._workspace.begin_transaction() as connection:
            connection.executemany(
                'INSERT INTO planned_trees (block, "row", tree, needs_count) VALUES (?, ?, ?, ?)',
                [(row.block, row.row or "", row.tree, row.needs_manual_count) for row in sheet],
            )

    def rename_tree(self, planned_tree_id: int, name: TreeName) -> None:
        """Change the name of a planned tree."""
        with self._workspace.begin_transaction() as connection:
            connection.execute(
                'UPDATE planned_trees SET block = ?, "row" = ?, tree = ? WHERE id = ?', (*name, planned_tree_id)
            )

    def clear_trees(self) -> None:
        """Delete the plans of all blocks."""
        with self._workspace.begin_transaction() as connection:
            connection.execute("DELETE FROM planned_trees")
