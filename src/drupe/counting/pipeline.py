"""The resumable counting loop: skip what is cached, count the rest, and record each outcome."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import tee
from pathlib import Path

from drupe.counting.batch import ResultWriter, count_inputs
from drupe.counting.inputs import InputFile, InputSource, find_inputs
from drupe.counting.result_cache import ResultCache
from drupe.counting.results import CountOutcome, FileCount
from drupe.detection.detector import Detector
from drupe.i18n import Message

# Counts inputs outside this process, and yields each with its outcome, in any order.
RemoteBackend = Callable[[Iterable[InputFile]], Iterator[tuple[InputFile, CountOutcome]]]


def count_into_cache(
    cache: ResultCache,
    sources: Sequence[InputSource],
    detector: Detector,
    *,
    confidence: float | None = None,
    threads: int | None = None,
    writer: ResultWriter | None = None,
    remote_backend: RemoteBackend | None = None,
    on_progress: Callable[[float], None] | None = None,
    on_resume: Callable[[int, int], None] | None = None,
) -> None:
    """Record in `cache` a count or a failure for each input that it lacks.

    An overlay that is found in a directory is skipped. It is a failure only if `sources` names it, or if it is the
    last input and nothing was counted.

    Args:
        cache: An open cache without registered inputs.
        sources: Files, directories and RGB arrays.
        detector: The detector to run in this process.
        confidence: A confidence threshold to use instead of the model's.
        threads: Maximum number of worker threads.
        writer: Writes each input's result files. A cached input whose files are missing is counted again.
        remote_backend: Counts the inputs instead of `detector`.
        on_progress: Called with the fraction of the inputs that is done.
        on_resume: Called before counting with the numbers of cached inputs and of all inputs, if any are cached.
    """
    cache.register_inputs(find_inputs(sources), require_result_files=writer is not None)
    done_count, input_count = cache.get_progress()
    has_counts = done_count > 0
    if has_counts and on_resume:
        on_resume(done_count, input_count)

    def report_progress(video_fraction: float = 0.0) -> None:
        if on_progress:
            on_progress((done_count + video_fraction) / input_count)

    def count_locally(inputs: Iterable[InputFile]) -> Iterator[tuple[InputFile, CountOutcome]]:
        inputs, prefetched_inputs = tee(inputs)
        outcomes = count_inputs(
            detector,
            prefetched_inputs,
            confidence=confidence,
            threads=threads,
            writer=writer,
            on_video_progress=report_progress,
        )
        return zip(inputs, outcomes, strict=True)

    named_paths = {Path(source) for source in sources if isinstance(source, str | os.PathLike)}
    for input_file, outcome in (remote_backend or count_locally)(cache.iter_pending_inputs()):
        done_count += 1
        if isinstance(outcome, FileCount):
            cache.record_count(outcome)
            has_counts = True
        elif not outcome.is_overlay or input_file.path in named_paths or (done_count == input_count and not has_counts):
            cache.record_failure(input_file, _describe_failure(input_file, outcome.message))
        report_progress()


def _describe_failure(input_file: InputFile, message: str) -> str:
    """Add the names of the other files of the capture, which are not counted either."""
    names = ", ".join(path.name for path in (*input_file.continuation_paths, *input_file.duplicate_paths))
    return Message("{error}; also not counted: {names}", error=message, names=names) if names else message
