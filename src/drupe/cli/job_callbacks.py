"""Terminal output for the commands that train and evaluate."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from drupe.api.callbacks import JobCallbacks
from drupe.cli.console import print_message, print_warning, report_dataset_issues, show_progress
from drupe.datasets.dataset import Dataset


class ConsoleCallbacks(JobCallbacks):
    """Prints reports to standard output, and everything else to standard error.

    Attributes:
        has_skipped_inputs: Whether a data set had unusable files, which makes the exit status 1.
    """

    def __init__(self) -> None:
        self.has_skipped_inputs = False

    def on_dataset(self, dataset: Dataset) -> None:
        self.has_skipped_inputs |= report_dataset_issues(dataset)

    def on_warning(self, message: str) -> None:
        print_warning(message)

    def on_status(self, message: str) -> None:
        print_warning(message)

    def on_report(self, markdown: str) -> None:
        print_message(markdown)

    def track_progress(self, label: str) -> AbstractContextManager[Callable[[float], None]]:
        return show_progress(label)
