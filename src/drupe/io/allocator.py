"""Keeps the C allocator from returning each frame's temporary arrays to the operating system."""

from functools import cache

import numpy as np

_BLOCK_BYTES = 16 << 20  # above a frame's temporary arrays, and below the 32 MiB to which glibc adapts


@cache
def raise_heap_trim_threshold() -> None:
    """Allocate and free one untouched block, after which glibc keeps twice its size of free heap.

    Otherwise, with some heap layouts, every frame has a thousand page faults, which take a fifth of its time.
    """
    np.empty(_BLOCK_BYTES, np.uint8)
