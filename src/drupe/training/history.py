"""The loss and validation history of a training run. Imports no torch."""

from collections.abc import Mapping, Sequence

History = Sequence[Mapping[str, float]]  # the rows of `TrainingState.history`


def compute_total_loss(row: Mapping[str, float]) -> float:
    """Return the sum of the loss terms in one row of a history."""
    return sum(value for name, value in row.items() if name.endswith("_loss"))
