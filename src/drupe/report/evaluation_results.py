"""The results of an evaluation as a JSON document, a table and images."""

import math
from collections.abc import Sequence
from typing import Any

from drupe.evaluation.evaluator import Evaluation
from drupe.io.atomic import encode_json
from drupe.io.output_directory import OutputDirectory

FORMAT_VERSION = 1

_TITLE_AND_FORMAT_BY_KEY = {
    "ap30": ("AP30", ".3f"),
    "ap50": ("AP50", ".3f"),
    "ap50_95": ("AP50-95", ".3f"),
    "ap50_confident": ("AP50 from confidence 0.5", ".3f"),
    "threshold": ("Threshold", ".3f"),
    "precision": ("Precision", ".3f"),
    "recall": ("Recall", ".3f"),
    "f1": ("F1", ".3f"),
    "labelled": ("Labelled", "d"),
    "counted": ("Counted", "d"),
    "count_bias": ("Count bias", "+.1%"),
    "count_error": ("Count MAE, fruit per photo", ".2f"),
    "count_rmse": ("Count RMSE", ".2f"),
    "count_r2": ("Count R²", ".3f"),
    "ms_per_photo": ("ms per photo", ".1f"),
    "fps": ("Photos per second", ".1f"),
    "size_mib": ("Model size, MiB", ".1f"),
}


def build_evaluation_document(evaluations: Sequence[Evaluation]) -> dict[str, Any]:
    """Return the contents of `evaluation.json`. Its top level repeats the first item of `models`."""
    models = [evaluation.to_dict() for evaluation in evaluations]
    return {"format": FORMAT_VERSION, **models[0], "models": models}


def build_summary_cells(evaluations: Sequence[Evaluation]) -> list[list[str]]:
    """Return a header and a row for each metric, with a column for each model."""
    summaries = [evaluation.to_summary_dict() for evaluation in evaluations]
    caption = f"{evaluations[0].split}: {len(evaluations[0].images)} photos"
    return [
        [caption, *(evaluation.model_name for evaluation in evaluations)],
        *(
            [title, *(_format_number(summary[key], format_spec) for summary in summaries)]
            for key, (title, format_spec) in _TITLE_AND_FORMAT_BY_KEY.items()
        ),
    ]


def build_breakdown_tables(evaluations: Sequence[Evaluation]) -> list[list[list[str]]]:
    """Return the cells of a table for each grouping: a header, and a row for each subset and model."""
    tables = []
    for grouping in dict.fromkeys(grouping for evaluation in evaluations for grouping in evaluation.breakdown):
        rows_by_subset: dict[str, list[list[str]]] = {}
        for evaluation in evaluations:
            for subset, metrics in evaluation.breakdown.get(grouping, {}).items():
                counts = map(str, (metrics.ground_truth_count, metrics.predicted_count))
                scores = (_format_number(score) for score in (metrics.ap50, metrics.recall, metrics.mean_confidence))
                rows_by_subset.setdefault(subset, []).append([subset, evaluation.model_name, *counts, *scores])
        header = [f"By {grouping}", "Model", "Labelled", "Counted", "AP50", "Recall", "Mean confidence"]
        tables.append([header, *(row for rows in rows_by_subset.values() for row in rows)])
    return tables


def write_evaluation_files(output_directory: OutputDirectory, evaluations: Sequence[Evaluation]) -> None:
    """Write `evaluation.json` and the plots, and for each model its error gallery and any attention heat maps."""
    # Imported here so that an evaluation that writes nothing does not load Matplotlib.
    from drupe.media.encoding import encode_jpeg
    from drupe.visualization.contact_sheets import draw_error_gallery
    from drupe.visualization.figures import encode_png
    from drupe.visualization.result_plots.evaluation import PLOT_BY_NAME, plot_attention

    output_directory.write("evaluation.json", encode_json(build_evaluation_document(evaluations)))
    for name, plot in PLOT_BY_NAME.items():
        output_directory.write(f"{name}.png", encode_png(plot(evaluations)))
    for number, evaluation in enumerate(evaluations, 1):
        suffix = f"-{number}" if len(evaluations) > 1 else ""
        output_directory.write(f"mistakes{suffix}.jpg", encode_jpeg(draw_error_gallery(evaluation), is_overlay=True))
        if evaluation.attention_samples:
            output_directory.write(f"attention{suffix}.png", encode_png(plot_attention(evaluation)))


def _format_number(value: float | None, format_spec: str = ".3f") -> str:
    return "-" if value is None or math.isnan(value) else format(value, format_spec)
