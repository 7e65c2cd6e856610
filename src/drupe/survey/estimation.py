"""The survey pipeline: from tables and images to each block's estimates."""

import datetime
import importlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from drupe.detection.detector import Detector
from drupe.detection.loading import load
from drupe.errors import DrupeError, UsageError
from drupe.i18n import Message
from drupe.io.html_table import render_html_table
from drupe.io.table_reader import ColumnMapping, TableSource, get_table_name
from drupe.survey.blocks import Block, estimate_mean_weight, read_blocks
from drupe.survey.columns import validate_column_mapping
from drupe.survey.crops import DetectorSelector, ModelLoader, normalize_crop
from drupe.survey.dates import parse_date
from drupe.survey.grades import parse_grades
from drupe.survey.growth import read_tagged_fruit
from drupe.survey.harvest import FruitMeasurements, create_size_sample, forecast_harvest, group_by_block
from drupe.survey.harvest import HarvestAdjustment as HarvestAdjustment
from drupe.survey.record_reader import read_records
from drupe.survey.records import SurveyRecord, normalize_label
from drupe.survey.size_samples import read_sizes
from drupe.survey.time_series import estimate_blocks
from drupe.survey.trees import Tree, assemble_trees
from drupe.survey.yield_estimates import YieldEstimate, sum_block_yields

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from drupe.camera.calibration_reader import IntrinsicsSource

_DISPLAYED_COLUMNS = ("block", "trees", "method", "fruit", "fruit_low", "fruit_high", "kilograms", "tonnes_per_ha")


@dataclass(frozen=True)
class Survey:
    """The result of `estimate`."""

    blocks: list[YieldEstimate]
    farm: YieldEstimate
    trees: list[Tree]  # each sampled tree, once for each date
    notes: list[str]
    left_out: list[str]  # a message for each tree or block that could not be used
    adjustment: HarvestAdjustment

    @property
    def displayed_results(self) -> list[YieldEstimate]:
        """The blocks, followed by the farm if there are several of one crop."""
        return [*self.blocks, self.farm] if len(self.blocks) > 1 and len(self.blocks_by_crop) == 1 else self.blocks

    @property
    def blocks_by_crop(self) -> dict[str, list[YieldEstimate]]:
        """The blocks of each crop. The key is empty for an unknown crop."""
        groups = defaultdict(list)
        for block in self.blocks:
            groups[block.crop].append(block)
        return dict(groups)

    @property
    def crops(self) -> list[YieldEstimate]:
        """The totals of each crop."""
        if len(self.blocks_by_crop) == 1:
            return [replace(self.farm, name=self.farm.crop)]
        return [replace(sum_block_yields(blocks), name=crop) for crop, blocks in self.blocks_by_crop.items()]

    @property
    def latest_trees(self) -> list[Tree]:
        """The trees of each block's latest date."""
        latest_dates = {block.name: block.date for block in self.blocks}
        return [tree for tree in self.trees if tree.date == latest_dates[tree.name.block]]

    def to_pandas(self) -> Any:
        """Return a DataFrame with a row for each block, and the columns of `blocks.csv`."""
        return importlib.import_module("pandas").DataFrame([block.to_row() for block in self.blocks])

    def plot(self) -> "Figure":
        """Plot each block's estimate with its 95 % confidence interval."""
        from drupe.visualization.result_plots.survey import plot_block_estimates

        return plot_block_estimates(self.blocks)

    def _repr_html_(self) -> str:
        rows = [result.to_row() for result in self.displayed_results]
        caption = " ".join(["Crop estimate, with 95 % intervals.", *(f"Left out: {text}." for text in self.left_out)])
        return render_html_table(caption, ({name: row[name] for name in _DISPLAYED_COLUMNS} for row in rows))


def estimate(
    survey: TableSource,
    trees: int | None = None,
    *,
    detector: Detector | None = None,
    counts: str | os.PathLike[str] | None = None,
    blocks: TableSource | None = None,
    hand_counts: TableSource | None = None,
    columns: ColumnMapping | None = None,
    fruit_grams: float | Iterable[float] = (),
    area_ha: float | None = None,
    views: int | None = None,
    borrow_factor: bool = False,
    drop_percent: float = 0,
    growth_percent: float = 0,
    crop: str | None = None,
    date_order: str | None = None,
    sizes: TableSource | None = None,
    intrinsics: "IntrinsicsSource | None" = None,
    grades: str | Iterable[str] = (),
    carton_kg: float | None = None,
    tagged: TableSource | None = None,
    harvest_date: str | datetime.date | None = None,
    actual_kg: float | None = None,
    load_model: ModelLoader = load,
    open_photos: bool = True,
    on_progress: Callable[[float], None] = lambda progress: None,
) -> Survey:
    """Estimate each block's crop, with 95 % confidence intervals, from a sample of its trees.

    Args:
        survey: A table (CSV, xlsx or DataFrame) with a row for each view, or a directory of images by block and tree.
        trees: The number of bearing trees in each block that `blocks` does not list.
        detector: Counts the views that have a `photo` and no `seen` count.
        counts: The output directory of an earlier count with the same detector, whose results are reused.
        blocks: A table of each block's `trees`, `area_ha`, `fruit_grams`, `crop`, `model` and so on.
        hand_counts: A second table, with the manual counts for a directory's trees.
        columns: The tables' own headers by column name, such as `{"block": "Zone", "ignore": ["Observer"]}`.
        fruit_grams: One exact weight, or a sample of weights whose error enters the intervals.
        area_ha: The area of each block.
        views: The number of views of each tree. The default is the most common number in its block.
        borrow_factor: Whether a block or date without manual counts uses the factor of others of its crop.
        drop_percent: The fruit that is expected to fall before the harvest.
        growth_percent: The weight that is expected to be gained before the harvest.
        crop: The crop of each block that the tables give none for. The default is the detector's only class.
        date_order: "dmy", "mdy" or "ymd", for dates that are otherwise ambiguous.
        sizes: A table of fruit sizes, the output of `drupe locate` or `drupe live`, or a directory of RGB-D frames.
        intrinsics: The camera of those frames.
        grades: Each grade's name and lower limit, such as `["Medium=65mm", "Large=75mm"]`.
        carton_kg: The net weight of a carton.
        tagged: A table of tagged fruit's diameters on several dates, from which growth is projected.
        harvest_date: The date to project to.
        actual_kg: The packhouse's figure for the whole survey, to set beside the forecast.
        load_model: Loads a block's own model.
        open_photos: Set it to False for an untrusted table, whose paths must not be followed.
        on_progress: Called with the fraction of views that have been counted.

    Raises:
        DrupeError: If a table is invalid. Unusable trees are listed in `Survey.left_out` instead.
    """
    if trees is None and blocks is None:
        raise UsageError("give --trees, the number of bearing trees in each block, or a table of --blocks")
    validate_column_mapping(columns or {})
    adjustment = HarvestAdjustment(drop_percent, growth_percent)
    grams = [fruit_grams] if isinstance(fruit_grams, Real | float | int) else fruit_grams
    mean_weight = estimate_mean_weight(list(map(float, grams)), "--fruit-grams")
    listed_blocks = {} if blocks is None else read_blocks(blocks, trees, area_ha, mean_weight, columns)
    notes: list[str] = []
    sources = [source for source in (survey, hand_counts) if source is not None]
    records = [record for source in sources for record in read_records(source, open_photos, columns, date_order, notes)]
    surveyed_blocks: dict[str, Block] = {}
    for name in dict.fromkeys(record.name.block for record in records):
        block = listed_blocks.get(key := normalize_label(name))
        if block is None and blocks is not None and trees is None:
            raise DrupeError(f"{get_table_name(blocks)}: has no block {name}, which the survey names")
        surveyed_blocks.setdefault(key, replace(block or Block(name, trees or 0, area_ha, mean_weight), name=name))
    if len(surveyed_blocks) > 1 and not surveyed_blocks.keys() <= listed_blocks.keys():
        notes.append(
            Message(
                "{trees} is taken as the number of bearing trees in each block, not on the whole farm.", trees=trees
            )
        )
    if crop is None and detector and len(detector.classes) == 1:
        crop = detector.classes[0]
    default_grades = parse_grades(grades)
    for key, block_crop in _resolve_crops(surveyed_blocks, records, normalize_crop(crop or "")).items():
        block = surveyed_blocks[key]
        surveyed_blocks[key] = replace(
            block, crop=block_crop, grades=block.grades or default_grades, carton_kg=block.carton_kg or carton_kg
        )
    if len({block.crop for block in surveyed_blocks.values() if block.fruit_grams is mean_weight}) > 1 and mean_weight:
        raise UsageError("the blocks grow different crops, so give each one's fruit_grams in the table of --blocks")
    selector = DetectorSelector(
        {key: block.crop for key, block in surveyed_blocks.items()},
        {key: block.model for key, block in surveyed_blocks.items()},
        detector,
        load_model,
    )
    if tagged is not None and growth_percent:
        raise UsageError("give either --growth or --tagged, not both")
    if default_grades and sizes is None and tagged is None:
        raise UsageError("--grade needs a sample of --sizes")
    measurements = FruitMeasurements(
        []
        if sizes is None
        else read_sizes(sizes, surveyed_blocks, selector.select_detector, intrinsics, columns, date_order),
        [] if tagged is None else read_tagged_fruit(tagged, columns, date_order),
        parse_date(harvest_date, "harvest_date", date_order) if harvest_date else None,
    )
    records = selector.assign_detectors(records)
    sampled_trees = assemble_trees(records, None, views, notes, on_progress, Path(counts) if counts else None)
    all_blocks = listed_blocks | surveyed_blocks
    result = estimate_from_trees(sampled_trees, all_blocks, notes, borrow_factor, adjustment, measurements)
    return result if actual_kg is None else _add_actual_weight(result, actual_kg)


def estimate_from_trees(
    trees: list[Tree],
    blocks: Mapping[str, Block],
    notes: list[str],
    borrow_factor: bool,
    adjustment: HarvestAdjustment,
    measurements: FruitMeasurements | None = None,
) -> Survey:
    """Estimate from trees whose views have been counted. `blocks` is keyed by `normalize_label` of the names."""
    trees_by_block = defaultdict(list)
    for tree in trees:
        trees_by_block[normalize_label(tree.name.block)].append(tree)
    measurements = measurements or FruitMeasurements()
    surveyed_blocks = {key: blocks[key] for key in trees_by_block}
    sizes = group_by_block(measurements.sizes, surveyed_blocks, "sizes")
    tagged = group_by_block(measurements.tagged, surveyed_blocks, "tagged fruit")
    samples = {key: create_size_sample(sizes.get(key, []), block) for key, block in surveyed_blocks.items()}
    for key, sample in samples.items():
        if sample and not (block := surveyed_blocks[key]).fruit_grams and (grams := sample.estimate_mean_grams()):
            surveyed_blocks[key] = replace(block, fruit_grams=grams, weighing_date=sample.date)
    measured_results = estimate_blocks(list(surveyed_blocks.values()), list(trees_by_block.values()), borrow_factor)
    results = [
        forecast_harvest(result, block, adjustment, samples[key], tagged.get(key, []), measurements.harvest_date)
        for result, (key, block) in zip(measured_results, surveyed_blocks.items(), strict=True)
    ]
    left_out = _list_unusable_samples(trees, results) + [
        Message("block {name}: was not surveyed, and is not in the farm's total", name=block.name)
        for key, block in blocks.items()
        if key not in trees_by_block
    ]
    if any(block.fruit_grams and not block.fruit_grams.errors for block in surveyed_blocks.values()):
        notes.append(
            Message(
                "A single fruit weight is taken as exact. Give each weighed fruit for a range that allows for them."
            )
        )
    return Survey(results, sum_block_yields(results), trees, notes, left_out, adjustment)


def _resolve_crops(blocks: Mapping[str, Block], records: list[SurveyRecord], default_crop: str) -> dict[str, str]:
    """Return each block's crop, from either table or else `default_crop`. A block may grow only one."""
    crops = {key: block.crop for key, block in blocks.items()}
    for record in filter(lambda record: record.crop, records):
        key = record.name.key[0]
        if crops[key] not in ("", record.crop):
            raise DrupeError(
                f"{record.source_location}: the block grows both {crops[key]} and {record.crop}; "
                'give each crop a block of its own, or give --column "ignore=HEADER" if these are not crops'
            )
        crops[key] = record.crop
    return {key: crop or default_crop for key, crop in crops.items()}


def _add_actual_weight(survey: Survey, actual_kg: float) -> Survey:
    if not 1e-6 <= actual_kg < 1e12 or len(survey.blocks_by_crop) > 1:
        raise UsageError(f"actual_kg must be above zero, and is for a survey of one crop; got {actual_kg:g}")
    blocks = survey.blocks if len(survey.blocks) > 1 else [replace(survey.blocks[0], actual_kg=actual_kg)]
    return replace(survey, blocks=blocks, farm=replace(survey.farm, actual_kg=actual_kg))


def _list_unusable_samples(trees: list[Tree], results: list[YieldEstimate]) -> list[str]:
    """A tree with only a manual measurement is usable in a block where no tree was photographed."""
    photographed_blocks = {
        (result.name, result.date)
        for block in results
        for result in block.dates or [block]
        if result.photographed_count
    }
    messages: list[str] = []
    for tree in trees:
        if tree.error and (tree.views or (tree.name.block, tree.date) in photographed_blocks or not tree.is_measured):
            subject = Message("{tree} on {date}", tree=str(tree.name), date=str(tree.date)) if tree.date else tree.name
            messages.append(Message("{subject}: {detail}", subject=str(subject), detail=tree.error))
    for result in results:
        if result.method == "too few trees":
            messages.append(Message("block {name}: has too few usable trees for a range", name=result.name))
    return messages
