"""Interpretation of the directories of uploaded files as block, row and tree labels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from drupe.web.workspace.file_repository import StoredFile, sort_by_name

DirectoryRole = Literal["", "block", "row", "tree"]  # a level with the empty role is ignored

_ROLES_BY_DEPTH: dict[int, list[DirectoryRole]] = {1: ["tree"], 2: ["block", "tree"], 3: ["block", "row", "tree"]}
_MAX_DEPTH = max(_ROLES_BY_DEPTH)


@dataclass(frozen=True)
class DirectoryLayout:
    """The suggested role of each directory level, for the unassigned files of one depth."""

    roles: list[DirectoryRole]
    example: list[str]  # the directories of the first file
    file_count: int


def get_directories(file: StoredFile) -> list[str]:
    """Return the directories in the file's display name, outermost first."""
    return file.name.split("/")[:-1]


def suggest_layouts(files: Sequence[StoredFile]) -> list[DirectoryLayout]:
    """Return a layout for each depth of the unassigned files, the most frequent first. Only that one gets roles."""
    all_paths = {tuple(get_directories(file)) for file in files}
    ancestors = {path[:length] for path in all_paths for length in range(len(path))}
    paths_by_depth = defaultdict(list)
    for file in sort_by_name(files):
        if not file.tree and (directories := get_directories(file)):
            paths_by_depth[len(directories)].append(directories)
    layouts: list[DirectoryLayout] = []
    for paths in sorted(paths_by_depth.values(), key=lambda paths: (len(paths), len(paths[0])), reverse=True):
        depth = len(paths[0])
        roles: list[DirectoryRole] = []
        has_only_ancestors = all(tuple(path) in ancestors for path in paths)
        if not layouts and not (has_only_ancestors and len(paths) < len(files) / 2):
            root_count = len({path[0] for path in all_paths if len(path) == depth})
            # In NAME/1/1, the numbers are rows. If they were read as blocks, the next NAME would reuse them.
            has_rows = depth >= _MAX_DEPTH and all(path[-2].isdecimal() for path in paths)
            has_farm_directory = depth == _MAX_DEPTH and root_count == 1 and not has_rows
            roles = _ROLES_BY_DEPTH[min(depth - has_farm_directory, _MAX_DEPTH)]
        ignored_roles: list[DirectoryRole] = [""] * (depth - len(roles))
        layouts.append(DirectoryLayout(ignored_roles + roles, paths[0], len(paths)))
    return layouts


def read_labels(directories: Sequence[str], roles: Sequence[DirectoryRole]) -> tuple[str, str, str]:
    """Return the (block, row, tree) labels. The directories of levels that share a role are joined with spaces."""
    block, row, tree = (
        " ".join(name for name, role in zip(directories, roles, strict=True) if role == field).strip()
        for field in ("block", "row", "tree")
    )
    return block, row, tree
