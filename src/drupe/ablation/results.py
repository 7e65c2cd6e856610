"""The results of an ablation table, and their variation between seeds. Imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, variance
from typing import Any, Self

from drupe.ablation.paper_tables import AblationTable
from drupe.training.history import History


@dataclass(frozen=True)
class RunScores:
    """The scores of one row with one seed. The first six are as in `DetectionMetrics`.

    Attributes:
        loss: The total training loss in the last row of `history`.
        latency_ms: The median time to decode one image and detect in it.
        size_mib: The size of the fp32 graph.
    """

    ap50: float
    ap50_95: float
    ap50_confident: float
    precision: float
    recall: float
    f1: float
    loss: float
    latency_ms: float
    size_mib: float
    history: History = field(repr=False)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Parse the contents of a `scores-*.json` file, whose keys are the same in formats 1 and 2."""
        return cls(*(values[key] for key in (*SCORE_KEYS, "history")))

    def to_dict(self) -> dict[str, float]:
        """Return the scalar scores under `SCORE_KEYS`."""
        return {key: getattr(self, "latency_ms" if key == "ms" else key) for key in SCORE_KEYS}


# JSON keys and CSV columns, in the order of the fields of `RunScores`.
SCORE_KEYS = ("ap50", "ap50_95", "ap50_confident", "precision", "recall", "f1", "loss", "ms", "size_mib")


@dataclass(frozen=True)
class TableResult:
    """The results of all rows of one table.

    Attributes:
        name: The table's key in `PAPER_TABLES`.
        table: Its rows and published values.
        runs_by_row: For each row's name, the scores of each seed.
        description: A sentence that states the budget and the evaluated split.
    """

    name: str
    table: AblationTable = field(repr=False)
    runs_by_row: Mapping[str, Sequence[RunScores]]
    description: str

    def compute_mean_scores(self, row_name: str) -> dict[str, float]:
        """Return the mean of each of `SCORE_KEYS` over the seeds of one row."""
        runs = [run.to_dict() for run in self.runs_by_row[row_name]]
        return {key: fmean(run[key] for run in runs) for key in SCORE_KEYS}

    def compute_seed_noise(self) -> float | None:
        """Return two standard errors of the AP50 difference between two rows, or None with a single seed.

        The variance between seeds is pooled over the rows.
        """
        seed_count = min(map(len, self.runs_by_row.values()))
        if seed_count < 2:
            return None
        pooled_variance = fmean(variance(run.ap50 for run in runs) for runs in self.runs_by_row.values())
        return 2 * (2 * pooled_variance / seed_count) ** 0.5
