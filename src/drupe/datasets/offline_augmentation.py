"""Offline augmentation with the eight methods of the litchi paper."""

import math
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import simplejpeg
from numpy.random import Generator

from drupe.augmentation.geometric import crop_randomly, flip_image, resize_randomly, rotate_randomly
from drupe.augmentation.photometric import add_gaussian_noise, jitter_brightness
from drupe.boxes.detections import Detections
from drupe.datasets.dataset import LabeledImage
from drupe.io.prefetch import map_with_prefetch
from drupe.media.image import ImageArray, ImageFile

Augmentation = Callable[[ImageArray, Detections, Generator], tuple[ImageArray, Detections]]

_MAX_AUGMENTATIONS_PER_COPY = 3
_MAX_CONCURRENT_PIXELS = 100_000_000  # of all threads; noise takes about 20 bytes a pixel
_JPEG_QUALITY = 90

# Those chosen for a copy are applied in this order.
OFFLINE_AUGMENTATIONS: dict[str, Augmentation] = {
    "brightness": lambda image, boxes, rng: (jitter_brightness(image, rng), boxes),
    "noise": lambda image, boxes, rng: (add_gaussian_noise(image, rng), boxes),
    "crop": crop_randomly,
    "scale": resize_randomly,
    "rotation": rotate_randomly,
    "vertical flip": lambda image, boxes, rng: flip_image(image, boxes, vertical=True),
    "diagonal flip": lambda image, boxes, rng: flip_image(image, boxes, horizontal=True, vertical=True),
    "mirror flip": lambda image, boxes, rng: flip_image(image, boxes, horizontal=True),
}


def generate_augmented_images(images: Sequence[LabeledImage], copy_count: int, seed: int) -> Iterator[LabeledImage]:
    """Yield each of `images`, and after each training image its `copy_count` augmented copies, made on all cores.

    A copy is an in-memory JPEG named `STEM.augN.jpg`, with one to three of `OFFLINE_AUGMENTATIONS`. It depends only on
    `seed` and its position, and so not on the number of cores.
    """
    max_pixel_count = max(math.prod(image.file.size_wh) for image in images)
    thread_count = max(1, min(os.cpu_count() or 1, _MAX_CONCURRENT_PIXELS // max_pixel_count))

    def generate_tasks() -> Iterator[Callable[[], LabeledImage]]:
        for image_index, original in enumerate(images):
            yield partial(replace, original)
            if original.split in ("train", None):
                decoded = executor.submit(original.file.decode)  # queued before the tasks that wait for it
                for copy_number in range(1, copy_count + 1):
                    rng = np.random.default_rng([seed, image_index, copy_number])
                    yield partial(_create_copy, original, decoded, copy_number, rng)

    with ThreadPoolExecutor(thread_count) as executor:
        yield from map_with_prefetch(executor, operator.call, generate_tasks(), 2 * thread_count)


def _create_copy(
    original: LabeledImage, decoded: Future[tuple[ImageArray, float]], copy_number: int, rng: Generator
) -> LabeledImage:
    image, boxes = decoded.result()[0], original.boxes
    augmentations = list(OFFLINE_AUGMENTATIONS.values())
    augmentation_count = rng.integers(1, _MAX_AUGMENTATIONS_PER_COPY + 1)
    for index in np.sort(rng.choice(len(augmentations), augmentation_count, replace=False)):
        image, boxes = augmentations[index](image, boxes, rng)
    # Unlike Pillow's, this encoder releases the GIL.
    content = simplejpeg.encode_jpeg(np.ascontiguousarray(image), _JPEG_QUALITY, colorsubsampling="420")
    path = original.file.path.with_name(f"{original.file.path.stem}.aug{copy_number}.jpg")
    return replace(original, file=ImageFile.open(path, partial(bytes, content)), boxes=boxes)
