"""`drupe train`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from drupe.boxes.iou import IouLossType
from drupe.cli import options
from drupe.cli.console import print_json, print_message, print_table
from drupe.cli.job_callbacks import ConsoleCallbacks
from drupe.training.config import DEFAULT_MINUTES, PRESETS, MosaicImageCount, OptimizerName

if TYPE_CHECKING:
    from drupe.api.training import TrainingResult

_METHOD_PANEL = "Method"


def train(
    data: Annotated[list[Path], Argument(help="One or more folders of labelled photos.")],
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="The model folder to write, or the run to resume.")
    ],
    network: Annotated[
        str | None, Option(metavar="NAME", help="See `drupe networks`, or timm:NAME; by default drupe.")
    ] = None,
    initial_weights: Annotated[
        str | None,
        Option(
            "--from", metavar="FRUIT", help="A bundled model, a model folder, a safetensors file, imagenet or scratch."
        ),
    ] = None,
    minutes: Annotated[float | None, Option(help=f"The time to train for; by default {DEFAULT_MINUTES:g}.")] = None,
    epochs: Annotated[int | None, Option(help="Instead, this many crops for each photo.")] = None,
    one_class: Annotated[str | None, Option(metavar="NAME", help="Merge all classes into this one.")] = None,
    unlabelled_is_empty: options.UnlabeledIsEmpty = False,
    columns: options.Columns = None,
    seed: int | None = None,
    preset: Annotated[str | None, Option(help=" or ".join(PRESETS), rich_help_panel=_METHOD_PANEL)] = None,
    width_multiplier: Annotated[
        float | None, Option("--width", help="Multiplies a YOLO's channel counts.", rich_help_panel=_METHOD_PANEL)
    ] = None,
    crop_size: Annotated[
        int | None, Option("--crop", help="The size of training crops, in pixels.", rich_help_panel=_METHOD_PANEL)
    ] = None,
    batch_size: Annotated[int | None, Option("--batch", help="Crops per step.", rich_help_panel=_METHOD_PANEL)] = None,
    optimizer: Annotated[OptimizerName | None, Option("--optimiser", rich_help_panel=_METHOD_PANEL)] = None,
    learning_rate: Annotated[float | None, Option(rich_help_panel=_METHOD_PANEL)] = None,
    iou_loss_type: Annotated[
        IouLossType | None, Option("--overlap", help="The IoU loss for boxes.", rich_help_panel=_METHOD_PANEL)
    ] = None,
    mosaic_image_count: Annotated[
        MosaicImageCount | None, Option("--mosaic", help="Images in a mosaic.", rich_help_panel=_METHOD_PANEL)
    ] = None,
    merge: options.MergeOption = None,
    teacher: Annotated[
        str | None, Option(metavar="DIR", help="A drupe-large model to distil.", rich_help_panel=_METHOD_PANEL)
    ] = None,
    fp32: Annotated[bool, Option("--fp32", help="Skip int8 quantization.", rich_help_panel=_METHOD_PANEL)] = False,
    as_json: options.Json = False,
) -> None:
    """Train a model on labelled photos. Repeat the command to resume an interrupted run."""
    from drupe.api.training import train_model

    callbacks = ConsoleCallbacks()
    result = train_model(
        data,
        output_directory,
        network=network,
        initial_weights=initial_weights,
        minutes=minutes,
        epochs=epochs,
        preset=preset,
        one_class=one_class,
        unlabelled_is_empty=unlabelled_is_empty,
        columns=options.parse_column_mapping(columns),
        callbacks=callbacks,
        seed=seed,
        width_multiplier=width_multiplier,
        crop_size=crop_size,
        batch_size=batch_size,
        optimizer=optimizer,
        learning_rate=learning_rate,
        iou_loss_type=iou_loss_type,
        mosaic_image_count=mosaic_image_count,
        merge_method=merge,
        teacher=teacher,
        quantize_int8=not fp32,
    )
    if result is None:
        return
    if as_json:
        print_json(result.to_dict())
    else:
        _print_summary(result)
    if callbacks.has_skipped_inputs:
        raise Exit(1)


def _print_summary(result: "TrainingResult") -> None:
    header, *rows = result.build_summary_cells()
    print_table(header, rows)
    threshold = result.card.threshold
    print_message(f"\nThe threshold, {threshold:.2f}, was chosen on these photos; counts on others will be less exact.")
    if result.initial_metrics and result.initial_metrics.ap50 > result.metrics.ap50:
        print_message(
            f"{result.config.initial_weights} scores higher than the new model: train for longer, or label more photos."
        )
    print_message(f"Count with it: drupe count PHOTOS --model {result.directory}")
