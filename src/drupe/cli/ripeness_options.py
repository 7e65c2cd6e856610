"""The ripeness option that several commands share."""

from typing import Annotated

from typer import Option

RipenessLimits = Annotated[
    str | None,
    Option(metavar="TURNING,RIPE", help="The color index (0 to 100) from which a fruit is turning, and ripe."),
]
