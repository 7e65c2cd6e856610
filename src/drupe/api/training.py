"""Training from Python, as `drupe train` does it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from drupe.api.callbacks import JobCallbacks
from drupe.datasets.reader import read_dataset
from drupe.detection.loading import load
from drupe.detection.model_card import ModelCard
from drupe.errors import UsageError
from drupe.evaluation.inference import match_predictions
from drupe.io.html_table import render_html_table
from drupe.io.output_directory import OutputDirectory
from drupe.io.table_reader import ColumnMapping
from drupe.metrics.detection_metrics import DetectionMetrics, compute_metrics
from drupe.training.config import TrainingConfig, resolve_training_config
from drupe.training.data import TrainingData, build_training_data

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class TrainingResult:
    """A trained model. `drupe.load(result.directory)` returns its detector.

    Attributes:
        directory: The model directory.
        config: The configuration, with the defaults applied.
        card: The model's card, which has its thresholds and its history.
        initial_metrics: The validation metrics of the model that was fine-tuned. None if there was none, or if its
            classes are not comparable with the data's.
    """

    directory: Path
    config: TrainingConfig
    card: ModelCard = field(repr=False)
    initial_metrics: DetectionMetrics | None

    @property
    def metrics(self) -> DetectionMetrics:
        """The metrics on the validation images, which also chose the threshold."""
        return DetectionMetrics.from_dict(self.card.scores)

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `drupe train --json` prints."""
        initial_scores = self.initial_metrics.to_dict() if self.initial_metrics else None
        return {"model": str(self.directory), **self.card.scores, "started_from": initial_scores}

    def to_pandas(self) -> "pandas.DataFrame":
        """Return the history: `step`, `minutes`, the loss terms and, where they were measured, `ap50` and `ap50_95`."""
        import pandas

        return pandas.DataFrame(self.card.training["history"])

    def plot(self) -> "Figure":
        """Plot the loss and the validation AP50, as in `curves.png`."""
        from drupe.visualization.result_plots.training import plot_training_curves

        return plot_training_curves({self.card.network: [self.card.training["history"]]})

    def build_summary_cells(self) -> list[list[str]]:
        """Return a header, and a row of validation metrics for the new model and for the initial one."""
        cells = [["Validation", "AP50", "F1", "Counted", "Labelled"]]
        for name, metrics in (str(self.directory), self.metrics), (self.config.initial_weights, self.initial_metrics):
            if metrics:
                counts = map(str, (metrics.predicted_count, metrics.ground_truth_count))
                cells.append([name, f"{metrics.ap50:.3f}", f"{metrics.f1:.3f}", *counts])
        return cells

    def _repr_html_(self) -> str:
        caption = f"{self.card.network}, {self.card.training['steps']:,} steps, threshold {self.card.threshold:.2f}"
        header, *rows = self.build_summary_cells()
        return render_html_table(caption, (dict(zip(header, row, strict=True)) for row in rows))


def train_model(
    data: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    output_directory: str | os.PathLike[str],
    *,
    network: str | None = None,
    initial_weights: str | os.PathLike[str] | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    preset: str | None = None,
    one_class: str | None = None,
    unlabelled_is_empty: bool = False,
    columns: ColumnMapping | None = None,
    callbacks: JobCallbacks | None = None,
    **config_overrides: Any,
) -> TrainingResult | None:
    """Train a model on labeled images. Repeat the call to resume an interrupted run. Requires the `train` extra.

    Args:
        data: One or more data set directories, in any supported label format.
        output_directory: The model directory to write. A finished model is never overwritten.
        network: A name from `drupe networks`. By default, that of the initial model.
        initial_weights: A bundled fruit, a model directory, a safetensors file, "imagenet" or "scratch". The default
            is "mixed" for the default network, and "scratch" for the others.
        minutes: The time budget. With neither budget, it is 10 minutes.
        epochs: The budget in epochs. An epoch is one crop for each training image.
        preset: "litchi-paper" or "mango-paper".
        one_class: Merge all classes into one of this name.
        unlabelled_is_empty: Treat images without labels as negative images, instead of skipping them.
        columns: The headers of label tables by column name, such as `{"x1": "Left edge"}`.
        callbacks: Receives progress and warnings.
        config_overrides: Any other fields of `TrainingConfig`, such as `batch_size`, `learning_rate` or `seed`.

    Returns:
        The result. Under `accelerate launch`, all processes but the main one return None.

    Raises:
        UsageError: If an option is invalid, or `output_directory` holds a model or a different run.
        DrupeError: If the data or the initial weights are unusable, or the loss diverges.
    """
    from drupe.training.pipeline import has_unfinished_run, run_training
    from drupe.visualization.figures import encode_png

    callbacks, directory = callbacks or JobCallbacks(), Path(output_directory)
    config = resolve_training_config(
        preset, network=network, initial_weights=initial_weights, minutes=minutes, epochs=epochs, **config_overrides
    )
    is_resuming = has_unfinished_run(directory)
    roots = [data] if isinstance(data, str | os.PathLike) else list(data)
    if not roots:
        raise UsageError("data must name at least one directory")
    datasets = [read_dataset(Path(root), unlabelled_is_empty=unlabelled_is_empty, columns=columns) for root in roots]
    for dataset in datasets:
        callbacks.on_dataset(dataset)
    training_data = build_training_data(datasets, config, one_class)
    callbacks.on_status(
        f"{'Resuming' if is_resuming else 'Training'} {config.network} from {config.initial_weights} on "
        f"{training_data.training_image_count} photos of {', '.join(training_data.classes)}; "
        f"{len(training_data.validation_images)} are held out for validation."
    )
    with callbacks.track_progress("Training") as on_progress:
        card = run_training(training_data, directory, config, on_progress)
    if card is None:
        return None
    result = TrainingResult(directory, config, card, _evaluate_initial_model(config, training_data))
    OutputDirectory(directory).write("curves.png", encode_png(result.plot()))
    return result


def _evaluate_initial_model(config: TrainingConfig, data: TrainingData) -> DetectionMetrics | None:
    """A one-class model is evaluated against the labels of all classes."""
    if not config.is_fine_tuning:
        return None
    detector, images = load(config.initial_weights), data.validation_images
    if len(detector.classes) == 1:
        images = [image.merge_classes() for image in images]
    elif len(detector.classes) != len(data.classes):
        return None
    return compute_metrics(match_predictions(detector, images), detector.card.threshold)
