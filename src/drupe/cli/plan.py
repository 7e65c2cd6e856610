"""`drupe plan`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from drupe.api.survey import plan_survey
from drupe.cli import options
from drupe.cli.console import print_json, print_message, print_table
from drupe.survey.sampling_plan import PlanAssumptions


def plan(
    trees: options.Trees = None,
    blocks: options.Blocks = None,
    columns: options.Columns = None,
    precision: Annotated[
        float, Option(metavar="PERCENT", help="The target half-width of the 95 % interval.")
    ] = PlanAssumptions.precision,
    tree_variation: Annotated[
        float, Option(metavar="PERCENT", help="How much trees' crops differ (CV).")
    ] = PlanAssumptions.tree_variation,
    factor_variation: Annotated[
        float, Option(metavar="PERCENT", help="How much their hidden shares differ.")
    ] = PlanAssumptions.factor_variation,
    effort: Annotated[
        float, Option(help="Trees photographed in the time that one is hand-counted.")
    ] = PlanAssumptions.effort,
    trees_per_row: Annotated[int | None, Option(min=1, help="Name trees by row and position.")] = None,
    views: Annotated[int, Option(help="Views of each tree.")] = 2,
    seed: Annotated[int | None, Option(min=0, help="By default, a new random selection.")] = None,
    sheet_path: Annotated[Path | None, Option("--out", metavar="CSV", help="Write the field sheet here.")] = None,
    as_json: options.Json = False,
) -> None:
    """Say how many trees to photograph and to hand-count, and write a field sheet."""
    survey_plan = plan_survey(
        trees,
        blocks=blocks,
        columns=options.parse_column_mapping(columns),
        precision=precision,
        tree_variation=tree_variation,
        factor_variation=factor_variation,
        effort=effort,
        trees_per_row=trees_per_row,
        views=views,
        seed=seed,
        out=sheet_path,
    )
    if as_json:
        print_json(survey_plan.to_dict())
        return
    print_table(
        ["Block", "Trees", "Photograph", "Of those, hand-count", "Expected range", "Hand counts needed with no camera"],
        [
            [
                block_plan.block.name,
                block_plan.block.tree_count,
                block_plan.photographed_count,
                block_plan.measured_count,
                f"±{block_plan.precision:.1f} %",
                block_plan.manual_only_count,
            ]
            for block_plan in survey_plan.blocks
        ],
    )
    print_message(f"\nAssumed: trees' crops differ by {tree_variation:g} %, hidden shares by {factor_variation:g} %.")
    if sheet_path:
        print_message(f"Fill in {sheet_path}, then run: drupe estimate {sheet_path} ...")
    else:
        print_message("Add --out sheet.csv for a field sheet.")
