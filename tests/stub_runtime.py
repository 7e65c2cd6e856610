"""A runtime that detects the red fruit of synthetic scenes by color, so that tests do not depend on trained weights.

`python tests/stub_runtime.py ARGUMENTS` runs the `drupe` command with it, for tests that need a separate process.
"""

from unittest.mock import patch

import cv2
import numpy as np

MIN_RADIUS_PX = 2.5
CONFIDENCE = 0.95


class StubRuntime:
    """Returns a box around each maximal inscribed circle of the image's red regions."""

    name = "onnxruntime"
    size_bytes = 1

    def __call__(self, image):
        red, green, _ = cv2.split(image)
        is_red = (red > 35) & (red > 1.5 * green.astype(np.float32))
        radius = cv2.distanceTransform(is_red.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        y, x = np.nonzero((radius >= MIN_RADIUS_PX) & (radius == cv2.dilate(radius, np.ones((7, 7), np.uint8))))
        xyxy = np.array([x, y, x, y]) + 0.5 + np.outer([-1, -1, 1, 1], radius[y, x])
        return xyxy.astype(np.float32), np.full((1, len(x)), CONFIDENCE, np.float32)


def open_stub_runtime(*arguments):
    return StubRuntime()


if __name__ == "__main__":
    from drupe.__main__ import run_cli

    with patch("drupe.detection.loading.open_runtime", open_stub_runtime):
        run_cli()
