"""Derive from the public datasets the additional training sets of the bundled models."""

import multiprocessing
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from pasting import LITCHI_COLORS_RGB, OTHER_FRUIT_COLORS_RGB, CopyPasteGenerator
from PIL import Image
from synthetic import draw_scene

from drupe import Detections
from drupe.datasets.dataset import LabeledImage
from drupe.datasets.formats.masks import decode_mask, extract_mask_boxes
from drupe.datasets.formats.parsing import read_label_lines
from drupe.datasets.reader import read_dataset
from drupe.datasets.writer import encode_yolo_labels
from drupe.media.image import ImageArray, ImageFile

# Boxes derived from polygons or masks are tighter than those that people draw. These factors enlarge them to match.
TIGHT_BOX_SCALE = 1.14
BOX_SCALE_BY_SET = {"coffee": 1.12, "tomato": 1.12, "mango-tree": 1.25}
NEGATIVE_SET = "litchi-fruitless"
UNLICENSED_SETS = {"mango-closeup", "coffee", "litchi-stem", NEGATIVE_SET}

_BACKGROUND_SETS = ("mango-tree", "mango-closeup", "cherry", "apple", "pear", NEGATIVE_SET)
_MAX_BACKGROUND_BOXES = 3  # except in the mango sets
_MANGO_CANOPY_BOX_SCALE = 1.25
_LITCHI_ELONGATION = 1.06  # height / width
_MAX_LITCHI_CUTOUTS_PER_IMAGE = 12
_MAX_COFFEE_CUTOUTS_PER_IMAGE = 4
_MIN_CUTOUT_SIZE_PX = 28
_MIN_CUTOUT_VERTICES = 6
_SCENE_JPEG_QUALITY = 90


def read_split(directory: Path, split: str) -> list[LabeledImage]:
    """Return one split with all classes merged, or all images of a dataset that has no splits."""
    dataset = read_dataset(directory, unlabelled_is_empty=directory.name == NEGATIVE_SET).merge_classes("fruit")
    return dataset.get_split(split) or dataset.get_split(None)


def read_training_images(directory: Path) -> list[LabeledImage]:
    """Return the training split, with its boxes enlarged by `BOX_SCALE_BY_SET`."""
    scale = BOX_SCALE_BY_SET.get(directory.name, 1)
    return [
        replace(image, boxes=enlarge_boxes(image.boxes, scale).clip_to_image(image.file.size_wh))
        for image in read_split(directory, "train")
    ]


def save(directory: Path, stem: str, image: ImageArray, boxes: Detections, quality: int = 95) -> None:
    """Write `image` as `stem`.jpg, and `boxes`, clipped to it, as YOLO labels in `stem`.txt."""
    directory.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(directory / f"{stem}.jpg", quality=quality)
    size_wh = image.shape[1], image.shape[0]
    (directory / f"{stem}.txt").write_bytes(encode_yolo_labels(boxes.clip_to_image(size_wh), size_wh))


def enlarge_boxes(boxes: Detections, scale: float = TIGHT_BOX_SCALE) -> Detections:
    """Scale each box about its center. The result has a single class."""
    half_size_wh = boxes.size_wh * scale / 2
    return Detections.from_arrays(np.hstack([boxes.center_xy - half_size_wh, boxes.center_xy + half_size_wh]))


def estimate_aspect_correction(boxes: Detections) -> np.ndarray:
    """Return the area-preserving (x, y) scale that gives the median of `boxes` the aspect ratio of a litchi."""
    size_wh = boxes.size_wh
    distortion = float(np.clip(np.median(size_wh[:, 1] / size_wh[:, 0]) / _LITCHI_ELONGATION, 0.55, 1.9))
    return np.array([distortion**0.5, distortion**-0.5])


def extract_cutout(image: ImageArray, polygon: np.ndarray, max_aspect_ratio: float = 1.25) -> ImageArray | None:
    """Return the RGBA cutout of an (N, 2) `polygon`, or None if it is small, truncated or not elliptical."""
    vertices = polygon.round().astype(np.int32)
    x, y, width, height = cv2.boundingRect(vertices)
    ellipse_fill_ratio = cv2.contourArea(vertices) / (np.pi / 4 * width * height)
    is_large = len(vertices) >= _MIN_CUTOUT_VERTICES and min(width, height) >= _MIN_CUTOUT_SIZE_PX
    is_inside = min(x, y) > 1 and x + width < image.shape[1] - 1 and y + height < image.shape[0] - 1
    is_elliptical = 1 / max_aspect_ratio < width / height < max_aspect_ratio and 0.85 < ellipse_fill_ratio < 1.08
    if not (is_large and is_inside and is_elliptical):
        return None
    alpha = cv2.fillPoly(np.zeros((height, width), np.uint8), [vertices - (x, y)], 255)
    alpha = cv2.erode(alpha, np.ones((3, 3), np.uint8), borderValue=0)
    return np.dstack([image[y : y + height, x : x + width], alpha])


def prepare_litchi_web(data_directory: Path, output_directory: Path) -> list[ImageArray]:
    """Write the training split of `litchi-web`, which was resized to squares, with its aspect ratios restored.

    Returns:
        RGBA cutouts of its unpeeled fruit.
    """
    cutouts = []
    for labeled_image in read_split(data_directory / "litchi-web", "train"):
        path, scale_xy = labeled_image.file.path, estimate_aspect_correction(labeled_image.boxes)
        image = labeled_image.file.decode()[0]
        image = cv2.resize(image, None, fx=scale_xy[0], fy=scale_xy[1], interpolation=cv2.INTER_CUBIC)
        save(output_directory, path.stem, image, enlarge_boxes(labeled_image.boxes.scale_and_translate(scale_xy)))
        candidates = _extract_polygon_cutouts(image, path.parents[1] / "labels" / f"{path.stem}.txt")
        cutouts += [cutout for cutout in candidates if _is_unpeeled(cutout)][:_MAX_LITCHI_CUTOUTS_PER_IMAGE]
    return cutouts


def prepare_mango_canopy(data_directory: Path, output_directory: Path) -> list[ImageArray]:
    """Write `mango-canopy` with a box for each connected component of its masks.

    Returns:
        RGBA cutouts of the components that are single, unoccluded fruit.
    """
    cutouts = []
    closing_kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (13, 13))
    for path in sorted((data_directory / "mango-canopy").glob("*.JPG")):
        mask = decode_mask(ImageFile.open(path.parent / "masks" / f"{path.stem}.jpg"), closing_kernel)
        boxes = extract_mask_boxes(mask, min_relative_area=0.12)
        image = ImageFile.open(path).decode()[0]
        save(output_directory, path.stem, image, enlarge_boxes(boxes, _MANGO_CANOPY_BOX_SCALE))
        for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            is_convex = cv2.contourArea(contour) > 0.95 * cv2.contourArea(cv2.convexHull(contour))
            if is_convex and (cutout := extract_cutout(image, contour[:, 0], max_aspect_ratio=1.7)) is not None:
                cutouts.append(cutout)
    return cutouts


def prepare(data_directory: Path, output_directory: Path, licensed_only: bool) -> None:
    """Write all derived training sets.

    Args:
        data_directory: The directory of the public datasets.
        output_directory: Gets a subdirectory for each derived set.
        licensed_only: Use nothing from `UNLICENSED_SETS`.
    """
    cv2.setNumThreads(0)  # OpenCV's thread pool does not survive a fork
    litchi_cutouts = prepare_litchi_web(data_directory, output_directory / "litchi-web")
    mango_cutouts = prepare_mango_canopy(data_directory, output_directory / "mango-canopy")
    berry_cutouts = litchi_cutouts if licensed_only else _extract_coffee_cutouts(data_directory)
    background_sets = [
        [
            (image.file.decode()[0], image.boxes)
            for image in read_training_images(data_directory / name)
            if len(image.boxes) <= _MAX_BACKGROUND_BOXES or name.startswith("mango")
        ]
        for name in _BACKGROUND_SETS
        if not (licensed_only and name in UNLICENSED_SETS)
    ]
    for name, generator, scene_count in (
        ("litchi", CopyPasteGenerator(litchi_cutouts, background_sets, 10, LITCHI_COLORS_RGB), 1800),
        ("mango", CopyPasteGenerator(mango_cutouts, background_sets, 4, OTHER_FRUIT_COLORS_RGB), 500),
        ("berry", CopyPasteGenerator(berry_cutouts, background_sets, 5, OTHER_FRUIT_COLORS_RGB), 900),
    ):
        _write_scenes(output_directory / f"{name}-pasted", partial(_create_pasted_scene, generator), scene_count)
    _write_scenes(output_directory / "synthetic", _create_synthetic_scene, 600)


def _extract_coffee_cutouts(data_directory: Path) -> list[ImageArray]:
    """Coffee berries are smooth and glossy, and resemble many other fruits once recolored."""
    cutouts = []
    for image in read_split(data_directory / "coffee", "train"):
        label_path = data_directory / "coffee/labels/train" / f"{image.file.path.stem}.txt"
        cutouts += _extract_polygon_cutouts(image.file.decode()[0], label_path)[:_MAX_COFFEE_CUTOUTS_PER_IMAGE]
    return cutouts


def _extract_polygon_cutouts(image: ImageArray, label_path: Path) -> list[ImageArray]:
    polygons = [np.array(line.split()[1:], float).reshape(-1, 2) for line in read_label_lines(label_path)]
    cutouts = (extract_cutout(image, polygon * image.shape[1::-1]) for polygon in polygons)
    return [cutout for cutout in cutouts if cutout is not None]


def _is_unpeeled(cutout: ImageArray) -> bool:
    """A peeled litchi is white: its blue channel is close to its red."""
    red, _, blue = cutout[cutout[..., 3] > 0, :3].T
    return bool(np.mean(blue > 0.8 * red) < 0.15)


def _create_pasted_scene(generator: CopyPasteGenerator, index: int) -> tuple[ImageArray, Detections]:
    image, background_boxes, pasted_boxes = generator.generate_scene(index)
    return image, Detections.concatenate([background_boxes, enlarge_boxes(pasted_boxes)])


def _create_synthetic_scene(index: int) -> tuple[ImageArray, Detections]:
    image, boxes = draw_scene(index)
    return image, enlarge_boxes(boxes)


def _write_scenes(
    directory: Path, create_scene: Callable[[int], tuple[ImageArray, Detections]], scene_count: int
) -> None:
    """Write the scenes from forked processes, which share the decoded source images."""
    process_count = cv2.getNumberOfCPUs()

    def write_shard(rank: int) -> None:
        for index in range(rank, scene_count, process_count):
            save(directory, f"scene{index}", *create_scene(index), _SCENE_JPEG_QUALITY)

    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=write_shard, args=(rank,)) for rank in range(process_count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        if process.exitcode:
            raise RuntimeError(f"{directory}: a scene writer exited with status {process.exitcode}")
