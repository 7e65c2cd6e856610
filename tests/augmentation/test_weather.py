import numpy as np
import pytest

from drupe.augmentation.weather import WEATHER_AUGMENTATIONS
from drupe.metrics.detection_metrics import ImageMatches, compute_metrics
from drupe.synthetic.canopy import draw_canopy

FRUIT_PX = 36


@pytest.fixture(scope="module")
def canopy():
    return draw_canopy("litchi", 12, (320, 240), FRUIT_PX)


@pytest.mark.parametrize("name", WEATHER_AUGMENTATIONS)
def test_weather_augmentation_changes_a_copy_and_keeps_fruit_detectable(litchi_detector, canopy, name):
    original, ground_truth = canopy
    image = original.copy()
    augmented = WEATHER_AUGMENTATIONS[name](image, FRUIT_PX, np.random.default_rng(0))
    assert np.array_equal(image, original)
    assert augmented.shape == original.shape
    assert augmented.dtype == np.uint8
    assert np.abs(augmented - original.astype(int)).mean() > 2
    assert compute_metrics([ImageMatches(litchi_detector.detect(augmented, 0.05), ground_truth)], 0.5).ap50 > 0.9
