"""Grouping of a survey's records into trees, with each view counted once and each unusable tree marked."""

import datetime
import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from drupe.counting.batch import count_inputs
from drupe.counting.inputs import FailedInput, InputFile
from drupe.counting.result_cache import read_cached_results
from drupe.counting.results import FileCount
from drupe.detection.detector import Detector
from drupe.detection.ripeness import RIPENESS_STAGES
from drupe.errors import DrupeError, UsageError
from drupe.i18n import Message
from drupe.media.captures import group_captures
from drupe.survey.records import SurveyRecord, TreeName
from drupe.survey.rounds import assign_rounds

Measure = Literal["counted", "harvested_kg"]  # a manual measurement, by its column name
MEASURES: tuple[Measure, ...] = ("counted", "harvested_kg")


@dataclass(slots=True)
class Tree:
    """A sampled tree on one date, with its views and its manual measurements."""

    name: TreeName
    views: list[SurveyRecord] = field(default_factory=list)
    manual_count: float | None = None
    harvested_kg: float | None = None
    position: tuple[float, float] | None = None  # latitude and longitude, in degrees
    error: str | None = None  # why its views are unusable
    date: datetime.date | None = None  # the last day of its round
    stage_records: list[SurveyRecord] = field(default_factory=list)  # rows with stage counts that are not views

    @property
    def stage_counts(self) -> list[float] | None:
        """The fruit at each of `RIPENESS_STAGES`, or None if there are no such counts."""
        records = self.stage_records if self.error else self.stage_records + self.views
        counts = [record.stage_counts for record in records if record.stage_counts]
        return list(map(sum, zip(*counts, strict=True))) if counts else None

    @property
    def visible_count(self) -> float | None:
        """The sum over its views, or None if any is unusable."""
        return None if self.error else sum(view.visible_count or 0 for view in self.views)

    @property
    def is_measured(self) -> bool:
        return self.manual_count is not None or self.harvested_kg is not None

    def get_measurement(self, measure: Measure) -> float | None:
        return self.manual_count if measure == "counted" else self.harvested_kg

    def add_record(self, record: SurveyRecord) -> None:
        """Merge one of the tree's rows. Raises a DrupeError if its measurement contradicts an earlier one."""
        for measure, value in zip(MEASURES, (record.manual_count, record.harvested_kg), strict=True):
            if value is not None and (previous := self.get_measurement(measure)) not in (None, value):
                raise DrupeError(
                    f"{record.source_location}: {self.name} has {measure} {previous:g} and {value:g}; "
                    "give the whole tree's, once"
                )
        self.manual_count = self.manual_count if record.manual_count is None else record.manual_count
        self.harvested_kg = self.harvested_kg if record.harvested_kg is None else record.harvested_kg
        self.position = self.position or record.position
        self.error = self.error or record.error
        if record.is_view:
            self.views.append(record)
        elif record.stage_counts:
            self.stage_records.append(record)


def assemble_trees(
    records: Iterable[SurveyRecord],
    detector: Detector | None,
    views_per_tree: int | None,
    notes: list[str],
    on_progress: Callable[[float], None],
    cache_directory: Path | None = None,
) -> list[Tree]:
    """Group `records` by tree and round, remove duplicate views, and count the views that have a file but no count.

    Args:
        records: The survey's rows.
        detector: Required if any view needs counting and has no detector of its own.
        views_per_tree: A tree with another number of views is unusable. The default is the mode of its block.
        notes: Receives messages about duplicates, reused counts and unreliable counts.
        on_progress: Called with the fraction of views that have been counted.
        cache_directory: The output directory of an earlier count, whose results are reused.
    """
    trees_by_key: dict[Hashable, Tree] = {}
    block_names: dict[str, str] = {}  # the first spelling of each
    for record in assign_rounds(list(records)):
        key = record.name.key, record.date
        if key not in trees_by_key:
            name = record.name._replace(block=block_names.setdefault(key[0][0], record.name.block))
            trees_by_key[key] = Tree(name, date=record.date)
        trees_by_key[key].add_record(record)
    trees = list(trees_by_key.values())
    _remove_duplicate_views(trees, notes)
    _count_views(trees, detector, cache_directory, notes, on_progress)
    _validate_view_counts(trees, views_per_tree)
    return trees


def _remove_duplicate_views(trees: list[Tree], notes: list[str]) -> None:
    """Remove a repeated file or its copy, another file of the same shot, and a repeated side with the same count."""
    paths = {view.file for tree in trees for view in tree.views if view.file and view.visible_count is None}
    file_count_by_size = Counter(path.stat().st_size for path in paths if path.is_file())
    first_views: dict[Hashable, SurveyRecord] = {}
    for tree in trees:
        views, tree.views = _merge_captures(tree.views, notes), []
        for view in views:
            key: Hashable = None
            if view.file and view.visible_count is None:
                key = _compute_content_key(view.file, file_count_by_size), view.region
            elif view.side or view.file:
                key = tree.name, tree.date, view.side, view.file, view.region, view.visible_count
            if key is None or first_views.setdefault(key, view) is view:
                tree.views.append(view)
            else:
                notes.append(
                    Message(
                        "{view} repeats {original}, and counts once.",
                        view=view.source_location,
                        original=first_views[key].source_location,
                    )
                )


def _merge_captures(views: list[SurveyRecord], notes: list[str]) -> list[SurveyRecord]:
    """Keep one view for each shot or recording among the files that need counting."""
    paths = [view.file for view in views if view.file and view.is_pending]
    if len(paths) < 2:
        return views
    captures = {capture.path: capture for capture in group_captures(paths)}
    notes += [
        Message("{view} repeats {original}, and counts once.", view=duplicate_path.name, original=path.name)
        for path, capture in captures.items()
        for duplicate_path in capture.duplicate_paths
    ]
    return [
        replace(view, continuation_paths=captures[view.file].continuation_paths)
        if view.file and view.is_pending
        else view
        for view in views
        if not view.is_pending or view.file in captures
    ]


def _compute_content_key(path: Path, file_count_by_size: Counter[int]) -> Hashable:
    """Hash a file only if another has the same size."""
    if not path.is_file() or file_count_by_size[path.stat().st_size] == 1:
        return path
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _count_views(
    trees: list[Tree],
    detector: Detector | None,
    cache_directory: Path | None,
    notes: list[str],
    on_progress: Callable[[float], None],
) -> None:
    pending_views: dict[Detector, list[tuple[Tree, int, InputFile]]] = defaultdict(list)
    for tree in trees:
        for index, view in enumerate(tree.views):
            if view.file and view.is_pending:
                if (view_detector := view.detector or detector) is None:
                    raise UsageError("the survey has photos to count; give --fruit or --model")
                input_file = InputFile(view.file, view.file, continuation_paths=view.continuation_paths)
                pending_views[view_detector].append((tree, index, input_file))
    view_count = sum(map(len, pending_views.values()))
    done_count = cached_count = unreliable_count = 0
    for view_detector, views in pending_views.items():
        inputs, cache_key = [input_file for _, _, input_file in views], view_detector.get_cache_key()
        cached_results = read_cached_results(cache_directory, cache_key, inputs) if cache_directory else {}
        cached_count += len(cached_results)
        new_inputs = [input_file for input_file in inputs if input_file.path not in cached_results]
        new_results = count_inputs(view_detector, new_inputs)
        for tree, index, input_file in views:
            result = cached_results.get(input_file.path) or next(new_results)
            if isinstance(result, FailedInput):
                tree.error = result.message
            else:
                _record_count(tree, index, result)
                unreliable_count += bool(result.warnings)
            done_count += 1
            on_progress(done_count / view_count)
    if cache_directory and view_count:
        notes.append(
            Message(
                "{cached_count:,} of {view_count:,} views had been counted in the same way already.",
                cached_count=cached_count,
                view_count=view_count,
            )
        )
    if unreliable_count:
        notes.append(
            Message(
                "{unreliable_count:,} of {view_count:,} views are of a quality that makes their counts unreliable.",
                unreliable_count=unreliable_count,
                view_count=view_count,
            )
        )


def _record_count(tree: Tree, view_index: int, result: FileCount) -> None:
    view = tree.views[view_index]
    stage_counts = tuple(result.ripeness[stage] for stage in RIPENESS_STAGES) if result.ripeness else None
    tree.error = tree.error or result.damage_warning
    tree.views[view_index] = replace(
        view, visible_count=result.count, is_model_count=True, stage_counts=view.stage_counts or stage_counts
    )
    latitude, longitude = result.metadata.latitude, result.metadata.longitude
    if latitude is not None and longitude is not None:
        tree.position = tree.position or (latitude, longitude)


def _validate_view_counts(trees: list[Tree], views_per_tree: int | None) -> None:
    """Trees' sums are comparable only over the same number of views. A tie for the mode goes to the larger number."""
    histograms: dict[Hashable, Counter[int]] = defaultdict(Counter)
    for tree in trees:
        histograms[tree.name.block, tree.date].update([len(tree.views)] if tree.views else [])
    modes = {
        block: max(histogram, key=lambda view_count: (histogram[view_count], view_count), default=1)
        for block, histogram in histograms.items()
    }
    for tree in trees:
        expected_count = views_per_tree or modes[tree.name.block, tree.date]
        sides = [view.side for view in tree.views if view.side]
        if len(tree.views) != expected_count:
            tree.error = tree.error or Message(
                "has {count} views instead of {expected_count}", count=len(tree.views), expected_count=expected_count
            )
        elif len(set(sides)) < len(sides):
            tree.error = tree.error or Message("has two views of one side")
