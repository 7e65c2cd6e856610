"""Grouping of a block's records into rounds. A round is one pass over the sample, and may take several days."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from drupe.errors import DrupeError
from drupe.survey.dates import list_date_readings
from drupe.survey.records import SurveyRecord

MAX_ROUND_GAP = timedelta(days=14)  # between the days on which different trees of one round are visited


@dataclass
class _Round:
    records: list[SurveyRecord] = field(default_factory=list)
    views: set[Hashable] = field(default_factory=set)  # each view's tree and side
    viewed_trees: set[Hashable] = field(default_factory=set)
    measured_trees: set[Hashable] = field(default_factory=set)
    last_day: date | None = None  # of its views, or of its measurements if it has no views

    def add_records(self, records: Sequence[SurveyRecord], day: date | None) -> None:
        self.records += records
        views = {(record.name.key, record.side) for record in records if record.is_view}
        if day and (views or not self.views):
            self.last_day = day
        self.views |= views
        self.viewed_trees.update(tree for tree, _ in views)
        self.measured_trees.update(record.name.key for record in records if record.is_measurement)

    def is_continued_by(self, records: Sequence[SurveyRecord], day: date) -> bool:
        """Whether a later day adds to this round, as opposed to repeating it or starting a new sample."""
        views = {(record.name.key, record.side) for record in records if record.is_view}
        is_recent = self.last_day is None or day - self.last_day <= MAX_ROUND_GAP
        if views and self.views:
            if 2 * len(views & self.views) >= min(len(views), len(self.views)):
                return False
            return is_recent or all(view[0] in self.viewed_trees and view not in self.views for view in views)
        # Manual counts on a day of their own, such as the harvest, calibrate the photographs.
        measured_trees = {record.name.key for record in records if record.is_measurement}
        is_repeat = not measured_trees.isdisjoint(self.measured_trees)
        return not is_repeat and (is_recent or bool(views or self.views) or not measured_trees)


def assign_rounds(records: Sequence[SurveyRecord]) -> Sequence[SurveyRecord]:
    """Return `records` with each `date` replaced by the last day of its round. Each block has its own rounds.

    A record with no date belongs to its block's latest round.

    Raises:
        DrupeError: If a view has no date in a block with several rounds.
    """
    if not any(record.date for record in records):
        return records
    days_by_block: dict[str, dict[date | None, list[SurveyRecord]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        days_by_block[record.name.key[0]][record.date].append(record)
    round_dates: dict[int, date | None] = {}
    for records_by_day in days_by_block.values():
        rounds = _split_rounds({day: day_records for day, day_records in records_by_day.items() if day})
        undated_records = records_by_day.get(None, [])
        if len(rounds) > 1 and (view := next((record for record in undated_records if record.is_view), None)):
            raise DrupeError(f"{view.source_location}: date is blank; fill it in on every line")
        rounds[-1].add_records(undated_records, None)
        for survey_round in rounds:
            round_dates.update((id(record), survey_round.last_day) for record in survey_round.records)
    return [replace(record, date=round_dates[id(record)]) for record in records]


def _split_rounds(records_by_day: dict[date, list[SurveyRecord]]) -> list[_Round]:
    rounds = [_Round()]
    view_days = sorted(day for day, records in records_by_day.items() if any(record.is_view for record in records))
    for day in sorted(records_by_day):
        current = rounds[-1]
        is_continued = current.is_continued_by(records_by_day[day], day)
        next_index = bisect_left(view_days, day)
        if is_continued and current.views and current.last_day and next_index < len(view_days):
            # Manual counts between two rounds belong to the nearer one.
            next_day = view_days[next_index]
            if day < next_day and next_day - day < day - current.last_day:
                is_continued = current.is_continued_by(records_by_day[next_day], next_day)
        if not is_continued:
            rounds.append(_Round())
        rounds[-1].add_records(records_by_day[day], day)
    return rounds


def has_repeated_observations(records: Sequence[SurveyRecord], date_cells: Sequence[str]) -> bool:
    """Whether any view or measurement of a tree appears on two different days of `date_cells`, which may be invalid."""
    days = {cell: tuple(list_date_readings(cell).items()) or cell for cell in set(date_cells)}
    first_days: dict[Hashable, Hashable] = {}
    for record, cell in zip(records, date_cells, strict=True):
        key = record.name.key, record.side if record.is_view else None
        if cell and first_days.setdefault(key, days[cell]) != days[cell]:
            return True
    return False
