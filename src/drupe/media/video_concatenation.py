"""Joining of a recording's chapters into one file, without re-encoding."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import av

from drupe.errors import DrupeError
from drupe.i18n import Message


def concatenate_videos(paths: Sequence[Path], output_path: Path) -> bool:
    """Copy the video streams of the MP4 files `paths`, in order, to the MP4 file `output_path`.

    Returns:
        False, with `output_path` incomplete, if the files differ in their codec parameters, as chapters never do.

    Raises:
        DrupeError: If a file is truncated or corrupt, which the joined file would no longer show.
    """
    offset_seconds, codec_parameters = Fraction(0), set()
    with av.open(output_path, "w", format="mp4") as output:
        for path in paths:
            try:
                with path.open("rb") as file, av.open(file, "r", format="mov") as container:
                    stream = container.streams.video[0]
                    codec_parameters.add((stream.codec_context.name, stream.codec_context.extradata))
                    if len(codec_parameters) > 1:
                        return False
                    if not output.streams:
                        output.add_stream_from_template(stream)
                    offset_seconds = _copy_packets(container, output, offset_seconds)
            except (av.FFmpegError, EOFError) as error:
                if isinstance(error, OSError):  # such as a full disk
                    raise
                raise DrupeError(
                    Message("{path}: cannot be read: it is cut off or damaged ({reason})", path=path, reason=str(error))
                ) from error
    return True


def _copy_packets(
    container: av.container.InputContainer, output: av.container.OutputContainer, offset_seconds: Fraction
) -> Fraction:
    """Append the first video stream from `offset_seconds` on, and return the time at which it ends."""
    stream = container.streams.video[0]
    time_base = Fraction(str(stream.time_base))
    offset_ticks = round(offset_seconds / time_base) - (stream.start_time or 0)
    packet_count = end_ticks = 0
    for packet in container.demux(stream):
        if packet.pts is None or packet.dts is None or packet.is_corrupt:
            continue
        packet.pts += offset_ticks
        packet.dts += offset_ticks
        end_ticks = max(end_ticks, packet.pts + (packet.duration or 1))
        packet.stream = output.streams.video[0]
        output.mux(packet)
        packet_count += 1
    if packet_count < stream.frames:
        raise EOFError(f"{packet_count} of {stream.frames} frames are present")
    return end_ticks * time_base
