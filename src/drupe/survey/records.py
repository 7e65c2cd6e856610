"""The rows of a survey, and the names of its trees."""

import datetime
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from drupe.detection.detector import Detector
from drupe.i18n import Message

DEFAULT_BLOCK = "all"  # the name of the only block of a survey that names none


class TreeName(NamedTuple):
    """A tree's block, row and number, as they were written. The row may be empty."""

    block: str
    row: str
    tree: str

    @property
    def key(self) -> tuple[str, ...]:
        """Equal for every spelling of the same name."""
        return tuple(map(normalize_label, self))

    def __str__(self) -> Message:
        name = Message("tree {tree}", tree=self.tree)
        if self.row:
            name = Message("row {row}, {tree}", row=self.row, tree=name)
        return name if self.block == DEFAULT_BLOCK else Message("block {block}, {tree}", block=self.block, tree=name)


@dataclass(frozen=True, slots=True)
class SurveyRecord:
    """One row of a survey: a view of a tree, a manual measurement of it, or both."""

    source_location: str
    name: TreeName
    side: str = ""
    file: Path | None = None  # an image or video of this view
    visible_count: float | None = None
    manual_count: float | None = None  # of the whole tree
    harvested_kg: float | None = None
    position: tuple[float, float] | None = None  # latitude and longitude, in degrees
    is_model_count: bool = False  # whether a detector gave `visible_count`
    error: str | None = None  # why `visible_count` is unusable
    date: datetime.date | None = None
    crop: str = ""
    region: str = ""  # the part of the image that holds the tree, as `Region` parses it
    stage_counts: tuple[float, ...] | None = None  # the fruit at each of `RIPENESS_STAGES`
    continuation_paths: tuple[Path, ...] = ()  # the later chapters of a video `file`
    detector: Detector | None = field(default=None, compare=False, repr=False)  # replaces the survey's

    @property
    def is_view(self) -> bool:
        return self.file is not None or self.visible_count is not None

    @property
    def is_pending(self) -> bool:
        """Whether its file has yet to be counted."""
        return self.file is not None and self.visible_count is None

    @property
    def is_measurement(self) -> bool:
        return self.manual_count is not None or self.harvested_kg is not None


@lru_cache(maxsize=100_000)
def normalize_label(label: str) -> str:
    """Fold case, width, white space and leading zeros, so that `A` equals `a ` and `7` equals `07` and `7.0`."""
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
    number = re.fullmatch(r"0*(\d+)(?:[.,]0)?", text)
    return number[1] if number else text


def format_block_label(name: str) -> str:
    """Return "Block NAME", unless `name` already says that it is a block."""
    has_block_word = re.search("(?<![a-z])block(?![a-z])|地块", name, re.IGNORECASE)
    return name if has_block_word else Message("Block {name}", name=name)


def parse_tree_path(directory_names: Sequence[str]) -> TreeName:
    """Convert the parts of TREE, BLOCK/TREE or BLOCK/ROW/TREE to a name."""
    *parents, tree = directory_names
    return TreeName(parents[0] if parents else DEFAULT_BLOCK, parents[1] if len(parents) > 1 else "", tree)
