"""Creation, styling and encoding of Matplotlib figures."""

import io
import warnings

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from drupe.media.image import OVERLAY_COMMENT

_DOTS_PER_INCH = 110

# A decorator for functions that plot users' text, in which `$` must not start a formula.
disable_math_text = rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False})


class _NotebookFigure(Figure):
    """Jupyter displays a plain `Figure` only after pyplot has activated its inline backend."""

    def _repr_png_(self) -> bytes:
        return encode_png(self)


def create_figure(size_inches: tuple[float, float]) -> Figure:
    """Create a figure with constrained layout, which needs no pyplot and displays itself in a notebook."""
    return _NotebookFigure(size_inches, layout="constrained")


def add_grid_and_legend(figure: Figure, legend_axes: Axes) -> Figure:
    """Add a grid to all axes of `figure`, and below them the legend of `legend_axes`. Returns `figure`."""
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    column_count = 2 if len(figure.axes) == 1 else 4
    figure.legend(*legend_axes.get_legend_handles_labels(), loc="outside lower center", ncols=column_count)
    return figure


def encode_png(figure: Figure) -> bytes:
    """Encode `figure` as PNG, with the comment that excludes Drupe's own images from counting."""
    return _encode_figure(figure, "png", {"comment": OVERLAY_COMMENT})


@rc_context({"svg.fonttype": "none"})
def encode_svg(figure: Figure) -> bytes:
    """Encode `figure` as SVG. Text stays text, because the browser has fonts for every script."""
    return _encode_figure(figure, "svg", {"Date": None})


def _encode_figure(figure: Figure, file_format: str, metadata: dict[str, str | None]) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # Matplotlib warns of glyphs that its font lacks
        figure.savefig(buffer, format=file_format, dpi=_DOTS_PER_INCH, metadata=metadata)
    return buffer.getvalue()
