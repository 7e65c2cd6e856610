"""The picking part of `drupe demo`: a synthetic RGB-D frame and its targets."""

import io

import numpy as np
from PIL import Image

from drupe.camera.frame import read_frame
from drupe.cli.console import print_message, print_table
from drupe.detection.detector import Detector
from drupe.io.atomic import encode_json
from drupe.io.output_directory import OutputDirectory
from drupe.media.encoding import encode_jpeg
from drupe.picking.locator import Locator
from drupe.picking.targets import TABLE_HEADER
from drupe.report.locate_results import write_locate_result
from drupe.synthetic.rgbd_scene import RgbdScene

_FRUIT_COUNT, _DISTANCE_M = 8, 0.4


def run_picking_demo(output_directory: OutputDirectory, detector: Detector) -> None:
    """Write a synthetic frame of litchi and its targets under `picking/`, and print them with the matching command."""
    scene = RgbdScene("litchi", _FRUIT_COUNT, _DISTANCE_M, occlusion_probability=0.3)
    view, depth_png = scene.render(), io.BytesIO()
    Image.fromarray(view.depth_mm).save(depth_png, "PNG")
    color_path = output_directory.write("picking/color.jpg", encode_jpeg(view.color))
    depth_path = output_directory.write("picking/depth.png", depth_png.getvalue())
    intrinsics_path = output_directory.write("picking/intrinsics.json", encode_json(scene.camera.to_dict()))
    result = Locator(detector)(read_frame(color_path, depth_path, intrinsics_path))
    write_locate_result(output_directory, "picking/color", result)

    print_message(f"\nA synthetic color and depth frame of {len(view.center_m)} litchi, located for a robot:")
    if result.targets:
        print_table(TABLE_HEADER, result.format_table_rows())
        positions_m = np.array([target.position_m for target in result.targets])
        errors_mm = 1000 * np.linalg.norm(positions_m[:, None] - view.center_m, axis=2).min(1)
        print_message(f"The largest error of a center is {errors_mm.max():.1f} mm.")
    print_message(" ".join(result.format_summary()))
    print_message(f'Try: drupe locate "{color_path}" "{depth_path}" --intrinsics "{intrinsics_path}" --fruit litchi')
