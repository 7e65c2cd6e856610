"""User-defined image attributes, such as weather or tree, read from a table."""

from collections import defaultdict
from pathlib import Path

from drupe.datasets.dataset import Dataset
from drupe.datasets.file_index import FileIndex
from drupe.datasets.shapes import fold_name
from drupe.errors import DrupeError, UsageError
from drupe.io.table_reader import TableSource, get_table_name, read_table

ImageTags = dict[str, dict[Path, str]]  # tag name -> image path -> value

_REQUIRED_COLUMNS = {"photo": ("image", "file", "filename", "path")}  # with its aliases


def read_tags(table: TableSource, root: Path) -> ImageTags:
    """Read a tag table. Tag names and values are case-folded.

    Args:
        table: A CSV file, an xlsx file or a DataFrame. Its `photo` column names images; every other column is a tag.
        root: The dataset's directory.

    Raises:
        DrupeError: A row does not name exactly one image, two rows conflict, or there is no tag.
    """
    file_index, table_name = FileIndex(root), get_table_name(table)
    tags: ImageTags = defaultdict(dict)
    for row in read_table(table, _REQUIRED_COLUMNS):
        reference = row.cells.pop("photo")
        try:
            image_path = file_index.resolve_image(root / Path(table_name).name, reference)
        except DrupeError:
            raise DrupeError(f"{row.source_location}: {reference!r} does not name one photo in {root}") from None
        for tag, cell in row.cells.items():
            value = fold_name(cell)
            if value and tags[tag].setdefault(image_path, value) != value:
                raise DrupeError(f"{row.source_location}: {reference} already has another {tag}")
    if not tags:
        raise DrupeError(f"{table_name}: has no tags beside the photo column")
    return dict(tags)


def get_group_keys(dataset: Dataset, group: str, table: TableSource | None) -> list[str]:
    """Return a key for each image of `dataset`, for `assign_splits`.

    Args:
        dataset: The dataset.
        group: A column of `table` or, without a table, "folder" or "date" (of capture).
        table: See `read_tags`.

    Raises:
        UsageError: `group` is not one of these.
        DrupeError: An image has no value for `group`.
    """
    image_files = [image.file for image in dataset.images]
    keys: list[str | None]
    if table is not None:
        tags = read_tags(table, dataset.root)
        if group.casefold() not in tags:
            raise UsageError(f"{get_table_name(table)}: has no column {group!r}, only {', '.join(tags)}")
        keys = [tags[group.casefold()].get(image_file.path) for image_file in image_files]
    elif group == "folder":
        keys = [str(image_file.path.parent) for image_file in image_files]
    elif group == "date":
        timestamps = (image_file.metadata.taken for image_file in image_files)
        keys = [timestamp and timestamp[: len("YYYY-MM-DD")] for timestamp in timestamps]
    else:
        raise UsageError(f"the group must be folder or date, or a column of a table given by --tags, not {group!r}")
    if ungrouped_paths := [image_file.path for image_file, key in zip(image_files, keys, strict=True) if not key]:
        raise DrupeError(
            f"{len(ungrouped_paths)} photos have no {group}, so they cannot be grouped; "
            f"the first is {ungrouped_paths[0]}"
        )
    return list(map(str, keys))
