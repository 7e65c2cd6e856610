"""Ablation studies from Python, as `drupe ablate` runs them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from drupe.ablation.paper_tables import DEFAULT_SEED_COUNT, PAPER_TABLES, AblationTable
from drupe.ablation.results import RunScores, TableResult
from drupe.ablation.user_rows import RowSource, append_user_rows, read_user_rows, validate_initial_weights
from drupe.api.callbacks import JobCallbacks
from drupe.datasets.reader import read_dataset
from drupe.errors import UsageError
from drupe.io.html_table import render_html_table
from drupe.io.output_directory import OutputDirectory
from drupe.io.table_reader import ColumnMapping
from drupe.report.ablation_results import build_run_records, build_summary_cells, format_markdown, write_ablation_table
from drupe.training.config import apply_overrides
from drupe.training.data import build_training_data

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

    from drupe.ablation.study import Study

_USER_TABLE_NAME = "custom"


@dataclass(frozen=True)
class AblationResult:
    """The results of an ablation study.

    Attributes:
        tables: One item for each table, in the order requested.
        output_directory: Where the models and the tables were written.
    """

    tables: list[TableResult]
    output_directory: OutputDirectory = field(repr=False)

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a row for each variant and seed, with the column `table` and the columns of the CSV files."""
        import pandas

        return pandas.DataFrame(
            {"table": table.name, **record} for table in self.tables for record in build_run_records(table)
        )

    def plot(self) -> "Figure":
        """Plot the AP50 of each variant and seed, with the seed noise."""
        from drupe.visualization.result_plots.ablation import plot_ablation_scores

        return plot_ablation_scores(self.tables)

    def _repr_html_(self) -> str:
        html_tables = []
        for result in self.tables:
            header, *rows = build_summary_cells(result)
            records = (dict(zip(header, row, strict=True)) for row in rows)
            html_tables.append(render_html_table(f"{result.table.title}. {result.description}", records))
        return "".join(html_tables)


def run_ablation(
    data: str | os.PathLike[str],
    tables: str | Iterable[str],
    output_directory: str | os.PathLike[str],
    *,
    rows: RowSource | None = None,
    seeds: int = DEFAULT_SEED_COUNT,
    epochs: int | None = None,
    width_multiplier: float | None = None,
    crop_size: int | None = None,
    batch_size: int | None = None,
    initial_weights: str | os.PathLike[str] | None = None,
    as_published: bool = False,
    jobs: int = 1,
    export: bool = True,
    unlabelled_is_empty: bool = False,
    columns: ColumnMapping | None = None,
    callbacks: JobCallbacks | None = None,
) -> AblationResult:
    """Train and evaluate the rows of ablation tables. Repeat the call to resume. Requires the `train` extra.

    Args:
        data: A data set directory, in any supported label format.
        tables: Any of "litchi-2", "litchi-3", and "mango-1" to "mango-5". If empty, `rows` form the table "custom".
        output_directory: Where to write the models, and each table as Markdown, CSV and curves.
        rows: More rows for each table: dictionaries, or a TOML file of `[[row]]` tables. Each has a `name` and the
            fields of `TrainingConfig` in which it differs from the table's first row.
        seeds: The number of runs for each row.
        epochs: By default 10, or the paper's with `as_published`.
        width_multiplier: Multiplies the channel counts of each YOLO network.
        crop_size: The width and height of training crops, in pixels.
        batch_size: Crops per step.
        initial_weights: "imagenet", or a safetensors file of backbone weights. The default is "scratch".
        as_published: Use the paper's recipe instead of Drupe's.
        jobs: The number of processes that train at once. Above 1, a script needs `if __name__ == "__main__"`.
        export: If false, models are scored in PyTorch and get no ONNX graph, so they cannot be loaded for counting.
        unlabelled_is_empty: Treat images without labels as negative images, instead of skipping them.
        columns: The headers of label tables by column name, such as `{"x1": "Left edge"}`.
        callbacks: Receives progress, warnings and each finished table.

    Raises:
        UsageError: If an option is invalid, or `output_directory` holds a different study.
        DrupeError: If the data or the initial weights are unusable.
    """
    table_by_name = _select_tables(tables, rows)
    if as_published and _USER_TABLE_NAME in table_by_name:
        raise UsageError("as_published needs one of the papers' tables")
    if initial_weights:
        validate_initial_weights(os.fspath(initial_weights))
    for name, count in ("seeds", seeds), ("jobs", jobs):
        if count < 1:
            raise UsageError(f"{name} must be at least 1, got {count}")
    configs = [
        apply_overrides(
            table.create_base_config(as_published=as_published),
            epochs=epochs,
            width_multiplier=width_multiplier,
            crop_size=crop_size,
            batch_size=batch_size,
            initial_weights=os.fspath(initial_weights) if initial_weights else None,
        )
        for table in table_by_name.values()
    ]
    from drupe.ablation.study import Study

    callbacks = callbacks or JobCallbacks()
    dataset = read_dataset(Path(data), unlabelled_is_empty=unlabelled_is_empty, columns=columns)
    callbacks.on_dataset(dataset)
    studies = []
    for (name, table), config in zip(table_by_name.items(), configs, strict=True):
        study = Study(
            build_training_data([dataset], config), config, Path(output_directory, table.preset or name), export
        )
        study.validate_rows(table.rows)
        studies.append(study)
    directory = OutputDirectory(Path(output_directory))
    results = []
    for (name, table), study in zip(table_by_name.items(), studies, strict=True):
        study.write_identity()
        results.append(result := _run_table(study, name, table, seeds, jobs, callbacks))
        write_ablation_table(directory, result)
        callbacks.on_report(format_markdown(result))
    return AblationResult(results, directory)


def _select_tables(tables: str | Iterable[str], rows: RowSource | None) -> dict[str, AblationTable]:
    names = [tables] if isinstance(tables, str) else list(tables)
    if not names and rows is None:
        raise UsageError(f"tables must name at least one of {', '.join(PAPER_TABLES)}, unless rows are given")
    if unknown_names := [name for name in names if name not in PAPER_TABLES]:
        raise UsageError(f"no table is named {unknown_names[0]!r}; choose from {', '.join(PAPER_TABLES)}")
    user_rows = [] if rows is None else read_user_rows(rows)
    if not names:
        return {_USER_TABLE_NAME: append_user_rows(AblationTable("Custom table", None, (), ()), user_rows)}
    return {name: append_user_rows(PAPER_TABLES[name], user_rows) for name in names}


def _run_table(
    study: "Study", name: str, table: AblationTable, seed_count: int, process_count: int, callbacks: JobCallbacks
) -> TableResult:
    if process_count > 1:
        with callbacks.track_progress(name) as on_progress:
            study.run_in_parallel(table.rows, seed_count, process_count, on_progress)
    runs_by_row: dict[str, list[RunScores]] = {row.name: [] for row in table.rows}
    for seed in range(seed_count):
        for row in table.rows:
            with callbacks.track_progress(label := f"{row.name}, seed {seed}") as on_progress:
                runs_by_row[row.name].append(scores := study.run_row(row, seed, on_progress))
            callbacks.on_status(f"{label}: AP50 {scores.ap50:.3f}")

    config = study.config
    split = "test" if study.data.test_images else "val, which also chose the weights and thresholds"
    description = (
        f"Means of {seed_count} seeds, each {config.epochs} epochs of {study.data.training_image_count} images of "
        f"{config.crop_size} px, at width {config.width_multiplier:g}; scored on {split}."
    )
    if config.initial_weights != "scratch":
        description += f" The initial weights are {Path(config.initial_weights).name}."
    for row in table.rows:
        if not row.published_values and row.config_overrides:
            description += f" {row.name}: {_format_settings(row.config_overrides)}."
    if process_count > 1:
        description += f" Times were taken with {process_count} models running at once."
    return TableResult(name, table, runs_by_row, description)


def _format_settings(overrides: Mapping[str, object]) -> str:
    """Tables are shared, so a path keeps only its name."""
    return ", ".join(f"{key} {Path(str(value)).name}" for key, value in overrides.items())
