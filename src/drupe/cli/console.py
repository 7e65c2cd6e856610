"""Terminal output: results on standard output, everything else on standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from drupe.datasets.dataset import Dataset
from drupe.io.output_directory import OutputDirectory

_MAX_REPAIRS_SHOWN = 10


def escape_control_characters(text: object) -> str:
    """Escape non-printable characters, so that file and class names cannot inject terminal control sequences."""
    return "".join(
        char if char.isprintable() or char in "\n\u3000\xa0" else char.encode("unicode_escape").decode()
        for char in str(text)
    )


def print_message(text: str) -> None:
    print(escape_control_characters(text))


def print_warning(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, the first to the left and the others to the right. No cell is truncated."""
    from rich.cells import cell_len

    cells = [[escape_control_characters(cell).replace("\n", "\\n") for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        paddings = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        value_cells = (padding + cell for padding, cell in zip(paddings[1:], row[1:], strict=True))
        print("  ".join([row[0] + paddings[0], *value_cells]).rstrip())


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[float], None]]:
    """Yield a callback that takes the completed fraction. The bar is shown only if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda progress: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=2, redirect_stdout=False) as bar:
        task = bar.add_task(escape(escape_control_characters(label)), total=1)
        yield lambda progress: bar.update(task, completed=progress)


def report_dataset_issues(dataset: Dataset) -> bool:
    """Print the files that were skipped and the first repairs. Returns whether any file was skipped."""
    for kind in ("skipped", "mended"):
        messages = [issue.message for issue in dataset.issues if issue.kind == kind]
        for message in messages[: _MAX_REPAIRS_SHOWN if kind == "mended" else None]:
            print_warning(f"{kind}: {message}")
        if kind == "mended" and len(messages) > _MAX_REPAIRS_SHOWN:
            print_warning(f"mended: {len(messages) - _MAX_REPAIRS_SHOWN} more")
    return any(issue.kind == "skipped" for issue in dataset.issues)


def report_preserved_files(output_directory: OutputDirectory | None) -> None:
    """Print each file that was not replaced because the user had changed it."""
    for preserved_path, new_path in output_directory.preserved_files if output_directory else []:
        print_warning(
            f"{preserved_path} is open, or not as Drupe wrote it, so it was kept; the new one is {new_path.name}"
        )
