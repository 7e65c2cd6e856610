"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from drupe.detection.model_card import BUNDLED_FRUITS, MergeMethod
from drupe.errors import UsageError

_FRUIT = Option(metavar="NAME", help=f"A bundled model: {', '.join(BUNDLED_FRUITS)}.")
_MODEL = Option(metavar="DIR", help="A model directory from `drupe train`, an exported ONNX file, or hf://OWNER/NAME.")
_TTA_PANEL = "Test-time augmentation and merging"

Fruit = Annotated[str | None, _FRUIT]
Fruits = Annotated[list[str] | None, _FRUIT]
Model = Annotated[Path | None, _MODEL]
Models = Annotated[list[Path] | None, _MODEL]
MergeOption = Annotated[
    MergeMethod | None, Option(help="How overlapping boxes are merged.", rich_help_panel=_TTA_PANEL)
]
Accurate = Annotated[bool, Option("--accurate", help="Merge four views of each photo; about five times as slow.")]
Flip = Annotated[bool, Option("--flip", help="Add a pass on the mirrored image.", rich_help_panel=_TTA_PANEL)]
Zooms = Annotated[
    list[float] | None, Option(help="Add a pass at this scale factor; may repeat.", rich_help_panel=_TTA_PANEL)
]
Data = Annotated[Path, Argument(help="A folder of labelled photos.")]
Region = Annotated[
    str | None, Option(metavar="L,T,R,B", help="Count only here, in fractions of the frame; or a polygon's x,y points.")
]
Trees = Annotated[int | None, Option(min=1, max=10**9, metavar="N", help="Bearing trees in each block.")]
Blocks = Annotated[Path | None, Option(metavar="TABLE", help="Each block's trees, area_ha and fruit_grams.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="NAME=HEADER", help="Read a table's column HEADER as NAME, or as `ignore`; may repeat."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document instead of a table.")]
Threads = Annotated[int | None, Option(min=1, help="Use at most this many cores.")]
Runtime = Annotated[
    str | None, Option(metavar="NAME", help="onnxruntime, openvino or cuda; by default the fastest installed.")
]
UnlabeledIsEmpty = Annotated[
    bool, Option("--unlabelled-is-empty", help="Take photos that have no labels as showing no fruit.")
]


def select_models(fruits: list[str] | None, models: list[Path] | None) -> list[str | Path]:
    """Return the values of --fruit and --model, of which there must be at least one."""
    if not fruits and not models:
        raise UsageError(f"give --fruit ({', '.join(BUNDLED_FRUITS)}) or --model DIR")
    return [*(fruits or []), *(models or [])]


def select_model(fruit: str | None, model: Path | None) -> str | Path:
    """Return the value of --fruit or of --model, of which exactly one must be given."""
    if fruit and model:
        raise UsageError("give either --fruit or --model, not both")
    return select_models([fruit] if fruit else [], [model] if model else [])[0]


def parse_column_mapping(assignments: list[str] | None) -> dict[str, list[str]]:
    """Convert the values of --column to each column name's headers."""
    column_mapping: dict[str, list[str]] = {}
    for assignment in assignments or []:
        name, _, header = assignment.partition("=")
        if not header:
            raise UsageError(f"--column must look like block=Zone, got {assignment!r}")
        column_mapping.setdefault(name.strip().lower(), []).append(header)
    return column_mapping
