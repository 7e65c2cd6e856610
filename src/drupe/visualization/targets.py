"""An overlay of a frame's targets, with their outline, order, ID, distance, diameter and cut point."""

import cv2
import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import Detections, FloatArray
from drupe.camera.intrinsics import Intrinsics
from drupe.media.image import ImageArray
from drupe.picking.targets import LocateResult, Target
from drupe.visualization.detections import PALETTE, draw_rings, draw_text_line

_FIRST_TARGET_COLOR = PALETTE[2]
_TARGET_COLOR = PALETTE[0]
_SKIPPED_COLOR = (170, 170, 170)
_STALK_COLOR = (255, 255, 255)
_SUBPIXEL_BITS = 4
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_LINE_HEIGHT_PX = 22  # at a font scale of 1


def draw_targets(result: LocateResult, min_long_side: int = 1280) -> ImageArray:
    """Draw each target's outline and stalk, and skipped fruit in gray.

    Args:
        result: The targets and their frame.
        min_long_side: A frame whose long side has fewer pixels is upscaled to this.

    Returns:
        An RGB image with a legend below the frame. Its width and height are even, as video encoders require.
    """
    frame = result.frame
    scale = max(1.0, min_long_side / max(frame.size_wh))
    width, height = (2 * max(1, round(length * scale / 2)) for length in frame.size_wh)
    canvas = np.zeros((height + 2 * max(14, width // 80), width, 3), np.uint8)
    image, legend = canvas[:height], canvas[height:]
    cv2.resize(frame.color, (width, height), dst=image)

    skipped_boxes = Detections.from_arrays([fruit.xyxy for fruit in result.skipped]).scale_and_translate(scale)
    draw_rings(image, skipped_boxes, _SKIPPED_COLOR)
    if result.targets and frame.intrinsics:
        outlines_xy = scale * np.array([target.outline_xy for target in result.targets])
        _draw_outlines(image, outlines_xy[1:], _TARGET_COLOR)
        _draw_outlines(image, outlines_xy[:1], _FIRST_TARGET_COLOR)
        _draw_stalks(image, result.targets, frame.intrinsics, scale)
        boxes = Detections.from_arrays(np.hstack([outlines_xy.min(1), outlines_xy.max(1)]))
        _draw_target_labels(image, result.targets, boxes)

    id_note = " (#: ID)" if any(target.id for target in result.targets) else ""
    end_x = draw_text_line(legend, f"{len(result)} to pick, in order{id_note}", _TARGET_COLOR)
    end_x = draw_text_line(legend, f"{len(result.skipped)} skipped", _SKIPPED_COLOR, end_x)
    if any(target.stalk_source for target in result.targets):
        draw_text_line(legend, "x stalk", _STALK_COLOR, end_x)
    return canvas


def _draw_outlines(image: ImageArray, outlines_xy: FloatArray, color: tuple[int, int, int]) -> None:
    limit_px = 2 * max(image.shape)  # keeps the fixed-point coordinates within int32
    polygons = list(((outlines_xy.clip(-limit_px, limit_px) - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32))
    cv2.polylines(image, polygons, True, (0, 0, 0), 4, cv2.LINE_8, _SUBPIXEL_BITS)
    cv2.polylines(image, polygons, True, color, 2, cv2.LINE_AA, _SUBPIXEL_BITS)


def _draw_stalks(image: ImageArray, targets: list[Target], intrinsics: Intrinsics, scale: float) -> None:
    """Mark each cut point and each stalk end with a cross."""
    points_m = {point_m for target in targets if (point_m := target.cut_point_m or target.stalk_end_m)}
    x, y, z = np.reshape(list(points_m), (-1, 3)).T
    for point_xy in (scale * (np.column_stack(intrinsics.project(x / z, y / z)) + 0.5)).astype(int).tolist():
        for color, thickness in (((0, 0, 0), 5), (_STALK_COLOR, 2)):
            cv2.drawMarker(image, point_xy, color, cv2.MARKER_TILTED_CROSS, 14, thickness)


def _draw_target_labels(image: ImageArray, targets: list[Target], boxes: Detections) -> None:
    """Where labels would overlap, order numbers take priority, and earlier targets over later.

    A tracked target is labeled with its ID, and any other with its distance and diameter.
    """
    font_scale = max(0.4, image.shape[1] / 4000)
    occupied = np.zeros(image.shape[:2], bool)
    colors = [_FIRST_TARGET_COLOR, *[_TARGET_COLOR] * len(targets)]
    for index, (x, y) in enumerate(boxes.center_xy.tolist()):
        _draw_label(image, occupied, str(index + 1), [(x, y)], 1.3 * font_scale, colors[index])
    for target, (left, top, right, bottom), color in zip(targets, boxes.xyxy.tolist(), colors, strict=False):
        x, y, offset = (left + right) / 2, (top + bottom) / 2, _LINE_HEIGHT_PX * font_scale
        anchors_xy = [(x, bottom + offset), (x, top - offset), (right + 5 * offset, y), (left - 5 * offset, y)]
        text = f"{target.distance_m:.2f} m {target.diameter_mm:.0f} mm" if target.id is None else f"#{target.id}"
        _draw_label(image, occupied, text, anchors_xy, font_scale, color)


def _draw_label(
    image: ImageArray,
    occupied: NDArray[np.bool_],
    text: str,
    anchors_xy: list[tuple[float, float]],
    font_scale: float,
    color: tuple[int, int, int],
) -> None:
    """Center `text` on the first of `anchors_xy` where the `occupied` mask is clear, if any, and update the mask."""
    (width, height), _ = cv2.getTextSize(text, _FONT, font_scale, 1)
    for x, y in anchors_xy:
        left = max(min(round(x - width / 2), image.shape[1] - width - 2), 2)
        top = max(min(round(y - height / 2), image.shape[0] - height - 3), 2)
        region = np.s_[top - 2 : top + height + 3, left - 2 : left + width + 2]
        if not occupied[region].any():
            occupied[region] = True
            image[region] //= 4
            cv2.putText(image, text, (left, top + height), _FONT, font_scale, color, 1, cv2.LINE_AA)
            return
