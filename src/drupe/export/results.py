"""The result of exporting a model."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from drupe.export.parity import Parity
from drupe.io.html_table import render_html_table

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

Precision = Literal["fp32", "fp16", "int8"]


@dataclass(frozen=True)
class ExportResult:
    """An exported ONNX file, and its agreement with the original model.

    Attributes:
        path: The file.
        precision: The numeric precision of its convolutions.
        size_bytes: Its size.
        parity: The comparison of its boxes with the original model's.
    """

    path: Path
    precision: Precision
    size_bytes: int
    parity: Parity

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `drupe export --json`."""
        return {"path": str(self.path), "precision": self.precision, "parity": self.parity.to_dict()}

    def to_pandas(self) -> "pandas.DataFrame":
        """Return one row with the path, precision, size and parity statistics."""
        import pandas

        return pandas.DataFrame([self._get_row()])

    def plot(self) -> "Figure":
        """Plot the file's confidences against the original model's, and the distribution of its corner errors."""
        from drupe.visualization.result_plots.export import plot_export_parity

        return plot_export_parity(self)

    def _repr_html_(self) -> str:
        return render_html_table("Exported model", [self._get_row()])

    def _get_row(self) -> dict[str, Any]:
        file_columns = {"path": str(self.path), "precision": self.precision, "size_bytes": self.size_bytes}
        return file_columns | self.parity.to_dict()
