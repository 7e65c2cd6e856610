"""Planning of a survey, and the writing of its results."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np

from drupe.errors import UsageError
from drupe.i18n import Language
from drupe.io.atomic import write_atomically
from drupe.io.csv_writer import encode_csv
from drupe.io.output_directory import OutputDirectory
from drupe.io.table_reader import ColumnMapping, TableSource
from drupe.survey.blocks import Block, read_blocks
from drupe.survey.columns import validate_column_mapping
from drupe.survey.records import DEFAULT_BLOCK
from drupe.survey.sampling_plan import MAX_VIEWS, PlanAssumptions, SheetRow, SurveyPlan, generate_sheet_rows, plan_block

if TYPE_CHECKING:
    from drupe.detection.detector import Detector
    from drupe.survey.estimation import Survey


def plan_survey(
    trees: int | None = None,
    *,
    blocks: TableSource | None = None,
    columns: ColumnMapping | None = None,
    precision: float = PlanAssumptions.precision,
    tree_variation: float = PlanAssumptions.tree_variation,
    factor_variation: float = PlanAssumptions.factor_variation,
    effort: float = PlanAssumptions.effort,
    trees_per_row: int | None = None,
    views: int = 2,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
) -> SurveyPlan:
    """Choose how many trees to photograph and to count manually, and select them at random.

    Args:
        trees: The number of bearing trees in the block, or in each block that `blocks` gives none for.
        blocks: A table (CSV, xlsx or DataFrame) with the columns `block` and `trees`.
        columns: That table's own headers, by column name.
        precision: The target half-width of the 95 % confidence interval, in percent.
        tree_variation: The assumed coefficient of variation of the trees' crops, in percent.
        factor_variation: The same for their hidden-fruit factors.
        effort: The trees that can be photographed in the time of one manual count.
        trees_per_row: If set, trees are named by row and position.
        views: The number of views of each tree.
        seed: Makes the selection reproducible.
        out: A new CSV file for the field sheet.
    """
    if trees is None and blocks is None:
        raise UsageError("give --trees, the number of bearing trees in the block, or a table of --blocks")
    if not 1 <= views <= MAX_VIEWS:
        raise UsageError(f"views must be from 1 to {MAX_VIEWS}, got {views}")
    if trees_per_row is not None and trees_per_row < 1:
        raise UsageError(f"trees_per_row must be at least 1, got {trees_per_row}")
    sheet_path = Path(out) if out else None
    if sheet_path and (sheet_path.exists() or sheet_path.suffix.lower() != ".csv"):
        raise UsageError(f"{out}: the field sheet needs a new name that ends in .csv; a sheet is never overwritten")
    validate_column_mapping(columns or {})
    assumptions = PlanAssumptions(precision, tree_variation, factor_variation, effort)
    if blocks is None:
        block_list = [Block(DEFAULT_BLOCK, trees or 0)]
    else:
        block_list = list(read_blocks(blocks, trees, column_mapping=columns).values())
    plans, rng = [plan_block(block, assumptions) for block in block_list], np.random.default_rng(seed)
    sheet = [row for plan in plans for row in generate_sheet_rows(plan, trees_per_row, views, rng)]
    if sheet_path:
        write_atomically(sheet_path, encode_csv([SheetRow._fields, *sheet]))
    return SurveyPlan(assumptions, plans, sheet)


def write_survey_report(
    survey: "Survey",
    out: str | os.PathLike[str],
    *,
    title: str = "",
    detector: "Detector | None" = None,
    language: Language = "en",
) -> OutputDirectory:
    """Write the files of `drupe estimate --out`: `report.html`, the tables, the map and `estimate.json`.

    The files are replaced together, or not at all.

    Args:
        survey: The result of `estimate`.
        out: The output directory. A file there that Drupe did not write is preserved.
        title: The farm's name.
        detector: Draws the report's sample of images, for views that `estimate` did not count itself.
        language: "en" or "zh-Hans".
    """
    from drupe.report.survey_html import render_survey_report
    from drupe.report.survey_results import encode_survey_files

    if language not in get_args(Language):
        raise UsageError(f"language must be one of {', '.join(get_args(Language))}, got {language!r}")
    files = encode_survey_files(survey) | {"report.html": render_survey_report(survey, detector, title, language)}
    output_directory = OutputDirectory(Path(out))
    output_directory.write_all(files)
    return output_directory
