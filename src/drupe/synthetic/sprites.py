"""Rendering of single leaves and fruit."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from drupe.boxes.detections import FloatArray
from drupe.media.image import ImageArray

Point = tuple[float, float]

LIGHT_DIRECTION = (-0.25, -0.5, -0.83)  # unit vector towards the light in the camera frame: up, left and behind

_LEAF_MEAN_RGB, _LEAF_STD_RGB = (72, 116, 52), (10, 8, 10)
_MIDRIB_POINT_COUNT = 9
_TEXTURE_SHAPE = (18, 18)  # stretched over a fruit
_AMBIENT_GAIN, _DIFFUSE_GAIN, _SPECULAR_EXPONENT = 0.35, 0.7, 30


@dataclass(frozen=True)
class FruitStyle:
    """The appearance of a fruit species."""

    color_rgb: tuple[int, int, int]
    elongation: float  # height / width
    roughness: float  # standard deviation of the multiplicative texture
    gloss: float  # intensity of the specular highlight, from 0 to 1


FRUIT_STYLES = {
    "litchi": FruitStyle((205, 58, 62), 1.06, 0.13, 0.05),
    "mango": FruitStyle((176, 190, 92), 1.4, 0.01, 0.15),
    "apple": FruitStyle((205, 50, 45), 0.95, 0.02, 0.4),
    "cherry": FruitStyle((170, 160, 50), 0.97, 0.01, 0.5),
}


def paint_leaf(
    canvas: ImageArray, base_xy: Point, length_px: float, brightness: float, rng: Generator
) -> NDArray[np.int32]:
    """Paint a hanging leaf onto `canvas`, with one half brighter than the other.

    Returns:
        The leaf's contour, as (N, 2) pixel coordinates.
    """
    angle = rng.normal(np.pi / 2, 0.9)
    tangent, normal = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
    fractions = np.linspace(0, 1, _MIDRIB_POINT_COUNT)[:, None]
    midrib = base_xy + length_px * (fractions * tangent + rng.normal(0, 0.12) * fractions**2 * normal)
    half_width = length_px * rng.uniform(0.08, 0.16) * np.sin(np.pi * fractions**0.85) * normal
    contour = np.vstack([midrib + half_width, (midrib - half_width)[::-1]]).round().astype(np.int32)
    half_contour = np.vstack([midrib + half_width, midrib[::-1]]).round().astype(np.int32)
    color = brightness * rng.normal(_LEAF_MEAN_RGB, _LEAF_STD_RGB)
    cv2.fillPoly(canvas, [contour], color.tolist(), cv2.LINE_AA)
    cv2.fillPoly(canvas, [half_contour], (color * rng.uniform(1.1, 1.4)).tolist(), cv2.LINE_AA)
    return contour


def shade_fruit(incidence_cosine: FloatArray, style: FruitStyle, rng: Generator) -> FloatArray:
    """Return unclipped (H, W, 3) colors, given the (H, W) cosine between the surface normal and `LIGHT_DIRECTION`."""
    texture = cv2.resize(rng.normal(1, style.roughness, _TEXTURE_SHAPE), incidence_cosine.shape[::-1])
    color = style.color_rgb * rng.normal(1, 0.05, 3)
    diffuse = (_AMBIENT_GAIN + _DIFFUSE_GAIN * incidence_cosine) * texture
    specular = 255 * style.gloss * incidence_cosine**_SPECULAR_EXPONENT
    return diffuse[..., None] * color + specular[..., None]


def paint_fruit(canvas: ImageArray, center_xy: Point, size_px: float, style: FruitStyle, rng: Generator) -> list[float]:
    """Paint a shaded ellipsoid onto `canvas`.

    Returns:
        Its xyxy box, which has an area of `size_px` squared and is not clipped to the canvas.
    """
    radii_xy = size_px / 2 * np.array([style.elongation**-0.5, style.elongation**0.5])
    min_xy, max_xy = center_xy - radii_xy, center_xy + radii_xy
    (left, top), (right, bottom) = np.clip([min_xy - 1, max_xy + 2], 0, canvas.shape[1::-1]).astype(int)
    x = (np.arange(left, right)[None] + 0.5 - center_xy[0]) / radii_xy[0]
    y = (np.arange(top, bottom)[:, None] + 0.5 - center_xy[1]) / radii_xy[1]
    normalized_radius = np.hypot(x, y)
    if normalized_radius.size:
        z = -np.sqrt((1 - normalized_radius**2).clip(0))
        light_x, light_y, light_z = LIGHT_DIRECTION
        colors = shade_fruit((light_x * x + light_y * y + light_z * z).clip(0), style, rng)
        alpha = ((1 - normalized_radius) * radii_xy[0] + 0.5).clip(0, 1)[..., None]
        window = canvas[top:bottom, left:right]
        window[:] = (alpha * colors + (1 - alpha) * window).clip(0, 255)
    return [*min_xy, *max_xy]
