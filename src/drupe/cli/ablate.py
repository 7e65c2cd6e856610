"""`drupe ablate`"""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from drupe.ablation.paper_tables import DEFAULT_EPOCHS, DEFAULT_SEED_COUNT, PAPER_TABLES
from drupe.cli import options
from drupe.cli.console import report_preserved_files
from drupe.cli.job_callbacks import ConsoleCallbacks


def ablate(
    data: options.Data,
    output_directory: Annotated[Path, Option("--out", metavar="DIR", help="Where to write, or the study to resume.")],
    tables: Annotated[
        list[str] | None, Option("--table", metavar="NAME", help=f"{', '.join(PAPER_TABLES)}; may repeat.")
    ] = None,
    rows: Annotated[
        Path | None,
        Option(metavar="FILE", help="Your own rows, as TOML: added to each table, or a table by themselves."),
    ] = None,
    seeds: Annotated[int, Option(min=1, help="Runs for each row.")] = DEFAULT_SEED_COUNT,
    epochs: Annotated[int | None, Option(help=f"By default {DEFAULT_EPOCHS}, or the paper's.")] = None,
    width_multiplier: Annotated[float | None, Option("--width", help="Multiplies each YOLO's channel counts.")] = None,
    crop_size: Annotated[int | None, Option("--crop", help="The size of training crops, in pixels.")] = None,
    batch_size: Annotated[int | None, Option("--batch", help="Crops per step.")] = None,
    initial_weights: Annotated[
        Path | None, Option("--from", metavar="FILE", help="imagenet, or backbone weights as safetensors.")
    ] = None,
    as_published: Annotated[bool, Option("--as-published", help="Train by the paper's recipe.")] = False,
    jobs: Annotated[int, Option(min=1, help="Models to train at once, to fill a GPU.")] = 1,
    export: Annotated[bool, Option(help="Export each model, so that it can count. Scores do not need it.")] = True,
    unlabelled_is_empty: options.UnlabeledIsEmpty = False,
    columns: options.Columns = None,
) -> None:
    """Run the papers' comparison tables, or your own, on your data. Repeat the command to resume."""
    from drupe.api.ablation import run_ablation

    callbacks = ConsoleCallbacks()
    result = run_ablation(
        data,
        tables or [],
        output_directory,
        rows=rows,
        seeds=seeds,
        epochs=epochs,
        width_multiplier=width_multiplier,
        crop_size=crop_size,
        batch_size=batch_size,
        initial_weights=initial_weights,
        as_published=as_published,
        jobs=jobs,
        export=export,
        unlabelled_is_empty=unlabelled_is_empty,
        columns=options.parse_column_mapping(columns),
        callbacks=callbacks,
    )
    report_preserved_files(result.output_directory)
    if callbacks.has_skipped_inputs:
        raise Exit(1)
