"""Strong augmentation for long training runs: occlusion, weather and JPEG compression."""

from numpy.random import Generator

from drupe.augmentation.occlusion import draw_occluders
from drupe.augmentation.photometric import add_jpeg_artifacts
from drupe.augmentation.weather import WEATHER_AUGMENTATIONS
from drupe.boxes.detections import Detections
from drupe.media.image import ImageArray


def apply_strong_augmentation(
    image: ImageArray, boxes: Detections, fruit_px: float, probability: float, rng: Generator
) -> ImageArray:
    """Apply occlusion, one weather augmentation and JPEG compression, each independently at random.

    Args:
        image: An (H, W, 3) RGB image, which occlusion modifies in place.
        boxes: Its ground truth, which stays valid.
        fruit_px: The typical box size, which scales rain streaks and motion blur.
        probability: That of occlusion, and that of compression. Weather has a third of it.
        rng: The source of randomness.

    Returns:
        The augmented image, which may be `image` itself.
    """
    if rng.random() < probability:
        draw_occluders(image, boxes, rng)
    if rng.random() < probability / 3:
        simulate_weather = list(WEATHER_AUGMENTATIONS.values())[rng.integers(len(WEATHER_AUGMENTATIONS))]
        image = simulate_weather(image, fruit_px, rng)
    if rng.random() < probability:
        image = add_jpeg_artifacts(image, rng)
    return image
