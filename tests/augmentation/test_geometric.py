"""Transformed boxes are compared with the bounds of an ellipse that OpenCV transformed as an image."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drupe import Detections
from drupe.augmentation.geometric import flip_image, rotate_boxes, rotate_image
from drupe.datasets.offline_augmentation import OFFLINE_AUGMENTATIONS

WIDTH, HEIGHT = 160, 140
# Center x, center y, radius x and radius y of ellipses that stay inside every rotation and crop.
ELLIPSES = st.tuples(st.integers(78, 82), st.integers(68, 72), st.integers(6, 13), st.integers(6, 11))


def draw_ellipse(x, y, radius_x, radius_y):
    rows, columns = np.indices((HEIGHT, WIDTH)) + 0.5
    image = np.full((HEIGHT, WIDTH, 3), 20, np.uint8)
    image[np.hypot((columns - x) / radius_x, (rows - y) / radius_y) < 1] = 240
    return image, Detections.from_arrays([x - radius_x, y - radius_y, x + radius_x, y + radius_y])


def compute_foreground_bounds(image):
    x, y, width, height = cv2.boundingRect((image.mean(2) > 120).view(np.uint8))
    return [[x, y, x + width, y + height]]


@pytest.mark.parametrize("name", OFFLINE_AUGMENTATIONS)
@settings(max_examples=6)
@given(ellipse=ELLIPSES, seed=st.integers(0, 1000))
def test_offline_augmentation_keeps_boxes_on_objects(name, ellipse, seed):
    augmented, boxes = OFFLINE_AUGMENTATIONS[name](*draw_ellipse(*ellipse), np.random.default_rng(seed))
    np.testing.assert_allclose(boxes.xyxy, compute_foreground_bounds(augmented), atol=1)


@pytest.mark.parametrize("name", OFFLINE_AUGMENTATIONS)
def test_offline_augmentation_changes_a_copy(name):
    image, boxes = draw_ellipse(70, 60, 13, 6)
    original = image.copy()
    augmented, _ = OFFLINE_AUGMENTATIONS[name](image, boxes, np.random.default_rng(0))
    assert not np.array_equal(augmented, original)
    assert np.array_equal(image, original)


@given(ellipse=ELLIPSES, degrees=st.floats(-180, 180), scale=st.floats(0.8, 2))
def test_rotate_boxes_matches_warped_ellipse(ellipse, degrees, scale):
    image, boxes = draw_ellipse(*ellipse)
    warped = cv2.warpAffine(image, cv2.getRotationMatrix2D((74.5, 59.5), degrees, scale), (WIDTH, HEIGHT))
    rotated_boxes = rotate_boxes(boxes, cv2.getRotationMatrix2D((75, 60), degrees, scale))
    np.testing.assert_allclose(rotated_boxes.xyxy, compute_foreground_bounds(warped), atol=0.5 + 0.5 * scale)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotate_image_is_exact_at_right_angles(degrees):
    rotated, boxes = rotate_image(*draw_ellipse(60, 50, 13, 6), degrees)
    np.testing.assert_allclose(boxes.xyxy, compute_foreground_bounds(rotated), atol=1e-4)


def test_rotate_image_drops_boxes_that_leave_the_image():
    assert len(rotate_image(*draw_ellipse(8, 8, 6, 6), 45)[1]) == 0


@pytest.mark.parametrize(
    ("horizontal", "vertical", "flip_code"), [(True, False, 1), (False, True, 0), (True, True, -1)]
)
def test_flip_image_matches_opencv(horizontal, vertical, flip_code):
    image, boxes = draw_ellipse(60, 50, 13, 6)
    flipped, flipped_boxes = flip_image(image, boxes, horizontal=horizontal, vertical=vertical)
    assert np.array_equal(flipped, cv2.flip(image, flip_code))
    assert flipped_boxes.xyxy.tolist() == compute_foreground_bounds(flipped)
