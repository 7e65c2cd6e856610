"""The workspace's survey: the assignment of files to trees, manual counts and block attributes."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from drupe.errors import DrupeError
from drupe.i18n import Message
from drupe.media.file_discovery import natural_sort_key
from drupe.survey.records import DEFAULT_BLOCK, TreeName, normalize_label
from drupe.web.workspace.directory_layouts import DirectoryRole, get_directories, read_labels, suggest_layouts
from drupe.web.workspace.file_repository import FileRepository, StoredFile, TreeField, sort_by_name
from drupe.web.workspace.plan_repository import PlanRepository

BlockAttribute = Literal[
    "trees", "area_ha", "fruit_grams", "diameters_mm", "grades"
]  # the columns of the table `blocks`


@dataclass(frozen=True)
class SampledTree:
    """A tree to which at least one file is assigned."""

    name: TreeName
    files: list[StoredFile]
    manual_count: int | None

    def to_dict(self) -> dict[str, Any]:
        """Return the tree as the page receives it."""
        return {
            "block": self.name.block,
            "row": self.name.row,
            "tree": self.name.tree,
            "files": [file.id for file in self.files],
            "counted": self.manual_count,
        }


@dataclass(frozen=True)
class BlockAttributes:
    """The values that have been entered for a block so far."""

    name: str
    tree_count: int | None
    area_ha: float | None
    fruit_weights_g: list[float]
    diameters_mm: list[float]
    grades: str

    def to_dict(self) -> dict[str, Any]:
        """Return the block as the page receives it."""
        return {
            "name": self.name,
            "trees": self.tree_count,
            "area_ha": self.area_ha,
            "fruit_grams": self.fruit_weights_g,
            "diameters_mm": self.diameters_mm,
            "grades": self.grades,
        }


def create_tree_name(block: str, row: str, tree: str) -> TreeName:
    """Return the name for a file's labels, in which an empty block label stands for the default block."""
    return TreeName(block or DEFAULT_BLOCK, row, tree)


def get_tree_name(file: StoredFile) -> TreeName:
    """Return the name of the file's tree, whose tree label is empty if the file is unassigned."""
    return create_tree_name(file.block, file.row, file.tree)


def _get_file_labels(name: TreeName) -> tuple[str, str, str]:
    return "" if name.block == DEFAULT_BLOCK else name.block, name.row, name.tree


class SurveyRepository:
    """Assigns the files of `files` to trees, and reads and writes the tables `hand_counts` and `blocks`."""

    def __init__(self, files: FileRepository) -> None:
        self.files = files
        self._workspace = files.workspace
        self.plans = PlanRepository(files.workspace)

    def assign_trees_in_order(self, block: str, views_per_tree: int) -> None:
        """Assign the unassigned files, in natural order of their names, to the next tree numbers of `block`."""
        files, block_key = self.files.list_files(), normalize_label(block or DEFAULT_BLOCK)
        used_labels = [
            normalize_label(file.tree) for file in files if normalize_label(file.block or DEFAULT_BLOCK) == block_key
        ]
        first_number = 1 + max((int(label) for label in used_labels if label.isdecimal()), default=0)
        unassigned = sort_by_name(file for file in files if not file.tree)
        self.files.assign_trees(
            {file.id: (block, "", str(first_number + index // views_per_tree)) for index, file in enumerate(unassigned)}
        )
        self._adopt_default_block()

    def assign_trees_by_directory(self, layouts: Sequence[Sequence[DirectoryRole]] | None = None) -> None:
        """Assign each unassigned file to the tree that its directories name.

        Args:
            layouts: The role of each level, for each depth. By default, those of `suggest_layouts`. A file stays
                unassigned if no layout has its depth, or if that layout has no tree level.
        """
        files = self.files.list_files()
        if layouts is None:
            layouts = [layout.roles for layout in suggest_layouts(files)]
        roles_by_depth = {len(roles): roles for roles in layouts if "tree" in roles}
        self.files.assign_trees(
            {
                file.id: read_labels(directories, roles_by_depth[len(directories)])
                for file in files
                if not file.tree and len(directories := get_directories(file)) in roles_by_depth
            }
        )
        self._adopt_default_block()

    def set_tree_field(self, file_id: int, field: TreeField, label: str) -> None:
        """Set one label of a file.

        Measurements follow the last file of a tree that gets its first block or row label, and the last file of a
        block. After any other change, the file shows another tree than was thought, so the measurements stay.
        """
        file = self.files.get_file(file_id)
        self.files.set_tree_field(file_id, field, label)
        old_key, new_key = get_tree_name(file).key, get_tree_name(self.files.get_file(file_id)).key
        if field == "tree" or not file.tree:
            return
        keys = self._list_tree_keys()
        if not getattr(file, field) and old_key not in keys:
            self._move_manual_count(old_key, new_key, overwrite=False)
        # The default block may be split into several, none of which has its totals.
        if file.block and all(key[0] != old_key[0] for key in keys):
            self._adopt_measurements(old_key[0], new_key[0])
        self._adopt_default_block()

    def rename_block(self, old_label: str, new_label: str) -> None:
        """Rename a block, with its attributes and manual counts. `new_label` must not be another block's."""
        old_key, new_key = normalize_label(old_label), normalize_label(new_label)
        keys = self._list_tree_keys()
        if new_key != old_key and any(key[0] == new_key for key in keys):
            raise DrupeError(Message("the name {name} is in use", name=new_label))
        names = [get_tree_name(file) for file in self.files.list_files() if file.tree]
        names += [tree.name for tree in self.plans.list_trees()]
        self._rename_trees({name.key: name._replace(block=new_label) for name in names if name.key[0] == old_key})
        self._move_block_attributes(old_key, new_key, overwrite=True)

    def rename_tree(self, old_name: TreeName, new_name: TreeName) -> None:
        """Rename a tree, with its manual count. `new_name` must not be another tree's."""
        if not new_name.tree:
            raise DrupeError(Message("a tree needs a name"))
        if new_name.key != old_name.key and new_name.key in self._list_tree_keys():
            raise DrupeError(Message("the name {name} is in use", name=str(new_name)))
        self._rename_trees({old_name.key: new_name})

    def resolve_name(self, name: TreeName, file_id: int | None) -> TreeName:
        """Return `name`, or the name of the file's tree if that tree or block has been renamed since."""
        file = self.files.find_file(file_id) if file_id else None
        if file is None or not file.tree:
            return name
        length = len(name) if name.tree else 1
        is_in_use = any(key[:length] == name.key[:length] for key in self._list_tree_keys())
        return name if is_in_use else get_tree_name(file)

    def _list_tree_keys(self) -> set[tuple[str, ...]]:
        rows = self._workspace.fetch_rows("SELECT DISTINCT block, \"row\", tree FROM files WHERE tree != ''")
        return {create_tree_name(*row).key for row in rows} | {tree.name.key for tree in self.plans.list_trees()}

    def _rename_trees(self, new_names: Mapping[tuple[str, ...], TreeName]) -> None:
        keys_by_file_id = {file.id: get_tree_name(file).key for file in self.files.list_files()}
        self.files.assign_trees(
            {file_id: _get_file_labels(new_names[key]) for file_id, key in keys_by_file_id.items() if key in new_names}
        )
        for tree in self.plans.list_trees():
            if tree.name.key in new_names:
                self.plans.rename_tree(tree.id, new_names[tree.name.key])
        for key, new_name in new_names.items():
            self._move_manual_count(key, new_name.key, overwrite=True)

    def _adopt_default_block(self) -> None:
        """If the survey has one block, give it the measurements that were entered before it had a name."""
        if len(block_keys := {key[0] for key in self._list_tree_keys()}) == 1:
            self._adopt_measurements(DEFAULT_BLOCK, block_keys.pop())

    def _adopt_measurements(self, old_block_key: str, new_block_key: str) -> None:
        """Move the measurements of a block that has no trees left, except those that the new block has already."""
        self._move_block_attributes(old_block_key, new_block_key, overwrite=False)
        for key in self._list_tree_keys():
            if key[0] == new_block_key:
                self._move_manual_count((old_block_key, *key[1:]), key, overwrite=False)

    def _move_manual_count(self, old_key: tuple[str, ...], new_key: tuple[str, ...], *, overwrite: bool) -> None:
        self._move_row("hand_counts", "tree", json.dumps(old_key), json.dumps(new_key), overwrite)

    def _move_block_attributes(self, old_key: str, new_key: str, *, overwrite: bool) -> None:
        self._move_row("blocks", "block", old_key, new_key, overwrite)

    def _move_row(self, table: str, column: str, old_key: str, new_key: str, overwrite: bool) -> None:
        with self._workspace.begin_transaction() as connection:
            if overwrite and new_key != old_key:
                connection.execute(f"DELETE FROM {table} WHERE {column} = ?", [new_key])
            connection.execute(f"UPDATE OR IGNORE {table} SET {column} = ? WHERE {column} = ?", (new_key, old_key))

    def clear_tree_assignments(self) -> None:
        """Make every file unassigned."""
        self.files.assign_trees({file.id: ("", "", "") for file in self.files.list_files()})

    def set_manual_count(self, tree_name: TreeName, manual_count: float | None) -> None:
        """Store a tree's manual count. None clears it."""
        with self._workspace.begin_transaction() as connection:
            connection.execute("REPLACE INTO hand_counts VALUES (?, ?)", (json.dumps(tree_name.key), manual_count))

    def set_block_attribute(
        self, block: str, attribute: BlockAttribute, value: float | list[float] | str | None
    ) -> None:
        """Store one attribute of `block`. A list is stored as JSON."""
        with self._workspace.begin_transaction() as connection:
            connection.execute(
                f"INSERT INTO blocks (block, {attribute}) VALUES (?, ?)"
                f" ON CONFLICT DO UPDATE SET {attribute} = excluded.{attribute}",
                (normalize_label(block), json.dumps(value) if isinstance(value, list) else value),
            )

    def clear_measurements(self) -> None:
        """Delete the manual counts, the block attributes and the survey's settings. The selected model is kept."""
        with self._workspace.begin_transaction() as connection:
            connection.execute("DELETE FROM hand_counts")
            self.plans.clear_trees()
            connection.execute("DELETE FROM blocks")
            connection.execute("DELETE FROM settings WHERE name NOT IN ('id', 'model', 'round')")

    def list_trees(self, files: list[StoredFile]) -> list[SampledTree]:
        """Group `files` by tree, in natural order. The manual count of a tree without files stays stored, unused."""
        manual_counts = self._read_manual_counts()
        files_by_key = defaultdict(list)
        for file in files:
            if file.tree:
                files_by_key[get_tree_name(file).key].append(file)
        trees = []
        for key in sorted(files_by_key, key=lambda labels: tuple(map(natural_sort_key, labels))):
            tree_name = get_tree_name(files_by_key[key][0])
            trees.append(SampledTree(tree_name, files_by_key[key], manual_counts.get(key)))
        return trees

    def assign_planned_tree(self, file_id: int, planned_tree_id: int | None) -> None:
        """Assign a file to a planned tree. It stays as it is if there is no such tree."""
        if name := self.plans.find_name(planned_tree_id):
            self.files.assign_trees({file_id: _get_file_labels(name)})

    def serialize_plan(self, trees: list[SampledTree]) -> list[dict[str, Any]]:
        """Return the planned trees as the page receives them, with the files that they have among `trees`."""
        manual_counts, files_by_key = self._read_manual_counts(), {tree.name.key: tree.files for tree in trees}
        return [
            SampledTree(tree.name, files_by_key.get(tree.name.key, []), manual_counts.get(tree.name.key)).to_dict()
            | {"id": tree.id, "needs_count": tree.needs_manual_count}
            for tree in self.plans.list_trees()
        ]

    def _read_manual_counts(self) -> dict[tuple[str, ...], int | None]:
        rows = self._workspace.fetch_rows("SELECT tree, counted FROM hand_counts")
        return {tuple(json.loads(key)): manual_count for key, manual_count in rows}

    def read_blocks(self, trees: list[SampledTree]) -> dict[str, BlockAttributes]:
        """Return the attributes of the blocks that contain `trees`, by normalized label."""
        rows = self._workspace.fetch_rows("SELECT block, trees, area_ha, fruit_grams, diameters_mm, grades FROM blocks")
        values_by_key = {key: values for key, *values in rows}
        blocks: dict[str, BlockAttributes] = {}
        for name in dict.fromkeys(tree.name.block for tree in trees):
            key = normalize_label(name)
            tree_count, area_ha, weights_json, diameters_json, grades = values_by_key.get(key, [None] * 5)
            weights_g, diameters_mm = json.loads(weights_json or "[]"), json.loads(diameters_json or "[]")
            blocks.setdefault(key, BlockAttributes(name, tree_count, area_ha, weights_g, diameters_mm, grades or ""))
        return blocks
