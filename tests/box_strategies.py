"""Hypothesis strategies for bounding boxes."""

import numpy as np
from hypothesis import strategies as st

from drupe import Detections


@st.composite
def detection_sets(draw, max_count=30):
    """Boxes on an integer grid, so that duplicates, shared edges and IoU ties occur. Confidences are distinct."""
    position, size = st.integers(-20, 100), st.integers(1, 60)
    xywh = np.reshape(draw(st.lists(st.tuples(position, position, size, size), max_size=max_count)), (-1, 4))
    ranks = np.array(draw(st.permutations(range(len(xywh)))))
    return Detections.from_arrays(np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]), (ranks + 1) / (len(xywh) + 1))
