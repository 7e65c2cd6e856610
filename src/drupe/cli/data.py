"""`drupe data check`, `split`, `convert` and `augment`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option, Typer

from drupe.api.datasets import (
    DEFAULT_LABEL_FORMAT,
    DEFAULT_RATIO,
    DEFAULT_TIMES,
    MAX_TIMES,
    MIN_TIMES,
    WrittenDataset,
    augment_dataset,
    check_dataset,
    convert_dataset,
    split_dataset,
)
from drupe.cli import options
from drupe.cli.console import (
    print_json,
    print_message,
    print_table,
    print_warning,
    report_dataset_issues,
    report_preserved_files,
    show_progress,
)
from drupe.datasets.audit import DatasetAudit
from drupe.datasets.dataset import NO_SPLIT
from drupe.datasets.writer import LabelFormat

app = Typer(no_args_is_help=True, help="Check, split, convert and augment labelled photos.")

NewDirectoryOption = Annotated[Path, Option("--out", metavar="DIR", help="A new folder for the result.")]
LabelFormatOption = Annotated[LabelFormat, Option("--to", help="The label format to write.")]
SeedOption = Annotated[int, Option("--seed", min=0, help="The same seed gives the same result.")]


@app.command("check")
def run_check(
    data: options.Data,
    output_directory: Annotated[
        Path | None, Option("--out", metavar="DIR", help="Write the findings and a contact sheet here.")
    ] = None,
    unlabelled_is_empty: options.UnlabeledIsEmpty = False,
    columns: options.Columns = None,
    as_json: options.Json = False,
) -> None:
    """Say what was read, mended and skipped, and find duplicates and leaks between splits."""
    with show_progress("Comparing photos") as on_progress:
        audit = check_dataset(
            data,
            output_directory,
            unlabelled_is_empty=unlabelled_is_empty,
            columns=options.parse_column_mapping(columns),
            on_progress=on_progress,
        )
    report_preserved_files(audit.output_directory)
    if as_json:
        print_json(audit.to_dict())
    else:
        _print_audit(audit)
    if not audit.passed:
        raise Exit(1)


@app.command("split")
def run_split(
    data: options.Data,
    output_directory: NewDirectoryOption,
    ratio: Annotated[str, Option("--ratio", metavar="TRAIN:VAL:TEST")] = DEFAULT_RATIO,
    group: Annotated[
        str | None,
        Option("--group", help="Keep together photos that share a folder, a date, or this column of --tags."),
    ] = None,
    tags: Annotated[Path | None, Option("--tags", metavar="CSV", help="A table with a photo column.")] = None,
    seed: SeedOption = 0,
    label_format: LabelFormatOption = DEFAULT_LABEL_FORMAT,
    unlabelled_is_empty: options.UnlabeledIsEmpty = False,
    columns: options.Columns = None,
) -> None:
    """Split afresh, keeping copies, mirror images and tiles of one photo together."""
    with show_progress("Splitting") as on_progress:
        result = split_dataset(
            data,
            output_directory,
            ratio=ratio,
            group=group,
            tags=tags,
            seed=seed,
            label_format=label_format,
            unlabelled_is_empty=unlabelled_is_empty,
            columns=options.parse_column_mapping(columns),
            on_progress=on_progress,
        )
    _report_written_dataset(result)


@app.command("convert")
def run_convert(
    data: options.Data,
    label_format: LabelFormatOption,
    output_directory: NewDirectoryOption,
    unlabelled_is_empty: options.UnlabeledIsEmpty = False,
    columns: options.Columns = None,
) -> None:
    """Write the same photos, boxes and splits in another label format."""
    with show_progress("Converting") as on_progress:
        result = convert_dataset(
            data,
            output_directory,
            label_format,
            unlabelled_is_empty=unlabelled_is_empty,
            columns=options.parse_column_mapping(columns),
            on_progress=on_progress,
        )
    _report_written_dataset(result)


@app.command("augment")
def run_augment(
    data: options.Data,
    output_directory: NewDirectoryOption,
    times: Annotated[
        int, Option("--times", min=MIN_TIMES, max=MAX_TIMES, help="How many photos each training photo becomes.")
    ] = DEFAULT_TIMES,
    seed: SeedOption = 0,
    label_format: LabelFormatOption = DEFAULT_LABEL_FORMAT,
    unlabelled_is_empty: options.UnlabeledIsEmpty = False,
    columns: options.Columns = None,
) -> None:
    """Multiply the training split by the litchi paper's eight methods. Other splits are copied."""
    with show_progress("Augmenting") as on_progress:
        result = augment_dataset(
            data,
            output_directory,
            times=times,
            seed=seed,
            label_format=label_format,
            unlabelled_is_empty=unlabelled_is_empty,
            columns=options.parse_column_mapping(columns),
            on_progress=on_progress,
        )
    _report_written_dataset(result)


def _report_written_dataset(result: WrittenDataset) -> None:
    """Print the source's issues and the image counts, and exit with status 1 if anything was skipped."""
    if result.created_validation_split:
        print_warning("There was no validation split, so one was set aside first.")
    has_skipped_files = report_dataset_issues(result.source)
    counts = ", ".join(f"{count} photos in {split}" for split, count in result.image_counts.items())
    print_message(f"Wrote {result.directory}: {counts}.")
    if has_skipped_files:
        raise Exit(1)


def _print_audit(audit: DatasetAudit) -> None:
    dataset = audit.dataset
    for issue in dataset.issues:
        print_message(f"{issue.kind}: {issue.message}")
    for kind, pairs in (("duplicate", audit.duplicates), ("leak", audit.leaks)):
        for pair in pairs:
            descriptions = (f"{image.file.path} ({image.split or NO_SPLIT})" for image in pair)
            print_message(f"{kind}: {' and '.join(descriptions)}")
    rows = [
        [
            split,
            statistics.image_count,
            statistics.negative_image_count,
            *statistics.box_count_by_class.values(),
            " / ".join(f"{size_px:.0f}" for size_px in statistics.box_size_percentiles_px.values()),
        ]
        for split, statistics in audit.splits.items()
    ]
    print_table([dataset.format_name, "Photos", "Fruitless", *dataset.classes, "Size in px: 5 % / median / 95 %"], rows)
    print_message(f"\n{audit.format_totals()}")
