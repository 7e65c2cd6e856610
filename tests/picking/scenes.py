"""Scenes with known geometry, for the tests of localization."""

import json
from typing import NamedTuple

import numpy as np
from support import create_rgbd_scene, save_image, save_text

from drupe import Frame, Intrinsics
from drupe.camera.calibration_reader import read_intrinsics
from drupe.picking.measurement.ellipsoid_fit import Ellipsoids
from drupe.picking.measurement.polar_sampling import sample_polar_patches
from drupe.synthetic.rgbd_scene import SyntheticCamera

PINHOLE = Intrinsics(fx=300, fy=300, cx=159.5, cy=119.5, size_wh=(320, 240))
FRUIT_RGB = (200, 50, 40)
FOLIAGE_RGB = (60, 130, 50)

SMALL_CAMERA = SyntheticCamera((320, 240), 305)
SMALL_INTRINSICS = read_intrinsics(SMALL_CAMERA.to_dict())
LITCHI_COUNT = 6
LITCHI_DISTANCE_M = 0.27


class AnalyticImage(NamedTuple):
    color: np.ndarray
    depth_m: np.ndarray
    mask: np.ndarray

    def compute_box(self, scale=1.0):
        """The mask's bounding box as (1, 4) xyxy, scaled about its center."""
        y, x = np.nonzero(self.mask)
        corners = np.array([[x.min(), y.min()], [x.max() + 1, y.max() + 1]])
        return (corners.mean(0) + scale * (corners - corners.mean(0))).reshape(1, 4).astype(np.float32)

    def sample_patches(self, box_scale=1.0):
        return sample_polar_patches(self.compute_box(box_scale), self.color, self.depth_m, 1.0, PINHOLE)


def render_ellipsoid(center_m=(0, 0, 0.5), semi_axes_m=0.04, roll=0.0, *, fruit_rgb=FRUIT_RGB, wall_rgb=FOLIAGE_RGB):
    """Ray-trace a flat-colored ellipsoid, rolled about z from +x toward +y, 0.3 m in front of a wall. No noise."""
    v, u = np.indices(PINHOLE.size_wh[::-1])
    rays = np.dstack([(u - PINHOLE.cx) / PINHOLE.fx, (v - PINHOLE.cy) / PINHOLE.fy, np.ones(u.shape)])
    cos, sin = np.cos(roll), np.sin(roll)
    to_unit_sphere = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) / semi_axes_m
    rays, center = rays @ to_unit_sphere, center_m @ to_unit_sphere
    quadratic, linear = np.vecdot(rays, rays), rays @ center
    discriminant = linear**2 - quadratic * (center @ center - 1)
    mask = discriminant > 0
    depth_m = np.where(mask, (linear - np.sqrt(discriminant.clip(0))) / quadratic, center_m[2] + 0.3)
    color = np.array([wall_rgb, fruit_rgb], np.uint8).take(mask.view(np.uint8), 0)
    return AnalyticImage(color, depth_m.astype(np.float32), mask)


def add_occluder(image, first_column, rgb=FOLIAGE_RGB, depth_m=0.38):
    """Cover the image from `first_column` to its right edge, in place."""
    image.color[:, first_column:], image.depth_m[:, first_column:] = rgb, depth_m
    return image


def create_spheres(positions_m, diameters_mm=80.0):
    """Valid measurements of spheres at `positions_m`."""
    spheres = Ellipsoids.create_unmeasured(len(positions_m))
    spheres.position_m[:], spheres.size_mm[:] = positions_m, np.reshape(diameters_mm, (-1, 1))
    spheres.is_depth_distinct[:], spheres.skip_reason[:] = True, ""
    return spheres


def create_litchi_scene():
    """A shared scene and its view, in which the stub runtime detects every fruit."""
    return create_rgbd_scene("litchi", LITCHI_COUNT, LITCHI_DISTANCE_M, occlusion_probability=0, camera=SMALL_CAMERA)


def create_frame(view, **fields):
    return Frame(view.color, view.depth_mm, SMALL_INTRINSICS, **fields)


def save_litchi_recording(directory, frame_names):
    """Write the litchi scene as `color/NAME.png` and `depth/NAME.png` for each name, with `intrinsics.json`."""
    view = create_litchi_scene()[1]
    for subdirectory, image in (("color", view.color), ("depth", view.depth_mm)):
        encoded = save_image(directory / subdirectory / f"{frame_names[0]}.png", image, compress_level=1).read_bytes()
        for name in frame_names[1:]:
            (directory / subdirectory / f"{name}.png").write_bytes(encoded)
    save_text(directory / "intrinsics.json", json.dumps(SMALL_CAMERA.to_dict()))
    return directory
