"""The output files of `drupe locate`."""

from drupe.io.atomic import encode_json
from drupe.io.output_directory import OutputDirectory
from drupe.media.encoding import encode_jpeg
from drupe.picking.targets import LocateResult
from drupe.visualization.targets import draw_targets


def write_locate_result(output_directory: OutputDirectory, stem: str, result: LocateResult) -> None:
    """Write `result` as `<stem>.targets.json`, and its overlay as `<stem>.targets.jpg`."""
    output_directory.write(f"{stem}.targets.json", encode_json(result.to_dict()))
    output_directory.write(f"{stem}.targets.jpg", encode_jpeg(draw_targets(result), is_overlay=True))
