"""Computing the items of an iterator ahead of their consumer, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import repeat

DEFAULT_BUFFER_SIZE = 6


def map_with_prefetch[Item, Result](
    executor: Executor, function: Callable[[Item], Result], items: Iterable[Item], buffer_size: int
) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order, with at most `buffer_size` later calls submitted.

    Unlike `Executor.map` before Python 3.14, this reads `items` lazily.
    """
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(executor.submit(function, item))
        if len(pending) > buffer_size:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def prefetch[Item](items: Iterator[Item], buffer_size: int = DEFAULT_BUFFER_SIZE) -> Iterator[Item]:
    """Yield `items`, which must not contain None, while a background thread computes the next `buffer_size`."""
    with ThreadPoolExecutor(1) as executor:
        for item in map_with_prefetch(executor, lambda source: next(source, None), repeat(items), buffer_size):
            if item is None:
                return
            yield item
