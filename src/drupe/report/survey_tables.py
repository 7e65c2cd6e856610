"""The tables of a survey's results, with rounded and translatable cells, for the report and the terminal."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from drupe.detection.ripeness import RIPENESS_STAGES
from drupe.i18n import Message
from drupe.report.survey_text import (
    METHOD_LABELS,
    MISSING_VALUE,
    STAGE_LABELS,
    format_block_name,
    format_estimate_parts,
    format_percent_parts,
    format_size,
)
from drupe.survey.estimation import Survey
from drupe.survey.grades import Grade
from drupe.survey.uncertainty import Estimate
from drupe.survey.yield_estimates import YieldEstimate

Cell = tuple[str, str]  # a value, and its interval or the empty string


@dataclass(frozen=True)
class Table:
    """A titled table whose first column names each row."""

    title: str
    caption: str
    headers: list[str]
    rows: list[list[Cell]]


def create_tables(survey: Survey) -> list[Table]:
    """Return the tables that have rows, in the order of the report."""
    results = [(format_block_name(block), block) for block in survey.blocks]
    for total, blocks in zip(survey.crops, survey.blocks_by_crop.values(), strict=True):
        if len(blocks) > 1:
            results.append((Message("Total, {crop}", crop=total.crop) if total.crop else Message("Total"), total))
    blocks_by_name = results[: len(survey.blocks)]
    tables = [
        _create_yield_table(results),
        _create_basis_table(results),
        _create_actual_table(results),
        _create_dates_table(blocks_by_name),
        _create_change_table(results),
        _create_ripeness_table(blocks_by_name),
        _create_growth_table(blocks_by_name),
        *(_create_grade_table(name, block, len(survey.blocks) > 1) for name, block in blocks_by_name if block.sizes),
        _create_estimator_table(results),
    ]
    return [table for table in tables if table.rows]


type _NamedResults = Sequence[tuple[str, YieldEstimate]]


def _build_table[Item](
    title: str,
    caption: str,
    items: Iterable[tuple[str, Item]],
    columns: dict[str, Callable[[Item], Estimate | Cell | str | None]],
    name_header: str = "",
) -> Table:
    """A column that has no value in any row is omitted."""
    names, values = [], []
    for name, item in items:
        names.append(name)
        values.append([get_value(item) for get_value in columns.values()])
    kept_indices = [index for index in range(len(columns)) if any(row[index] for row in values)]

    def format_cell(value: Estimate | Cell | str | None) -> Cell:
        if isinstance(value, Estimate):
            return format_estimate_parts(value)
        return value if isinstance(value, tuple) else (value or MISSING_VALUE, "")

    rows = [
        [(name, ""), *(format_cell(row[index]) for index in kept_indices)]
        for name, row in zip(names, values, strict=True)
    ]
    headers = [name_header or Message("Block"), *(list(columns)[index] for index in kept_indices)]
    return Table(title, caption, headers, rows if kept_indices else [])


def _create_yield_table(results: _NamedResults) -> Table:
    return _build_table(
        Message("By block"),
        "",
        results,
        {
            Message("Crop"): lambda result: result.crop,
            Message("Fruit"): lambda result: result.fruit,
            Message("Tonnes"): lambda result: result.kilograms and result.kilograms * 1e-3,
            Message("Tonnes per hectare"): lambda result: result.tonnes_per_ha,
            Message("Cartons"): lambda result: result.cartons,
            Message("Method"): lambda result: METHOD_LABELS[result.method],
        },
    )


def _create_basis_table(results: _NamedResults) -> Table:
    caption = Message("Trees times fruit per tree is the fruit, and that times the mean fruit weight is the tonnes.")
    return _build_table(
        Message("The arithmetic"),
        caption,
        results,
        {
            Message("Surveyed"): lambda result: str(result.date or ""),
            Message("Hectares"): lambda result: f"{result.area_ha:,.6g}" if result.area_ha else None,
            Message("Trees"): lambda result: f"{result.tree_count:,}",
            Message("Fruit per tree"): lambda result: result.fruit and result.fruit * (1 / result.tree_count),
            Message("Mean fruit weight, g"): lambda result: result.fruit_grams,
            Message("Drop allowed for"): lambda result: f"{result.drop_percent:g}%" if result.drop_percent else None,
            Message("Growth allowed for"): _format_growth,
        },
    )


def _format_growth(result: YieldEstimate) -> str | None:
    if result.growth:
        return f"{result.growth.mass_ratio.value - 1:.0%}"
    return f"{result.growth_percent:g}%" if result.growth_percent else None


def _create_actual_table(results: _NamedResults) -> Table:
    def compare_with_range(result: YieldEstimate) -> str | None:
        if not result.kilograms or not result.actual_kg:
            return None
        low, high = result.kilograms.interval()
        return Message("yes") if low <= result.actual_kg <= high else Message("no")

    return _build_table(
        Message("Forecast and packhouse"),
        "",
        [item for item in results if item[1].actual_kg],
        {
            Message("Forecast, tonnes"): lambda result: result.kilograms and result.kilograms * 1e-3,
            Message("Packhouse, tonnes"): lambda result: Estimate((result.actual_kg or 0) * 1e-3),
            Message("Forecast error"): lambda result: (
                None if (error := result.forecast_error_percent) is None else f"{error:+.1f}%"
            ),
            Message("Within the range"): compare_with_range,
        },
    )


def _create_dates_table(blocks: _NamedResults) -> Table:
    items = [(name, result) for name, block in blocks if len(block.dates) > 1 for result in block.dates]
    return _build_table(
        Message("By date"),
        Message("As measured, without later drop or growth."),
        items,
        {
            Message("Surveyed"): lambda result: str(result.date),
            Message("Photographed"): lambda result: f"{result.photographed_count:,}",
            Message("By hand"): lambda result: f"{result.measured_count:,}",
            Message("Factor"): lambda result: result.factor,
            Message("Fruit"): lambda result: result.fruit,
            Message("Ripe"): lambda result: format_percent_parts(result.ripeness["ripe"]) if result.ripeness else None,
        },
    )


def _create_change_table(results: _NamedResults) -> Table:
    def format_relative_change(result: YieldEstimate) -> str | None:
        first = result.dates[0].fruit if result.dates else None
        return (
            f"{result.fruit_change.value / first.value:+.1%}" if result.fruit_change and first and first.value else None
        )

    caption = Message("The latest date less the first, paired by tree. A negative figure is fruit drop.")
    items = [item for item in results if item[1].fruit_change or item[1].visible_fruit_change]
    return _build_table(
        Message("Change between dates"),
        caption,
        items,
        {
            Message("Fruit"): lambda result: result.fruit_change,
            Message("Percent"): format_relative_change,
            Message("Camera only: visible fruit"): lambda result: result.visible_fruit_change,
        },
    )


def _create_ripeness_table(blocks: _NamedResults) -> Table:
    def create_getter(stage: str) -> Callable[[YieldEstimate], Cell | None]:
        return lambda result: format_percent_parts(result.ripeness[stage]) if result.ripeness else None

    caption = Message("By skin colour, among the visible fruit on the latest date.")
    columns: dict[str, Callable[[YieldEstimate], Estimate | Cell | str | None]] = {
        STAGE_LABELS[stage]: create_getter(stage) for stage in RIPENESS_STAGES
    }
    return _build_table(Message("Ripeness"), caption, [item for item in blocks if item[1].ripeness], columns)


def _create_growth_table(blocks: _NamedResults) -> Table:
    caption = Message("The tagged fruit's mean diameter. Its range includes the error of the growth model.")
    return _build_table(
        Message("Growth"),
        caption,
        [(name, block.growth) for name, block in blocks if block.growth],
        {
            Message("Tagged fruit"): lambda growth: f"{len(growth.last_diameters_mm):,}",
            Message("Last measured"): lambda growth: str(growth.last_date),
            Message("Diameter then, mm"): lambda growth: Estimate(fmean(growth.last_diameters_mm)),
            Message("Harvest"): lambda growth: str(growth.harvest_date),
            Message("Diameter at harvest, mm"): lambda growth: growth.diameter_mm,
        },
    )


def _create_grade_table(name: str, block: YieldEstimate, is_named: bool) -> Table:
    assert block.sizes is not None
    value, interval = format_estimate_parts(block.sizes.mean)
    caption: str = Message(
        "From {count:,} measured fruit. Their mean size is {size} ({interval}).",
        count=len(block.sizes.values),
        size=format_size(value, block.sizes.unit),
        interval=interval or value,
    )
    if block.carton_kg:
        caption = Message("{note} A carton holds {weight:g} kg.", note=caption, weight=block.carton_kg)
    title = Message("Size grades: block {name}", name=name) if is_named else Message("Size grades")
    items = [(estimate.grade.name, estimate) for estimate in block.sizes.grades]
    return _build_table(
        title,
        caption,
        items,
        {
            Message("Size"): lambda estimate: _format_limits(estimate.grade),
            Message("Share of fruit"): lambda estimate: format_percent_parts(estimate.fraction),
            Message("Fruit"): lambda estimate: estimate.fruit,
            Message("Kilograms"): lambda estimate: estimate.kilograms,
            Message("Cartons"): lambda estimate: estimate.cartons,
        },
        Message("Grade"),
    )


def _format_limits(grade: Grade) -> str:
    if grade.maximum is None:
        return format_size(f"≥ {grade.minimum:g}", grade.unit)
    return format_size(
        f"{grade.minimum:g}\u2013{grade.maximum:g}" if grade.minimum else f"< {grade.maximum:g}", grade.unit
    )


def _create_estimator_table(results: _NamedResults) -> Table:
    caption = Message(
        "The camera misses hidden fruit, and may see some twice. Trees that were also measured by hand give the "
        "factor that corrects it."
    )
    return _build_table(
        Message("Three ways of counting"),
        caption,
        results,
        {
            Message("Photographed"): lambda result: f"{result.photographed_count:,}",
            Message("By hand"): lambda result: f"{result.measured_count:,}",
            Message("Camera only: visible fruit"): lambda result: result.visible_fruit,
            Message("Factor"): lambda result: result.factor,
            Message("Calibrated"): lambda result: result.calibrated,
            Message("By hand only"): lambda result: result.hand_only,
            Message("Unit"): lambda result: Message("kg") if result.measure == "harvested_kg" else None,
        },
    )
