"""Evaluation from Python, as `drupe evaluate` does it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from drupe.api.callbacks import JobCallbacks
from drupe.datasets.dataset import LabeledImage
from drupe.datasets.reader import read_dataset
from drupe.datasets.tags import read_tags
from drupe.detection.detector import Detector
from drupe.detection.loading import load
from drupe.detection.model_card import get_hub_uri, resolve_model
from drupe.errors import UsageError
from drupe.evaluation.attention import AttentionSample, sample_attention
from drupe.evaluation.evaluator import Evaluation, evaluate_detector, evaluate_predictions
from drupe.evaluation.predictions.prediction_set import Category, PredictionSet
from drupe.evaluation.predictions.reader import read_predictions
from drupe.io.html_table import render_html_table
from drupe.io.output_directory import OutputDirectory
from drupe.io.table_reader import ColumnMapping, TableSource
from drupe.metrics.detection_metrics import AP_MIN_CONFIDENCE, DetectionMetrics
from drupe.report.evaluation_results import build_evaluation_document, build_summary_cells, write_evaluation_files

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

PathSource = str | os.PathLike[str]
ModelSource = Detector | PathSource
PlotKind = Literal["precision-recall", "counted-labelled", "confusion-matrix", "attention"]
_AttentionSampler = Callable[[Sequence[LabeledImage]], list[AttentionSample]]


@dataclass(frozen=True)
class EvaluationResult:
    """The results of one or more models on one data set.

    Attributes:
        evaluations: One item for each model and then for each set of predictions, in the order given.
        output_directory: Where the files were written, if they were.
    """

    evaluations: list[Evaluation]
    output_directory: OutputDirectory | None = field(default=None, repr=False)

    @property
    def metrics(self) -> DetectionMetrics:
        """The metrics of the first model."""
        return self.evaluations[0].metrics

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of `evaluation.json`."""
        return build_evaluation_document(self.evaluations)

    def to_pandas(self, by: str | None = None) -> "pandas.DataFrame":
        """Return a row for each model, with the JSON keys as columns.

        Args:
            by: "size", "density", "class" or a tag. If given, there is a row for each model and subset, and the column
                `subset` names the latter. With "image", there is a row for each model and image, as in `per_image`.

        Raises:
            UsageError: If no model has the grouping `by`.
        """
        import pandas

        if by is None:
            return pandas.DataFrame([evaluation.to_summary_dict() for evaluation in self.evaluations])
        groupings = dict.fromkeys(grouping for evaluation in self.evaluations for grouping in evaluation.breakdown)
        if by == "image" and by not in groupings:
            return pandas.DataFrame(
                {"model": evaluation.model_name, **row}
                for evaluation in self.evaluations
                for row in evaluation.list_image_rows()
            )
        if by not in groupings:
            raise UsageError(f"by must be one of image, {', '.join(groupings)}, got {by!r}")
        return pandas.DataFrame(
            {"model": evaluation.model_name, "subset": subset, **metrics.to_dict()}
            for evaluation in self.evaluations
            for subset, metrics in evaluation.breakdown.get(by, {}).items()
        )

    def plot(self, kind: PlotKind = "precision-recall") -> "Figure":
        """Return the plot that is written as `KIND.png`. "attention" shows the first model that has heat maps.

        Raises:
            UsageError: If `kind` is unknown, or is "attention" and the evaluation was run without `attention=True`.
        """
        from drupe.visualization.result_plots.evaluation import PLOT_BY_NAME, plot_attention

        if kind in PLOT_BY_NAME:
            return PLOT_BY_NAME[kind](self.evaluations)
        if kind != "attention":
            raise UsageError(f"kind must be one of {', '.join(PLOT_BY_NAME)}, attention, got {kind!r}")
        for evaluation in self.evaluations:
            if evaluation.attention_samples:
                return plot_attention(evaluation)
        raise UsageError("the attention plot requires evaluate_model(..., attention=True)")

    def _repr_html_(self) -> str:
        (caption, *model_names), *rows = build_summary_cells(self.evaluations)
        return render_html_table(caption, (dict(zip(["", *model_names], row, strict=True)) for row in rows))


def evaluate_model(
    data: str | os.PathLike[str],
    model: ModelSource | Iterable[ModelSource] | Mapping[str, ModelSource] = (),
    output_directory: str | os.PathLike[str] | None = None,
    *,
    predictions: PathSource | Iterable[PathSource] | Mapping[str, PathSource] = (),
    class_mapping: Mapping[Category, str] | None = None,
    confidence: float | None = None,
    attention: bool = False,
    split: Literal["train", "val", "test", "all"] | None = None,
    tags: TableSource | None = None,
    ensemble: bool = False,
    unlabelled_is_empty: bool = False,
    columns: ColumnMapping | None = None,
    callbacks: JobCallbacks | None = None,
    **load_options: Any,
) -> EvaluationResult:
    """Evaluate models, or predictions that any tool wrote, on labeled images. Only `attention` requires PyTorch.

    Args:
        data: A data set directory, in any supported label format.
        model: A bundled fruit, a model directory, `hf://OWNER/NAME` or a detector; or a list of those; or a dict of
            them by name.
        output_directory: Where to write `evaluation.json`, the plots and the error galleries.
        predictions: A file of COCO results, or a directory of YOLO or VOC files; or a list or a dict of those.
        class_mapping: The data set's class name, or "ignore", for category IDs or names in `predictions`.
        confidence: The threshold of the counts, precision and recall, instead of each model's own.
        attention: Also compute heat maps for each model that has CBAM blocks.
        split: By default "val" if the data set has it, else "test", else "all".
        tags: A file or a DataFrame with a `photo` column. The metrics are broken down by each other column.
        ensemble: Merge the models' predictions, instead of comparing the models.
        unlabelled_is_empty: Treat images without labels as negative images, instead of skipping them.
        columns: The headers of label tables by column name, such as `{"x1": "Left edge"}`.
        callbacks: Receives progress and warnings.
        load_options: Keywords for `drupe.load`, such as `accurate` or `threads`.

    Raises:
        UsageError: If an option is invalid, or the split has no images.
        DrupeError: If the data, the tags, a model or the predictions cannot be read, or the predictions are
            ambiguous or do not match the data.
    """
    callbacks = callbacks or JobCallbacks()
    if confidence is not None and not AP_MIN_CONFIDENCE <= confidence <= 1:
        raise UsageError(f"confidence must be from {AP_MIN_CONFIDENCE} to 1, got {confidence}")
    named_models = _assign_model_names(model)
    predictions_by_name = {name: read_predictions(Path(path)) for name, path in _assign_model_names(predictions)}
    if not named_models and not predictions_by_name:
        raise UsageError("model or predictions must name at least one model")
    if class_mapping and not predictions_by_name:
        raise UsageError("a class mapping applies only to predictions")
    detector_by_name = _load_detectors(named_models, ensemble, load_options)
    sampler_by_name = _load_attention_samplers(named_models, ensemble) if attention else {}
    dataset = read_dataset(Path(data), unlabelled_is_empty=unlabelled_is_empty, columns=columns)
    for prediction_set in predictions_by_name.values():
        _validate_location(prediction_set, dataset.root)
    callbacks.on_dataset(dataset)
    image_tags = None if tags is None else read_tags(tags, dataset.root)
    options: dict[str, Any] = {"split": split, "tags": image_tags, "confidence": confidence}

    # Predictions come first, so that a refusal does not wait for the models to run.
    prediction_evaluations = []
    for name, prediction_set in predictions_by_name.items():
        if not prediction_set.has_scores:
            callbacks.on_warning(f"{name} has no scores, so it has no AP; Ultralytics writes them with save_conf=True")
        prediction_evaluations.append(
            evaluate_predictions(
                name, prediction_set, dataset, class_mapping=class_mapping, on_warning=callbacks.on_warning, **options
            )
        )
    evaluations = []
    for name, detector in detector_by_name.items():
        with callbacks.track_progress(name) as on_progress:
            evaluation = evaluate_detector(name, detector, dataset, on_progress=on_progress, **options)
        if name in sampler_by_name:
            evaluation = replace(evaluation, attention_samples=sampler_by_name[name](evaluation.images))
        evaluations.append(evaluation)
    evaluations += prediction_evaluations
    for evaluation in evaluations:
        if unknown_classes := ", ".join(dataset.find_unknown_classes(evaluation.classes)):
            callbacks.on_warning(f"{evaluation.model_name} does not know {unknown_classes}; those labels are left out")
    if output_directory is None:
        return EvaluationResult(evaluations)
    directory = OutputDirectory(Path(output_directory))
    write_evaluation_files(directory, evaluations)
    return EvaluationResult(evaluations, directory)


def _assign_model_names(
    model: ModelSource | Iterable[ModelSource] | Mapping[str, ModelSource],
) -> list[tuple[str, Any]]:
    """A detector is named by its classes, and also by its position if there are several models."""
    if isinstance(model, Mapping):
        return list(model.items())
    if isinstance(model, Detector):
        return [(", ".join(model.classes), model)]
    sources = [model] if isinstance(model, str | os.PathLike) else model
    return [(_get_model_name(source, number), source) for number, source in enumerate(sources, 1)]


def _get_model_name(source: ModelSource, number: int) -> str:
    if isinstance(source, Detector):
        return f"{', '.join(source.classes)} ({number})"
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"expected a name, a path or a detector, got {type(source).__name__}")
    return get_hub_uri(source) or os.fspath(source)


def _validate_location(predictions: PredictionSet, root: Path) -> None:
    """Of the formats that have scores, only a list of results cannot be mistaken for ground truth."""
    is_result_list = predictions.path.suffix.lower() == ".json" and not predictions.lists_all_images
    if predictions.has_scores and not is_result_list and predictions.path.resolve().is_relative_to(root.resolve()):
        raise UsageError(f"{predictions.path}: would be read as labels of {root}; move it out of that folder")


def _load_detectors(
    named_sources: list[tuple[str, ModelSource]], ensemble: bool, load_options: Mapping[str, Any]
) -> dict[str, Detector]:
    if not named_sources:
        if ensemble or any(load_options.values()):
            raise UsageError("ensemble and the options of inference apply only to models, not to predictions")
        return {}
    paths = [source for _, source in named_sources if not isinstance(source, Detector)]
    if len(paths) < len(named_sources) and (ensemble or load_options):
        option = "ensemble" if ensemble else next(iter(load_options))
        raise UsageError(f"{option} cannot be applied to a loaded detector; pass the model's name or directory")
    if ensemble:
        return {" + ".join(name for name, _ in named_sources): load(*paths, **load_options)}
    return {
        name: source if isinstance(source, Detector) else load(source, **load_options) for name, source in named_sources
    }


def _load_attention_samplers(
    named_sources: list[tuple[str, ModelSource]], ensemble: bool
) -> dict[str, _AttentionSampler]:
    """Return a function for each model that has CBAM blocks."""
    if ensemble or not named_sources or any(isinstance(source, Detector) for _, source in named_sources):
        raise UsageError("attention heat maps need a model folder, not an ensemble, predictions or a loaded detector")
    from drupe.export.model_loading import load_network
    from drupe.networks.attention_maps import compute_attention_maps, find_spatial_gates

    samplers: dict[str, _AttentionSampler] = {}
    for name, source in named_sources:
        assert not isinstance(source, Detector)
        directory, card = resolve_model(source)
        if find_spatial_gates(network := load_network(directory)):
            samplers[name] = partial(sample_attention, card=card, compute_maps=partial(compute_attention_maps, network))
    if not samplers:
        names = ", ".join(name for name, _ in named_sources)
        raise UsageError(f"{names}: attention heat maps need a network with CBAM, such as yolov4-lightc-cbam")
    return samplers
