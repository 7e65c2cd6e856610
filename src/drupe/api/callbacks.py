"""Callbacks through which training, evaluation and ablation report to their caller."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from drupe.datasets.dataset import Dataset


class JobCallbacks:
    """The default callbacks, which issue Python warnings and are otherwise silent. Override them in a subclass."""

    def on_dataset(self, dataset: Dataset) -> None:
        """Called when a data set has been read. `dataset.issues` lists what was repaired or skipped."""
        if skipped := [issue.message for issue in dataset.issues if issue.kind == "skipped"]:
            self.on_warning("\n".join([f"{dataset.root}: skipped {len(skipped)} inputs:", *skipped]))

    def on_warning(self, message: str) -> None:
        """Called for a condition that affects the results."""
        warnings.warn(message, stacklevel=2)

    def on_status(self, message: str) -> None:
        """Called with a line about the stage that is starting or has ended."""

    def on_report(self, markdown: str) -> None:
        """Called with each finished table of an ablation."""

    def track_progress(self, label: str) -> AbstractContextManager[Callable[[float], None]]:
        """Return a context for one stage, whose value is called with the fraction of the stage that is done."""
        return nullcontext(lambda progress: None)
