"""Drawing of detections, regions and captions on images."""

from collections.abc import Sequence

import cv2
import numpy as np

from drupe.boxes.detections import Detections
from drupe.detection.detector import Detector
from drupe.detection.region import Region
from drupe.detection.ripeness import count_by_stage
from drupe.media.image import ImageArray
from drupe.media.pyramid import ImagePyramid

Color = tuple[int, int, int]  # RGB

# Class colors, chosen to contrast with foliage and fruit.
PALETTE = ((0, 240, 255), (255, 80, 255), (255, 235, 0), (255, 255, 255), (255, 140, 0), (120, 140, 255))
# Ripeness stage colors: each contrasts with the skin of its stage, also for viewers with red-green color blindness.
STAGE_COLORS = {"unripe": (70, 150, 255), "turning": (255, 235, 0), "ripe": (255, 255, 255)}

_WARNING_COLOR = (255, 190, 0)
_PLAIN_TEXT_COLOR = (200, 200, 200)
_OUTLINE_COLOR = (0, 0, 0)
# Of an overlay's long side.
_MIN_OVERLAY_SIZE_PX = 640
_TARGET_OVERLAY_SIZE_PX = 1500
_MAX_OVERLAY_SIZE_PX = 16_000
_MIN_LEGIBLE_BOX_SIZE_PX = 20
_SUBPIXEL_BITS = 3  # fractional bits of OpenCV's fixed-point coordinates


def draw_overlay(
    image: ImagePyramid, detections: Detections, detector: Detector, warnings: Sequence[str] = ()
) -> ImageArray:
    """Draw a ring around each detection, and a footer with the warnings and the count of each class and stage.

    Boxes have no labels, so that dense clusters stay legible. A large image is downscaled only as far as its median
    box stays legible.

    Args:
        image: The image, which is not modified.
        detections: Boxes in pixels of the original image.
        detector: Supplies the class names and the region.
        warnings: ASCII text for further lines of the footer.

    Returns:
        An RGBX array of shape (height, width, 4), which `encode_jpeg` encodes without a copy.
    """
    resized, scale = _resize_for_overlay(image, detections)
    height, width = resized.shape[:2]
    caption_height = max(28, width // 32)
    stage_counts = count_by_stage(detections.ripeness)
    has_stages = any(stage_counts.values())
    caption_bottom = height + caption_height * (1 + has_stages)
    warning_height = max(8, width // 36)  # so that the longest warning fits the width
    canvas = np.zeros((caption_bottom + len(warnings) * warning_height, width, 4), np.uint8)
    cv2.cvtColor(resized, cv2.COLOR_RGB2RGBA, dst=canvas[:height])
    draw_region(canvas[:height], detector.region)
    draw_detections(canvas[:height], detections.scale_and_translate(scale))
    text_x = 0
    for class_id, name in enumerate(detector.classes):
        count = np.count_nonzero(detections.class_id == class_id)
        caption = f"{count} {name if name.isascii() else f'of class {class_id}'}"
        color = _PLAIN_TEXT_COLOR if _is_colored_by_stage(detections, class_id) else get_class_color(class_id)
        text_x = draw_text_line(canvas[height:][:caption_height], caption, color, text_x)
    if has_stages:
        _draw_stage_legend(canvas[height + caption_height : caption_bottom], stage_counts)
    for index, warning in enumerate(warnings):
        draw_text_line(canvas[caption_bottom + index * warning_height :][:warning_height], warning, _WARNING_COLOR)
    return canvas


def get_class_color(class_id: int) -> Color:
    """Return the class's color. The palette repeats after its last color."""
    return PALETTE[class_id % len(PALETTE)]


def draw_detections(canvas: ImageArray, detections: Detections) -> None:
    """Draw each box's ring in the color of its ripeness stage, or else of its class, in place."""
    if (ripeness := detections.ripeness) is not None:
        for stage, color in STAGE_COLORS.items():
            draw_rings(canvas, detections[ripeness == stage], color)
        detections = detections[~ripeness.astype(bool)]
    for class_id in sorted(set(detections.class_id.tolist())):
        draw_rings(canvas, detections[detections.class_id == class_id], get_class_color(class_id))


def draw_rings(canvas: ImageArray, detections: Detections, color: Color) -> None:
    """Draw each box's inscribed ellipse with a black outline, in place. The thickness follows the median box size."""
    if not len(detections):
        return
    centers = ((detections.center_xy - 0.5) * 2**_SUBPIXEL_BITS).astype(int).tolist()
    semi_axes = ((detections.size_wh / 2 + 1) * 2**_SUBPIXEL_BITS).astype(int).tolist()
    thickness = int(np.clip(np.median(detections.side) / 20, 2, 5))
    strokes = (_OUTLINE_COLOR, thickness + 1, cv2.LINE_8), (color, thickness, cv2.LINE_AA)
    for stroke_color, stroke_thickness, line_type in strokes:
        for center, axes in zip(centers, semi_axes, strict=True):
            cv2.ellipse(canvas, center, axes, 0, 0, 360, stroke_color, stroke_thickness, line_type, _SUBPIXEL_BITS)


def draw_region(canvas: ImageArray, region: Region | None) -> None:
    """Halve the brightness outside `region`, in place."""
    if region:
        outside_mask = np.ones(canvas.shape[:2], np.uint8)
        cv2.fillPoly(outside_mask, [region.get_polygon_xy((canvas.shape[1], canvas.shape[0]))], (0,))
        np.right_shift(canvas, outside_mask[..., None], out=canvas)


def draw_text_line(canvas: ImageArray, text: str, color: Color, x: int = 0) -> int:
    """Draw ASCII `text` from column `x`, scaled to the height of `canvas`. Returns the `x` for the next text."""
    height = len(canvas)
    font, font_scale, thickness = cv2.FONT_HERSHEY_SIMPLEX, height / 42, max(1, height // 24)
    cv2.putText(canvas, text, (x + height // 3, height * 3 // 4), font, font_scale, color, thickness, cv2.LINE_AA)
    return x + cv2.getTextSize(text, font, font_scale, thickness)[0][0] + height


def _is_colored_by_stage(detections: Detections, class_id: int) -> bool:
    return detections.ripeness is not None and any(detections.ripeness[detections.class_id == class_id])


def _draw_stage_legend(canvas: ImageArray, stage_counts: dict[str, int]) -> None:
    """Draw a ring and a count for each stage, in a line whose height is reduced until it fits the width."""
    captions = {stage: f"{count} {stage}" for stage, count in stage_counts.items()}
    character_count = sum(len(caption) + 4 for caption in captions.values())
    line = canvas[: max(1, 2 * canvas.shape[1] // character_count)]
    size, x = len(line), 0
    for stage, caption in captions.items():
        draw_rings(
            line, Detections.from_arrays(np.array([0.4, 0.3, 0.85, 0.75]) * size + [x, 0, x, 0]), STAGE_COLORS[stage]
        )
        x = draw_text_line(line, caption, STAGE_COLORS[stage], x + 3 * size // 4) - size // 3


def _resize_for_overlay(image: ImagePyramid, detections: Detections) -> tuple[ImageArray, float]:
    long_side = max(image.size_wh)
    if long_side < _MIN_OVERLAY_SIZE_PX:
        scale = _MIN_OVERLAY_SIZE_PX / long_side
        return image.resize(scale), scale
    median_box_size = float(np.median(detections.side)) if len(detections) else np.inf
    min_scale = max(_TARGET_OVERLAY_SIZE_PX / long_side, _MIN_LEGIBLE_BOX_SIZE_PX / median_box_size)
    return image.get_level(min(min_scale, _MAX_OVERLAY_SIZE_PX / long_side))
