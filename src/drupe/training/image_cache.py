"""A least-recently-used cache of decoded training images."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

from drupe.media.image import ImageArray, ImageFile
from drupe.media.pyramid import ImagePyramid

_CAPACITY_BYTES = min(8_000_000_000, psutil.virtual_memory().total // 4)
_PYRAMID_BYTES_PER_PIXEL = 4  # three channels, times 4/3 for the smaller levels
_MIN_PRELOAD_SCALE = 1 / 16


class PyramidCache:
    """Holds the image pyramids of `files`, up to `capacity_bytes` in total."""

    def __init__(self, files: Sequence[ImageFile], capacity_bytes: int = _CAPACITY_BYTES) -> None:
        self._files = files
        self._capacity_bytes = capacity_bytes
        # A pyramid grows as its levels are requested, so each entry also has the size that was last counted.
        self._entries: OrderedDict[int, tuple[ImagePyramid, int]] = OrderedDict()
        self.size_bytes = 0

    def preload(self, thread_count: int) -> None:
        """Decode as many images as fit, so that forked loader processes inherit them."""
        cumulative_bytes = _PYRAMID_BYTES_PER_PIXEL * np.cumsum([math.prod(file.size_wh) for file in self._files])
        files = self._files[: int(np.searchsorted(cumulative_bytes, self._capacity_bytes))]
        pyramids = [ImagePyramid(file) for file in files]
        with ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(lambda pyramid: (pyramid.get_level(1), pyramid.get_level(_MIN_PRELOAD_SCALE)), pyramids))
        self._entries = OrderedDict(enumerate((pyramid, pyramid.nbytes) for pyramid in pyramids))
        self.size_bytes = sum(pyramid.nbytes for pyramid in pyramids)

    def get_level(self, index: int, scale: float) -> tuple[ImageArray, float]:
        """Return `ImagePyramid.get_level(scale)` of the file at `index`."""
        pyramid, previous_bytes = self._entries.pop(index, (ImagePyramid(self._files[index]), 0))
        level = pyramid.get_level(scale)
        self._entries[index] = pyramid, pyramid.nbytes
        self.size_bytes += pyramid.nbytes - previous_bytes
        while self.size_bytes > self._capacity_bytes:
            _, (_, evicted_bytes) = self._entries.popitem(last=False)
            self.size_bytes -= evicted_bytes
        return level
