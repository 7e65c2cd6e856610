"""A shared pool for work that overlaps with the calling thread's."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache


def run_in_background[Result](function: Callable[..., Result], *arguments: object) -> Future[Result]:
    """Call `function` on a pooled thread. This pays only if it spends nearly all of its time without the GIL."""
    return _get_executor(os.getpid()).submit(function, *arguments)


@cache
def _get_executor(process_id: int) -> ThreadPoolExecutor:
    """Threads are reused, because each has its own inference request. A forked process needs new ones."""
    return ThreadPoolExecutor(thread_name_prefix=f"drupe-background-{process_id}")
