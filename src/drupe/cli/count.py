"""`drupe count`"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from drupe.api.counting import open_count_results
from drupe.cli import options
from drupe.cli.console import print_message, print_table, print_warning, report_preserved_files, show_progress
from drupe.cli.ripeness_options import RipenessLimits
from drupe.counting.inputs import InputFile
from drupe.counting.results import CountResults
from drupe.datasets.writer import LabelFormat
from drupe.detection.loading import load
from drupe.detection.model_card import get_hub_uri
from drupe.errors import UsageError
from drupe.report.count_results import encode_counts_json


def count(
    paths: Annotated[list[Path], Argument(help="Photos, videos, or folders of them.")],
    fruit: options.Fruits = None,
    model: options.Models = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write results here, or resume the count here.")] = None,
    summary_only: Annotated[bool, Option("--summary-only", help="Write no boxes and overlays.")] = False,
    confidence: Annotated[float | None, Option(help="A cut-off in place of the model's unbiased one.")] = None,
    labels: Annotated[
        LabelFormat | None, Option(help="Also write the boxes as labels, to correct and train on.")
    ] = None,
    region: options.Region = None,
    ripeness_limits: RipenessLimits = None,
    accurate: options.Accurate = False,
    merge: options.MergeOption = None,
    flip: options.Flip = False,
    zoom: options.Zooms = None,
    threads: options.Threads = None,
    runtime: options.Runtime = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Count on this Ray cluster, and write Parquet.")] = None,
    as_json: options.Json = False,
) -> None:
    """Count the fruit in photos, and in videos of a row."""
    if (labels or ray) and not out:
        raise UsageError(f"--{'labels' if labels else 'ray'} needs --out")
    models = [get_hub_uri(source) or source for source in options.select_models(fruit, model)]
    model_name = " + ".join(map(str, models))
    if ray:  # its workers have another working directory
        models = [source.resolve() if isinstance(source, Path) else source for source in models]
    load_detector = partial(
        load,
        *models,
        runtime=runtime,
        accurate=accurate,
        merge=merge,
        flip=flip,
        zooms=zoom or (),
        region=region,
        ripeness_limits=ripeness_limits,
    )
    with ExitStack() as stack:
        with show_progress("Counting") as on_progress:
            results = stack.enter_context(
                open_count_results(
                    paths,
                    load_detector,
                    out,
                    confidence=confidence,
                    labels=labels,
                    summary_only=summary_only,
                    threads=threads,
                    ray_address=ray,
                    model_name=model_name,
                    on_progress=on_progress,
                    on_resume=_print_resume_notice,
                )
            )
        errors = [f"not counted: {failure.message}" for failure in results.failures]
        for file_count in results:
            _print_related_files(file_count.input_file)
            if file_count.damage_warning:
                errors.append(file_count.damage_warning)
        for error in errors:
            print_warning(error)
        report_preserved_files(results.output_directory)
        if as_json:
            sys.stdout.writelines(chunk.decode() for chunk in encode_counts_json(results))
        elif any(results):
            _print_results(results, out)
    if errors:
        raise Exit(1)


def _print_resume_notice(cached_count: int, input_count: int) -> None:
    print_warning(f"{cached_count:,} of {input_count:,} files are unchanged since they were counted into this folder.")


def _print_related_files(input_file: InputFile) -> None:
    if names := [path.name for path in (*input_file.continuation_paths, *input_file.duplicate_paths)]:
        print_warning(f"{input_file.path}: counted once, together with {', '.join(names)}")


def _print_results(results: CountResults, output_directory: Path | None) -> None:
    flagged_count = sum(bool(file_count.warnings) for file_count in results)
    stage_headers = map(str.capitalize, _select_stage_columns(results))
    header = ["File", "Fruit", *results.class_columns, *stage_headers, *(["Warnings"] if flagged_count else [])]
    print_table(header, (row[: len(header)] for row in _iter_table_rows(results)))
    if flagged_count:
        print_message(f"\nCounts with a warning ({flagged_count}) are less reliable: check their overlays.")
    print_message(f"\nCounted with {results.model.name} ({results.model.precision}) on {results.model.runtime}.")
    if far_row_count := sum(file_count.video.far_row_count for file_count in results if file_count.video):
        print_message(f"{far_row_count} more fruit hang in the row behind, and were left out.")
    if output_directory:
        print_message(f"The results are in {output_directory}")


def _select_stage_columns(results: CountResults) -> Sequence[str]:
    """Stages that are a model's classes already have their columns."""
    return () if {name.lower() for name in results.classes} <= set(results.stage_columns) else results.stage_columns


def _iter_table_rows(results: CountResults) -> Iterator[list[object]]:
    classes, stages = results.class_columns, _select_stage_columns(results)

    def get_cells(counts_by_class: dict[str, int], ripeness: dict[str, int] | None) -> list[object]:
        return [*map(counts_by_class.get, classes), *map((ripeness or {}).get, stages)]

    for file_count in results:
        causes = ", ".join(warning.partition(":")[0] for warning in file_count.warnings)
        yield [file_count.path, file_count.count, *get_cells(file_count.counts_by_class, file_count.ripeness), causes]
    yield ["Total", results.total, *get_cells(results.totals_by_class, results.ripeness), ""]
