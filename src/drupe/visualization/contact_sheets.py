"""Contact sheets: grids of thumbnails that show a dataset's labels or a model's worst errors."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from drupe.boxes.detections import Detections
from drupe.datasets.dataset import Dataset, sample_evenly
from drupe.evaluation.error_analysis import find_worst_errors
from drupe.evaluation.evaluator import Evaluation
from drupe.media.image import ImageArray, ImageFile
from drupe.media.pyramid import ImagePyramid
from drupe.visualization.detections import PALETTE, Color, draw_text_line, get_class_color

_COLUMN_COUNT = 6
_THUMBNAIL_SIZE_PX = 240
_GAP_PX = 4
_HEADING_HEIGHT_PX = 36
_CAPTION_HEIGHT_PX = 18
_THICK_LINE_BOX_WIDTH_PX = 40  # wider boxes get a line of two pixels
_IMAGES_PER_SPLIT = 18
_ERRORS_PER_KIND = 12
_ERROR_WINDOW_SCALE = 2.5  # relative to the box's long side
_MIN_ERROR_WINDOW_PX = 48
_HEADING_COLOR, _CAPTION_COLOR = (255, 255, 255), (200, 200, 200)
_GROUND_TRUTH_COLOR, _PREDICTION_COLOR = (255, 255, 255), PALETTE[1]

_BoxLayers = Sequence[tuple[Detections, Color]]  # boxes with their RGB color, in drawing order


def draw_contact_sheet(dataset: Dataset) -> ImageArray:
    """Return an RGB image with up to 18 evenly sampled images of each split, and their boxes colored by class."""
    sections = {}
    for split, images in dataset.group_by_split().items():
        sample = sample_evenly(images, _IMAGES_PER_SPLIT)
        sections[f"{split}: {len(sample)} of {len(images)} photos"] = [
            _draw_thumbnail(image.file, np.array([0, 0, *image.file.size_wh]), _color_by_class(image.boxes))
            for image in sample
        ]
    return _compose_sheet(sections)


def draw_error_gallery(evaluation: Evaluation) -> ImageArray:
    """Return an RGB image with a crop around each of the 12 most severe errors of each kind."""
    sections = {}
    for kind, errors in find_worst_errors(evaluation.image_matches, evaluation.threshold, _ERRORS_PER_KIND).items():
        thumbnails = []
        for _, image_index, xyxy in errors:
            matches, box = evaluation.image_matches[image_index], Detections.from_arrays(xyxy)
            predictions = matches.predictions[matches.predictions.confidence >= evaluation.threshold]
            layers = (matches.ground_truth, _GROUND_TRUTH_COLOR), (predictions, _PREDICTION_COLOR)
            half_size = max(_ERROR_WINDOW_SCALE * float(box.size_wh.max()), _MIN_ERROR_WINDOW_PX) / 2
            window_xyxy = np.concatenate([box.center_xy[0] - half_size, box.center_xy[0] + half_size])
            thumbnails.append(_draw_thumbnail(evaluation.images[image_index].file, window_xyxy, layers))
        heading = f"{kind} (ground truth in white, predictions in pink)" if thumbnails else f"{kind}: none"
        sections[heading] = thumbnails
    return _compose_sheet(sections)


def _color_by_class(boxes: Detections) -> _BoxLayers:
    return [(boxes[boxes.class_id == class_id], get_class_color(class_id)) for class_id in np.unique(boxes.class_id)]


def _draw_thumbnail(image_file: ImageFile, window_xyxy: np.ndarray, layers: _BoxLayers) -> ImageArray:
    """Letterbox a window of the image into a square, with its boxes, and the file name below."""
    size = _THUMBNAIL_SIZE_PX
    scale = size / float((window_xyxy[2:] - window_xyxy[:2]).max())
    offset_xy = size / 2 - scale * (window_xyxy[:2] + window_xyxy[2:]) / 2
    level, level_scale = ImagePyramid(image_file).get_level(scale)
    thumbnail = np.zeros((size + _CAPTION_HEIGHT_PX, size, 3), np.uint8)
    affine = np.column_stack([np.eye(2) * scale / level_scale, offset_xy])
    thumbnail[:size] = cv2.warpAffine(level, affine, (size, size))
    for boxes, color in layers:
        for x1, y1, x2, y2 in boxes.scale_and_translate(scale, offset_xy).xyxy.round().astype(int).tolist():
            thickness = 2 if x2 - x1 > _THICK_LINE_BOX_WIDTH_PX else 1
            cv2.rectangle(thumbnail[:size], (x1, y1), (x2, y2), color, thickness)
    draw_text_line(thumbnail[size:], image_file.path.name.encode("ascii", "replace").decode(), _CAPTION_COLOR)
    return thumbnail


def _compose_sheet(thumbnails_by_heading: Mapping[str, list[ImageArray]]) -> ImageArray:
    width = _COLUMN_COUNT * (_THUMBNAIL_SIZE_PX + _GAP_PX)
    rows = []
    for heading, thumbnails in thumbnails_by_heading.items():
        rows.append(np.zeros((_HEADING_HEIGHT_PX, width, 3), np.uint8))
        draw_text_line(rows[-1], heading, _HEADING_COLOR)
        padded_thumbnails = [np.pad(thumbnail, ((0, _GAP_PX), (0, _GAP_PX), (0, 0))) for thumbnail in thumbnails]
        for start in range(0, len(thumbnails), _COLUMN_COUNT):
            row = np.hstack(padded_thumbnails[start : start + _COLUMN_COUNT])
            rows.append(np.pad(row, ((0, 0), (0, width - row.shape[1]), (0, 0))))
    return np.vstack(rows)
