"""Binary, semantic and instance segmentation masks, named after their images."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from drupe.boxes.detections import Detections
from drupe.datasets.builder import DatasetBuilder
from drupe.datasets.file_index import FileIndex
from drupe.datasets.shapes import DEFAULT_CLASS_NAME, Label
from drupe.media.image import ImageFile

_JPEG_BACKGROUND_LEVEL = 60  # compression artifacts stay below this gray level
_LONG_SIDE_PER_CLOSING_RADIUS = 800  # bridges the gap that a twig leaves across a fruit
_VOID_INDEX = 255  # Pascal VOC's palette index for the border of an object
_MIN_BACKGROUND_FRACTION = 0.1  # of the border pixels, for 0 to be the background value
_MAX_COMPONENTS_PER_INSTANCE = 2  # on average; more means that the values are classes
_MIN_INSTANCE_FILL = 0.2  # of the box around all components of one value
_REPAIR_DESCRIPTION = "blobs became boxes; touching fruit merges and half-hidden fruit splits, so they are not counts"


def find_label_files(file_index: FileIndex) -> list[Path]:
    """Return the masks that are named after an image, except Pascal VOC's class masks beside its object masks."""
    paths = [path for path in file_index.mask_paths if file_index.has_image(path.stem)]
    object_stems = {path.stem for path in paths if "SegmentationObject" in path.parts}
    return [path for path in paths if "SegmentationClass" not in path.parts or path.stem not in object_stems]


def read_labels(builder: DatasetBuilder, label_paths: list[Path]) -> None:
    """Add each mask's image to `builder`, with a box for each instance or else for each connected component."""
    for path in label_paths:
        with builder.skip_on_error(path):
            image_file, mask_file = builder.claim_image(path), ImageFile.open(path)
            kernel_size = 1 + 2 * (max(mask_file.size_wh) // _LONG_SIDE_PER_CLOSING_RADIUS)
            closing_kernel = np.ones((kernel_size, kernel_size), np.uint8)
            if mask_file.suffix == ".jpg":
                values: NDArray[np.integer] = decode_mask(mask_file, closing_kernel)
                boxes, has_instances = extract_mask_boxes(values.view(np.uint8)), False
            else:
                values = _read_mask_values(path)
                boxes, has_instances = _extract_value_boxes(values, closing_kernel)
            labels = [Label(str(path), DEFAULT_CLASS_NAME, xyxy) for xyxy in boxes.xyxy.tolist()]
            builder.add_image(image_file, labels, path, (values.shape[1], values.shape[0]))
            if not has_instances:
                builder.record_repair(path, _REPAIR_DESCRIPTION)


def decode_mask(mask_file: ImageFile, closing_kernel: np.ndarray) -> NDArray[np.uint8]:
    """Return an (H, W) mask of zeros and ones, after a morphological closing with `closing_kernel`."""
    is_foreground = mask_file.decode()[0].max(2) > (_JPEG_BACKGROUND_LEVEL if mask_file.suffix == ".jpg" else 0)
    return np.asarray(cv2.morphologyEx(is_foreground.view(np.uint8), cv2.MORPH_CLOSE, closing_kernel), np.uint8)


def extract_mask_boxes(mask: NDArray[np.uint8], min_relative_area: float = 0.1) -> Detections:
    """Return the bounding boxes of the connected components of `mask`.

    Args:
        mask: An (H, W) array that is nonzero in the foreground.
        min_relative_area: Components smaller than this fraction of the median component's area are dropped.
    """
    statistics = cv2.connectedComponentsWithStats(mask)[2][1:]  # component 0 is the background
    if not len(statistics):
        return Detections.from_arrays()
    areas = statistics[:, cv2.CC_STAT_AREA]
    x, y, width, height, _ = statistics[areas >= min_relative_area * np.median(areas)].T
    return Detections.from_arrays(np.column_stack([x, y, x + width, y + height]))


def _read_mask_values(path: Path) -> NDArray[np.int32]:
    """Return an (H, W) array with one value for each gray level, palette index or color, and 0 for the background."""
    with Image.open(path) as image:
        alpha = np.asarray(image.convert("RGBA").getchannel("A")) if image.has_transparency_data else None
        if len(image.getbands()) == 1:
            values = np.array(image).astype(np.int32)
        else:
            values = np.array(image.convert("RGB").convert("RGBX")).view("<i4")[..., 0] & 0xFFFFFF
        if image.mode == "P" and ((values > 0) & (values < _VOID_INDEX)).any():
            values[values == _VOID_INDEX] = 0
    if alpha is not None and not alpha.all():
        return np.where(alpha > 0, values + 1, 0)
    border = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    if np.mean(border == 0) < _MIN_BACKGROUND_FRACTION:
        border_values, pixel_counts = np.unique(border, return_counts=True)
        values ^= border_values[pixel_counts.argmax()]
    return values


def _extract_value_boxes(values: NDArray[np.integer], closing_kernel: np.ndarray) -> tuple[Detections, bool]:
    """Return the boxes of a lossless mask, and whether each of its values is one instance."""

    def extract_boxes(mask: NDArray[np.bool_]) -> Detections:
        return extract_mask_boxes(np.asarray(cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, closing_kernel)))

    is_foreground = values != 0
    all_values = np.unique(values[is_foreground])
    solid_values = all_values
    if len(all_values) > 1:  # anti-aliasing and noise give values that fill no 3 × 3 block
        image, kernel = values.astype(np.float32), np.ones((3, 3), np.uint8)
        solid_values = np.unique(values[is_foreground & (cv2.erode(image, kernel) == cv2.dilate(image, kernel))])
    if len(solid_values) < 2 or 2 * len(solid_values) < len(all_values):
        return extract_boxes(is_foreground), False
    ys, xs = np.nonzero(is_foreground)
    foreground_values = values[ys, xs]
    components, instances = [], []
    for value in solid_values:
        pixel_indices = np.flatnonzero(foreground_values == value)
        value_xs, value_ys = xs[pixel_indices], ys[pixel_indices]
        left, top, right, bottom = value_xs.min(), value_ys.min(), value_xs.max() + 1, value_ys.max() + 1
        components.append(
            extract_boxes(values[top:bottom, left:right] == value).scale_and_translate((1, 1), (left, top))
        )
        is_compact = len(pixel_indices) >= _MIN_INSTANCE_FILL * (right - left) * (bottom - top)
        instances.append(Detections.from_arrays([[left, top, right, bottom]]) if is_compact else components[-1])
    has_instances = sum(map(len, components)) <= _MAX_COMPONENTS_PER_INSTANCE * len(solid_values)
    return Detections.concatenate(instances if has_instances else components), has_instances
