"""`drupe estimate`"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from drupe.cli import options
from drupe.cli.console import (
    print_json,
    print_message,
    print_table,
    print_warning,
    report_preserved_files,
    show_progress,
)
from drupe.cli.ripeness_options import RipenessLimits
from drupe.detection.loading import load

if TYPE_CHECKING:
    from drupe.survey.estimation import Survey

_HARVEST_PANEL = "Sizes and harvest"
_REPORT_PANEL = "Report"


def estimate(
    table: Annotated[Path, Argument(help="A survey table (CSV or xlsx), or a folder laid out by block and tree.")],
    trees: options.Trees = None,
    blocks: options.Blocks = None,
    columns: options.Columns = None,
    fruit: options.Fruit = None,
    model: options.Model = None,
    fruit_grams: Annotated[
        list[float] | None, Option(metavar="G", help="A fruit's weight; repeat for a sample.")
    ] = None,
    area_ha: Annotated[float | None, Option("--area", metavar="HA", help="Hectares in each block.")] = None,
    hand_counts: Annotated[Path | None, Option(metavar="TABLE", help="Hand counts for a folder's trees.")] = None,
    counts: Annotated[Path | None, Option(metavar="DIR", help="Reuse the counts of `drupe count --out DIR`.")] = None,
    views: Annotated[int | None, Option(min=1, help="Views of each tree; by default the block's usual number.")] = None,
    borrow_factor: Annotated[
        bool, Option("--borrow-factor", help="Let a block or date with no hand counts use another's.")
    ] = False,
    drop_percent: Annotated[
        float, Option("--drop", metavar="PERCENT", help="Fruit expected to fall before harvest.")
    ] = 0,
    growth_percent: Annotated[
        float, Option("--growth", metavar="PERCENT", help="Weight expected to be gained before harvest.")
    ] = 0,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, Option(help="How to read dates such as 01/02/2024.")
    ] = None,
    sizes: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            help="A table of fruit sizes, saved targets, or RGB-D frames.",
            rich_help_panel=_HARVEST_PANEL,
        ),
    ] = None,
    intrinsics: Annotated[
        Path | None, Option(metavar="FILE", help="The camera of those frames.", rich_help_panel=_HARVEST_PANEL)
    ] = None,
    grades: Annotated[
        list[str] | None,
        Option(
            "--grade",
            metavar="NAME=MIN",
            help="Such as Large=75mm or A=180g; may repeat.",
            rich_help_panel=_HARVEST_PANEL,
        ),
    ] = None,
    carton_kg: Annotated[
        float | None, Option(metavar="KG", help="A carton's net weight.", rich_help_panel=_HARVEST_PANEL)
    ] = None,
    tagged: Annotated[
        Path | None,
        Option(metavar="TABLE", help="Tagged fruit's diameters on several dates.", rich_help_panel=_HARVEST_PANEL),
    ] = None,
    harvest_date: Annotated[
        str | None, Option(metavar="DATE", help="Project their growth to this date.", rich_help_panel=_HARVEST_PANEL)
    ] = None,
    actual_kg: Annotated[
        float | None, Option(metavar="KG", help="The packhouse's total, to compare.", rich_help_panel=_HARVEST_PANEL)
    ] = None,
    farm_name: Annotated[
        str, Option("--farm", metavar="NAME", help="The farm's name.", rich_help_panel=_REPORT_PANEL)
    ] = "",
    crop: Annotated[
        str | None, Option(metavar="NAME", help="The crop's name; by default --fruit.", rich_help_panel=_REPORT_PANEL)
    ] = None,
    language: Annotated[
        Literal["en", "zh-Hans", "zh"],
        Option(case_sensitive=False, help="The report's language.", rich_help_panel=_REPORT_PANEL),
    ] = "en",
    ripeness_limits: RipenessLimits = None,
    region: options.Region = None,
    accurate: options.Accurate = False,
    output_directory: Annotated[
        Path | None, Option("--out", metavar="DIR", help="Write the report, tables and map here.")
    ] = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Estimate each block's fruit and tonnes, with 95 % intervals, from sampled trees."""
    from drupe.api.survey import write_survey_report
    from drupe.report.survey_results import serialize_survey
    from drupe.survey import estimation

    load_model = partial(load, threads=threads, region=region, accurate=accurate, ripeness_limits=ripeness_limits)
    detector = load_model(options.select_model(fruit, model)) if fruit or model else None
    with show_progress("Counting") as update_progress:
        survey = estimation.estimate(
            table,
            trees,
            detector=detector,
            counts=counts,
            blocks=blocks,
            hand_counts=hand_counts,
            columns=options.parse_column_mapping(columns),
            fruit_grams=fruit_grams or (),
            area_ha=area_ha,
            views=views,
            borrow_factor=borrow_factor,
            drop_percent=drop_percent,
            growth_percent=growth_percent,
            crop=crop or fruit,
            date_order=date_order,
            sizes=sizes,
            intrinsics=intrinsics,
            grades=grades or (),
            carton_kg=carton_kg,
            tagged=tagged,
            harvest_date=harvest_date,
            actual_kg=actual_kg,
            load_model=load_model,
            on_progress=update_progress,
        )
    for message in survey.left_out:
        print_warning(f"left out: {message}")
    if output_directory:
        report_preserved_files(
            write_survey_report(
                survey, output_directory, title=farm_name, language="en" if language == "en" else "zh-Hans"
            )
        )
    if as_json:
        print_json(serialize_survey(survey))
    else:
        print_survey(survey)
        if output_directory:
            print_message(f"\nThe report is {output_directory / 'report.html'}")
    if survey.left_out:
        raise Exit(1)


def print_survey(survey: "Survey") -> None:
    """Print each block's headline, the tables, the advice and the notes."""
    from drupe.report import survey_text
    from drupe.report.survey_tables import create_tables
    from drupe.survey.records import DEFAULT_BLOCK, format_block_label

    for result in survey.displayed_results:
        name = "Farm" if result is survey.farm or result.name == DEFAULT_BLOCK else format_block_label(result.name)
        headline = survey_text.format_headline(result)
        print_message(f"{name} ({result.tree_count:,} bearing trees; {result.method}): {headline}")
    print_message(" ".join(survey_text.list_assumptions(survey)))
    for table in create_tables(survey):
        print_message(f"\n{table.title}")
        rows = [[f"{value} ({interval})" if interval else value for value, interval in row] for row in table.rows]
        print_table(table.headers, rows)
    print_message(f"\n{survey_text.format_advice(survey.farm)}")
    for note in (*survey_text.explain_missing_figures(survey), *survey_text.list_block_notes(survey), *survey.notes):
        print_message(note)
