"""The output files of `drupe live`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from drupe.io.atomic import encode_json
from drupe.io.output_directory import OutputDirectory
from drupe.media.video import open_video_writer
from drupe.picking.stream import FrameResult
from drupe.visualization.targets import draw_targets

_MIN_VIDEO_SIZE_PX = 960
_MIN_FRAME_INTERVAL_SECONDS = 0.001  # a video's timestamps must increase, even if the source's do not


@contextmanager
def open_live_writer(output_directory: OutputDirectory) -> Iterator[Callable[[FrameResult], None]]:
    """Open `targets.jsonl` and, at the first valid frame, the overlay video `targets.mp4`.

    Yields:
        A function that appends a result to both. The files are moved into place when the context exits.
    """
    write_video_frame, start_seconds, video_seconds = None, 0.0, -1.0

    def write_result(result: FrameResult) -> None:
        nonlocal write_video_frame, start_seconds, video_seconds
        jsonl_file.write(encode_json(result.to_dict(), indent=None))
        if result.locate_result is None:
            return
        if not write_video_frame:
            video_path = stack.enter_context(output_directory.stage_file("targets.mp4")).temporary_path
            write_video_frame = stack.enter_context(open_video_writer(video_path, is_overlay=True))
            start_seconds = result.seconds or 0
        video_seconds = max((result.seconds or 0) - start_seconds, video_seconds + _MIN_FRAME_INTERVAL_SECONDS)
        write_video_frame(video_seconds, draw_targets(result.locate_result, min_long_side=_MIN_VIDEO_SIZE_PX))

    with ExitStack() as stack:
        jsonl_path = stack.enter_context(output_directory.stage_file("targets.jsonl")).temporary_path
        jsonl_file = stack.enter_context(jsonl_path.open("wb"))
        yield write_result
