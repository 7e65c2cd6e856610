"""Use of manually corrected counts without biasing the hidden-fruit factor.

A factor fitted on corrected counts is wrong for uncorrected ones, and vice versa. People correct the worst images, or
those of the manually counted trees, so the corrected images are not a random sample either. All trees that share a
factor must therefore use the same kind of count.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from drupe.i18n import Message
from drupe.survey.records import DEFAULT_BLOCK, SurveyRecord, format_block_label, normalize_label
from drupe.survey.yield_estimates import MIN_MANUAL_COUNTS


@dataclass(frozen=True)
class ReviewedRecord:
    """A view with both the model's count and the count after manual corrections."""

    record: SurveyRecord  # with the model's count
    corrected_count: float
    is_checked: bool  # whether a person has reviewed the whole view


def select_consistent_counts(
    reviews: Sequence[ReviewedRecord], borrow_factor: bool, notes: list[str]
) -> list[SurveyRecord]:
    """Return each record with its corrected count, unless it shares a factor with an unchecked view.

    Args:
        reviews: Every view of the survey.
        borrow_factor: Whether all blocks may share one factor.
        notes: Receives a message for each group whose corrections are not used.
    """
    group_keys = [None if borrow_factor else normalize_label(review.record.name.block) for review in reviews]
    groups = defaultdict(list)
    for key, review in zip(group_keys, reviews, strict=True):
        groups[key].append(review)
    uncorrected_keys = set()
    for key, group in groups.items():
        unchecked_count = sum(not review.is_checked and not review.record.error for review in group)
        calibration_trees = {review.record.name.key for review in group if review.record.manual_count is not None}
        if not unchecked_count or len(calibration_trees) < MIN_MANUAL_COUNTS:
            continue
        uncorrected_keys.add(key)
        if any(review.corrected_count != review.record.visible_count for review in group):
            block = group[0].record.name.block
            notes.append(
                Message(
                    "{blocks}: {unchecked_count} of {view_count} views are not checked, so the estimate uses the "
                    "model's own counts for all of them. Mixing corrected and uncorrected counts would bias the "
                    "factor.",
                    blocks=Message("All blocks") if key in (None, DEFAULT_BLOCK) else format_block_label(block),
                    unchecked_count=unchecked_count,
                    view_count=len(group),
                )
            )
    return [
        review.record if key in uncorrected_keys else replace(review.record, visible_count=review.corrected_count)
        for key, review in zip(group_keys, reviews, strict=True)
    ]
