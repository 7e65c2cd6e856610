"""A bound on peak memory when several threads process images."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

LARGE_IMAGE_PIXELS = 21_000_000


class LargeImageLock:
    """Serializes the processing of images above `LARGE_IMAGE_PIXELS`. Smaller images never wait."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @contextmanager
    def acquire(self, size_wh: tuple[int, int] | None = None) -> Iterator[None]:
        """Hold the lock for the context if `size_wh` is large, or if it is None, as for a video."""
        with self._lock if size_wh is None or math.prod(size_wh) > LARGE_IMAGE_PIXELS else nullcontext():
            yield
