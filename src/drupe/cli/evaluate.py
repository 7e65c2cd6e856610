"""`drupe evaluate`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from drupe.cli import options
from drupe.cli.console import print_json, print_message, print_table, report_preserved_files
from drupe.cli.job_callbacks import ConsoleCallbacks
from drupe.errors import UsageError


def evaluate(
    data: options.Data,
    fruit: options.Fruits = None,
    model: options.Models = None,
    predictions: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Any model's COCO results, or folder of YOLO or VOC files; may repeat."),
    ] = None,
    class_assignments: Annotated[
        list[str] | None,
        Option("--class", metavar="ID=CLASS", help="Read a predicted category as CLASS, or as `ignore`; may repeat."),
    ] = None,
    confidence: Annotated[float | None, Option(help="Count from this confidence, instead of the model's own.")] = None,
    attention: Annotated[bool, Option("--attention", help="Also draw a CBAM network's heat maps.")] = False,
    split: Annotated[Literal["train", "val", "test", "all"] | None, Option(help="By default val, test or all.")] = None,
    tags: Annotated[Path | None, Option(metavar="CSV", help="Break scores down by this table's columns.")] = None,
    output_directory: Annotated[
        Path | None, Option("--out", metavar="DIR", help="Write scores, curves and mistakes here.")
    ] = None,
    ensemble: Annotated[bool, Option("--ensemble", help="Merge the models, instead of comparing them.")] = False,
    accurate: options.Accurate = False,
    merge: options.MergeOption = None,
    flip: options.Flip = False,
    zoom: options.Zooms = None,
    unlabelled_is_empty: options.UnlabeledIsEmpty = False,
    columns: options.Columns = None,
    threads: options.Threads = None,
    runtime: options.Runtime = None,
    as_json: options.Json = False,
) -> None:
    """Score models, or other tools' predictions, on labelled photos. Several are set side by side."""
    from drupe.api.evaluation import evaluate_model
    from drupe.report.evaluation_results import build_breakdown_tables, build_summary_cells

    if not (fruit or model or predictions):
        raise UsageError("give --fruit NAME, --model DIR or --predictions PATH")
    if attention and not output_directory:
        raise UsageError("--attention needs --out")
    callbacks = ConsoleCallbacks()
    result = evaluate_model(
        data,
        options.select_models(fruit, model) if fruit or model else (),
        output_directory,
        predictions=predictions or (),
        class_mapping=dict(map(_parse_class_assignment, class_assignments or ())),
        confidence=confidence,
        attention=attention,
        split=split,
        tags=tags,
        ensemble=ensemble,
        unlabelled_is_empty=unlabelled_is_empty,
        columns=options.parse_column_mapping(columns),
        callbacks=callbacks,
        threads=threads,
        runtime=runtime,
        accurate=accurate,
        merge=merge,
        flip=flip,
        zooms=zoom or (),
    )
    report_preserved_files(result.output_directory)
    if as_json:
        print_json(result.to_dict())
    else:
        header, *rows = build_summary_cells(result.evaluations)
        print_table(header, rows)
        for header, *rows in build_breakdown_tables(result.evaluations):
            print_message("")
            print_table(header, rows)
    if callbacks.has_skipped_inputs:
        raise Exit(1)


def _parse_class_assignment(assignment: str) -> tuple[str, str]:
    category, _, class_name = map(str.strip, assignment.partition("="))
    if not category or not class_name:
        raise UsageError(f"--class must look like 0=ripe, got {assignment!r}")
    return category, class_name
