"""Counting on a Ray cluster whose nodes all see the input files at the same paths."""

import functools
import itertools
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

from drupe.counting.batch import count_inputs
from drupe.counting.inputs import FailedInput, InputFile
from drupe.counting.results import CountOutcome
from drupe.detection.detector import Detector
from drupe.errors import DrupeError, UsageError

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # under `uv run`, Ray would upload the working directory
os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "1")  # by default, a wrong address is retried for many minutes
os.environ.setdefault("RAY_py_gcs_connect_timeout_s", "10")
import ray

_FILES_PER_TASK = 16
_TASKS_PER_CORE = 2
_MAX_TASK_RETRIES = 5  # after a worker or its node has died

_worker_detectors: dict[str, Detector] = {}  # by fingerprint, in each worker process


def count_on_cluster(
    address: str, load_detector: Callable[[], Detector], inputs: Iterable[InputFile], confidence: float | None
) -> Iterator[tuple[InputFile, CountOutcome]]:
    """Count `inputs` in Ray tasks of one core each.

    Args:
        address: The address of a running cluster, or "auto".
        load_detector: Loads the detector. It is called in this process, and once in each worker.
        inputs: Images and videos. They are read lazily, as the cluster has capacity.
        confidence: A confidence threshold to use instead of the model's.

    Yields:
        Each input with its outcome, in order of completion.

    Raises:
        DrupeError: If no cluster answers, or a worker raises an exception or loads a different detector.
    """
    if address in ("", "local"):
        raise UsageError("--ray takes the address of a running cluster, or auto; without it, every local core is used")
    with redirect_stdout(sys.stderr):  # Ray prints diagnostics, which must not mix with JSON output
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except ray.exceptions.AuthenticationError as error:
            raise DrupeError(f"cannot authenticate to the Ray cluster at {address}: {error}") from error
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise DrupeError(f"no Ray cluster answers at {address}: {error}") from error
        try:
            task = ray.remote(num_cpus=1, max_retries=_MAX_TASK_RETRIES)(_count_batch)
            submit_task = functools.partial(task.remote, load_detector, load_detector().fingerprint, confidence)
            yield from _run_tasks(submit_task, itertools.batched(inputs, _FILES_PER_TASK))
        finally:
            ray.shutdown()


def _run_tasks(
    submit_task: Callable[[list[InputFile]], Any], batches: Iterator[Sequence[InputFile]]
) -> Iterator[tuple[InputFile, CountOutcome]]:
    """Keep `_TASKS_PER_CORE` tasks in flight for each core that the cluster currently has."""
    batch_by_task: dict[Any, Sequence[InputFile]] = {}
    while True:
        max_task_count = _TASKS_PER_CORE * max(1, int(ray.cluster_resources().get("CPU", 0)))
        while len(batch_by_task) < max_task_count and (batch := next(batches, None)):
            task = submit_task(list(map(_make_paths_absolute, batch)))
            batch_by_task[task] = batch
        if not batch_by_task:
            return
        [task], _ = ray.wait(list(batch_by_task))
        batch = batch_by_task.pop(task)
        yield from zip(batch, _get_outcomes(task, batch), strict=True)


def _make_paths_absolute(input_file: InputFile) -> InputFile:
    continuation_paths = tuple(path.absolute() for path in input_file.continuation_paths)
    return replace(input_file, path=input_file.path.absolute(), continuation_paths=continuation_paths)


def _get_outcomes(task: Any, batch: Sequence[InputFile]) -> list[CountOutcome]:
    try:
        return ray.get(task)
    except ray.exceptions.RayTaskError as error:
        raise DrupeError(f"a Ray worker could not count: {error.cause}") from error
    except ray.exceptions.RayError as error:
        cause = f"its Ray workers died repeatedly ({type(error).__name__})"
        return [FailedInput(input_file.path, f"{input_file.path}: {cause}") for input_file in batch]


def _count_batch(
    load_detector: Callable[[], Detector], fingerprint: str, confidence: float | None, batch: list[InputFile]
) -> list[CountOutcome]:
    """The task that runs in a worker."""
    if fingerprint not in _worker_detectors:
        detector = load_detector()
        if detector.fingerprint != fingerprint:
            raise DrupeError("it has another model, or another version of Drupe")
        _worker_detectors[fingerprint] = detector
    return list(count_inputs(_worker_detectors[fingerprint], batch, confidence=confidence, threads=1))
