"""Each frame's tracks, buffered on disk until the end of the video determines which of them are confirmed."""

import tempfile
from collections.abc import Iterator
from typing import Self

import numpy as np

from drupe.boxes.detections import Detections
from drupe.tracking.results import FrameTracks


class TrackBuffer:
    """A context manager that stores ids, confidences and boxes, but not classes, in a temporary file."""

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile()
        self._frame_count = 0
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._file.close()

    def append(self, frame_tracks: FrameTracks) -> None:
        """Store the tracks of the next frame."""
        track_ids, boxes = frame_tracks
        np.save(self._file, np.column_stack([track_ids, boxes.confidence, boxes.xyxy]))
        self._frame_count += 1

    def read_frames(self) -> Iterator[FrameTracks]:
        """Yield the tracks of every stored frame, in order."""
        self._file.seek(0)
        for _ in range(self._frame_count):
            table = np.load(self._file)
            yield FrameTracks(table[:, 0].astype(np.intp), Detections.from_arrays(table[:, 2:], table[:, 1]))
