import csv
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from picking.scenes import FRUIT_RGB, LITCHI_COUNT, PINHOLE, SMALL_INTRINSICS, create_litchi_scene, render_ellipsoid
from PIL import Image
from support import DATA_DIRECTORY, compute_center_errors_mm, create_rgbd_scene, requires_data, save_image

import drupe
from drupe import Detections, DrupeError
from drupe.boxes.iou import compute_iou
from drupe.errors import UsageError
from drupe.synthetic.rgbd_scene import RgbdScene, SyntheticCamera

INTRINSICS = SyntheticCamera().to_dict()
APPLE_COUNT = 8


def get_positions_m(result):
    return np.reshape([target.position_m for target in result.targets], (-1, 3))


def get_skip_reasons(result):
    return [fruit.reason for fruit in result.skipped]


def compute_max_error_mm(result, view):
    return compute_center_errors_mm(get_positions_m(result), view.center_m).max()


def enlarge_boxes(boxes, factor):
    half_size_wh = boxes.size_wh * factor / 2
    return Detections.from_arrays(np.hstack([boxes.center_xy - half_size_wh, boxes.center_xy + half_size_wh]))


def locate_in_view(detector, view, **overrides):
    """Call `locate` on a synthetic view, by default with its ground-truth boxes."""
    arguments = {"color": view.color, "depth": view.depth_mm, "intrinsics": INTRINSICS, "detections": view.boxes}
    return drupe.locate(detector, **(arguments | overrides))


@pytest.fixture
def view():
    """Eight apples at 1 m, with no leaves in front of them."""
    return create_rgbd_scene(occlusion_probability=0)[1]


@pytest.mark.parametrize("fruit", ["apple", "mango", "litchi"])
def test_locate_centers_are_within_10_mm_despite_noise_holes_and_leaves(fruit):
    detector, errors_mm, ground_truth_count = drupe.load(fruit), [], 0
    for seed, distance_m in enumerate((0.3, 0.5, 1, 1.5, 2), 600):
        view = RgbdScene(fruit, 16, distance_m, seed).render()
        result = drupe.locate(detector, view.color, view.depth_mm, INTRINSICS)
        errors_mm.extend(compute_center_errors_mm(get_positions_m(result), view.center_m))
        ground_truth_count += len(view.boxes)
    assert len(errors_mm) > 0.7 * ground_truth_count
    assert np.percentile(errors_mm, 95) < 10


@pytest.mark.parametrize("box_scale", [1, 1.15, 1.3])
@pytest.mark.parametrize(
    "camera", [SyntheticCamera(), SyntheticCamera(focal_px=380, distortion=(-0.18, 0.04, 0.003, -0.002, 0))]
)
def test_locate_size_is_independent_of_box_scale_and_distortion(apple_detector, camera, box_scale):
    scene, view = create_rgbd_scene(distance_m=0.6, occlusion_probability=0, camera=camera)
    result = locate_in_view(
        apple_detector, view, intrinsics=camera.to_dict(), detections=enlarge_boxes(view.boxes, box_scale)
    )
    assert len(result) == APPLE_COUNT
    assert compute_max_error_mm(result, view) < 4
    diameters_mm = sorted(target.diameter_mm for target in result.targets)
    assert diameters_mm == pytest.approx(sorted(2000 * scene.radii_m.max(1)), abs=3)


def test_locate_measures_a_mango_and_applies_the_mass_model(mango_detector):
    scene, view = create_rgbd_scene("mango", 1, 0.6, 500, occlusion_probability=0)
    (target,) = locate_in_view(mango_detector, view).targets
    width_mm, length_mm, _ = 2000 * scene.radii_m[0]
    assert target.length_mm == pytest.approx(length_mm, rel=0.05)
    assert target.width_mm == pytest.approx(width_mm, rel=0.05)
    assert target.mass_g == pytest.approx(0.5472 * target.length_mm * target.width_mm**2 / 1000)
    (custom_target,) = locate_in_view(mango_detector, view, mass="2,3,0").targets
    assert custom_target.mass_g == pytest.approx(2 * (target.length_mm / 10) ** 3)


@pytest.mark.parametrize("seed", [500, 501, 502, 503])
def test_locate_mango_mass_is_within_10_percent_of_that_of_the_true_dimensions(mango_detector, seed):
    scene, view = create_rgbd_scene("mango", 1, 0.6, seed, occlusion_probability=0)
    (target,) = locate_in_view(mango_detector, view).targets
    width_cm, length_cm, thickness_cm = 200 * scene.radii_m[0]
    assert target.mass_g == pytest.approx(0.5472 * length_cm * width_cm * thickness_cm, rel=0.1)


@pytest.mark.parametrize("box_count", [APPLE_COUNT, 1])
@pytest.mark.parametrize("defect", ["hole", "leaf", "leaf in depth only", "background patch", "no background"])
def test_locate_is_robust_to_depth_defects(apple_detector, view, defect, box_count):
    color, depth, boxes = view.color.copy(), view.depth_mm.copy(), enlarge_boxes(view.boxes, 1.15)[:box_count]
    centers_xy, sizes_px = boxes.center_xy.astype(int), boxes.side.astype(int)
    for (x, y), size_px, center_m in zip(centers_xy, sizes_px, view.center_m[:box_count], strict=True):
        if defect == "hole":
            cv2.circle(depth, (x, y), size_px // 4, 0, cv2.FILLED)
        elif defect == "background patch":
            cv2.circle(depth, (x, y), size_px // 7, 1600, cv2.FILLED)
        elif defect.startswith("leaf"):
            leaf = (x, y), (int(0.65 * size_px), int(0.15 * size_px)), 60, 0, 360
            cv2.ellipse(depth, *leaf, 1000 * center_m[2] - 120, cv2.FILLED)
            if defect == "leaf":
                cv2.ellipse(color, *leaf, (70, 125, 60), cv2.FILLED)
    if defect == "no background":
        depth[depth > 1150] = 0
    result = locate_in_view(apple_detector, view, color=color, depth=depth, detections=boxes)
    assert len(result) == box_count
    assert compute_max_error_mm(result, view) < 5
    if defect.startswith("leaf"):
        assert np.median([target.hidden for target in result.targets]) == pytest.approx(0.42, abs=0.1)


@pytest.mark.parametrize(
    "missing_value", [np.uint16(0), np.uint16(65535), np.float32("nan"), np.float32("inf"), -np.ones(())]
)
def test_locate_skips_fruit_with_missing_depth(apple_detector, view, missing_value):
    result = locate_in_view(apple_detector, view, depth=np.full((480, 640), missing_value))
    assert get_skip_reasons(result) == ["no_depth"] * APPLE_COUNT
    assert not result.targets


def test_locate_skips_a_fruit_that_has_the_background_depth(apple_detector, view):
    depth, (left, top, right, bottom) = view.depth_mm.copy(), enlarge_boxes(view.boxes, 1.5).xyxy[0].clip(0).astype(int)
    depth[top:bottom, left:right] = 1700
    result = locate_in_view(apple_detector, view, depth=depth)
    assert result.skipped[0].xyxy == tuple(view.boxes.xyxy[0])
    assert result.skipped[0].reason == "wrong_size"
    assert compute_max_error_mm(result, view) < 5


def test_locate_handles_completely_flat_depth(apple_detector):
    scene, view = create_rgbd_scene(occlusion_probability=0)
    result = locate_in_view(apple_detector, view, depth=np.full((480, 640), 1000, np.uint16))
    assert get_positions_m(result)[:, 2] == pytest.approx([1.03] * APPLE_COUNT, abs=0.008)
    expected_mm = np.sort(2000 * scene.radii_m.max(1) * 1.03 / view.center_m[:, 2])
    assert np.abs(sorted(target.diameter_mm for target in result.targets) - expected_mm).mean() < 3


def test_locate_is_independent_of_the_depth_unit(apple_detector, view):
    depth_mm, expected_m = view.depth_mm, get_positions_m(locate_in_view(apple_detector, view))
    for depth, intrinsics, depth_unit in [
        (depth_mm.astype(np.float32) / 1000, INTRINSICS, None),
        (np.where(depth_mm, depth_mm / 1000, np.nan), INTRINSICS, None),
        (depth_mm.astype(float), INTRINSICS, "MM"),
        (depth_mm * 10, INTRINSICS, 0.0001),
        (depth_mm * 10, INTRINSICS | {"depth_scale": 10000}, None),
        (depth_mm.astype(">i4")[..., None], INTRINSICS | {"depth_scale": 0.001}, None),
    ]:
        result = locate_in_view(apple_detector, view, depth=depth, intrinsics=intrinsics, depth_unit=depth_unit)
        assert get_positions_m(result) == pytest.approx(expected_m, abs=3e-4)


def test_locate_gives_no_targets_with_the_wrong_depth_unit(apple_detector, view):
    with pytest.raises(DrupeError, match=r"depth.unit"):
        locate_in_view(apple_detector, view, depth=view.depth_mm.astype(float))
    for factor in (2, 4, 10):
        with pytest.raises(DrupeError, match=r"median apple would be.*depth.unit"):
            locate_in_view(apple_detector, view, depth=view.depth_mm * factor)
    lone_result = locate_in_view(apple_detector, view, depth=view.depth_mm * 4, detections=view.boxes[0])
    assert get_skip_reasons(lone_result) == ["wrong_size"]
    assert len(locate_in_view(apple_detector, view, depth=view.depth_mm * 2, size_mm=(100, 200))) == APPLE_COUNT


@pytest.mark.parametrize("box_count", [APPLE_COUNT, 1])
@pytest.mark.parametrize(("shift_yx", "is_aligned"), [((0, 3), True), ((0, 16), False), ((-16, 0), False)])
def test_locate_skips_all_fruit_when_depth_is_shifted(apple_detector, view, box_count, shift_yx, is_aligned):
    depth = np.roll(view.depth_mm, shift_yx, (0, 1))
    result = locate_in_view(apple_detector, view, depth=depth, detections=view.boxes[:box_count])
    assert len(result) == box_count * is_aligned


def test_locate_measures_detections_whose_class_is_not_the_models(apple_detector, view):
    detections = Detections.from_arrays(view.boxes.xyxy, class_id=[0, 7, -1, 0, 0, 0, 0, 0])
    result = locate_in_view(apple_detector, view, detections=detections)
    assert sorted(target.class_name for target in result.targets) == ["-1", "7", *["apple"] * 6]
    assert compute_max_error_mm(result, view) < 5


def test_locator_accepts_any_callable_that_returns_detections(view):
    detections = Detections.from_arrays(view.boxes.xyxy, [0.9] * 6 + [0.3] * 2, class_names=["mango"])
    result = locate_in_view(lambda color: detections, view, detections=None, confidence=0.5)
    assert len(result) == 6
    assert compute_max_error_mm(result, view) < 5
    assert all(target.mass_g for target in result.targets)
    assert not locate_in_view(lambda color: Detections.from_arrays(), view, detections=None).targets


@pytest.mark.parametrize(
    "detector", ["apple", lambda color: [[0, 0, 9, 9]], lambda color: Detections.from_arrays([0, 0, np.nan, 9])]
)
def test_locator_rejects_an_invalid_detector(view, detector):
    with pytest.raises(UsageError, match="detect"):
        locate_in_view(detector, view, detections=None)


def test_locate_filters_by_ripeness(stub_detector, apple_detector):
    view = create_litchi_scene()[1]
    stages = np.array(["ripe", "unripe", "turning", None, "ripe", "unripe"], object)
    inputs = stub_detector, view.color, view.depth_mm, SMALL_INTRINSICS
    expected = stub_detector.measure_ripeness(view.color, view.boxes).ripeness.tolist()
    assert sorted(target.ripeness for target in drupe.locate(*inputs, detections=view.boxes).targets) == sorted(
        expected
    )
    result = drupe.locate(*inputs, detections=replace(view.boxes, ripeness=stages), ripeness="ripe,turning")
    assert sorted(target.ripeness for target in result.targets) == ["ripe", "ripe", "turning"]
    assert get_skip_reasons(result) == ["unwanted_ripeness"] * 3
    with pytest.raises(UsageError, match="no ripeness stages"):
        drupe.Locator(apple_detector, ripeness="ripe")
    with pytest.raises(UsageError, match="ripeness must list"):
        drupe.Locator(stub_detector, ripeness="red")


def test_locate_rejects_mismatched_sizes_and_timestamps(apple_detector, view):
    with pytest.raises(DrupeError, match="align"):
        locate_in_view(apple_detector, view, depth=view.depth_mm[::2, ::2])
    with pytest.raises(DrupeError, match="33 ms"):
        locate_in_view(apple_detector, view, seconds=5.0, depth_seconds=5.033)
    assert len(locate_in_view(apple_detector, view, seconds=5.0, depth_seconds=5.01)) == APPLE_COUNT
    assert (
        len(locate_in_view(apple_detector, view, seconds=5.0, depth_seconds=5.033, max_skew_seconds=0.04))
        == APPLE_COUNT
    )


@pytest.mark.parametrize(
    ("color_name", "depth_name", "error_pattern"),
    [
        ("121804_color.jpg", "192424_depth.png", "121804"),
        ("1700000000.100.jpg", "1700000000.200.png", "100 ms"),
        ("a_Color_1700000000100.25.png", "a_Depth_1700000000104.75.png", None),
        ("color1.jpg", "depth2.png", None),
    ],
)
def test_locate_compares_the_timestamps_in_file_names(stub_detector, tmp_path, color_name, depth_name, error_pattern):
    depth_path = save_image(tmp_path / depth_name, np.zeros((150, 200), np.uint16))
    inputs = save_image(tmp_path / color_name), depth_path, {"fx": 200, "fy": 200, "cx": 100, "cy": 75}
    if error_pattern:
        with pytest.raises(DrupeError, match=error_pattern):
            drupe.locate(stub_detector, *inputs)
    else:
        assert not drupe.locate(stub_detector, *inputs).targets


def test_locate_accepts_pil_images_and_bgr_arrays(stub_detector):
    view = create_litchi_scene()[1]
    inputs = view.depth_mm, SMALL_INTRINSICS
    expected = drupe.locate(stub_detector, view.color, *inputs)
    assert len(expected) == LITCHI_COUNT
    assert drupe.locate(stub_detector, Image.fromarray(view.color), *inputs) == expected
    assert drupe.locate(stub_detector, view.color[..., ::-1], *inputs, channel_order="bgr") == expected


def test_locate_without_depth_uses_the_assumed_diameter(apple_detector):
    scene, view = create_rgbd_scene(occlusion_probability=0)
    result = locate_in_view(apple_detector, view, depth=None, assumed_diameter_mm=75)
    assert result.depth_unit_m is None
    assert [target.diameter_mm for target in result.targets] == pytest.approx([75] * APPLE_COUNT)
    expected_m = view.center_m * 0.0375 / scene.radii_m[:, :1]
    assert compute_center_errors_mm(get_positions_m(result), expected_m).max() < 50  # 5 % of the distance
    with pytest.raises(UsageError, match="assumed_diameter_mm is required"):
        locate_in_view(apple_detector, view, depth=None)


def test_locate_ignores_the_assumed_diameter_when_there_is_depth(apple_detector, view):
    assert locate_in_view(apple_detector, view, assumed_diameter_mm=200) == locate_in_view(apple_detector, view)


def test_locate_measures_occlusion_and_ranks_visible_fruit_first(apple_detector):
    view = create_rgbd_scene(count=20, occlusion_probability=0.6)[1]
    targets = locate_in_view(apple_detector, view).targets
    indices = [view.boxes.xyxy.tolist().index(list(target.xyxy)) for target in targets]
    occlusion_ratio = view.occlusion_ratio[indices]
    assert np.abs([target.hidden for target in targets] - occlusion_ratio).mean() < 0.06
    assert occlusion_ratio[:5].mean() < 0.1
    assert occlusion_ratio[-5:].mean() > 0.25


def test_locate_ranks_by_distance_and_confidence(apple_detector):
    images = [render_ellipsoid((x_m, 0, z_m)) for x_m, z_m in ((-0.2, 0.6), (0, 0.54), (0.2, 0.56))]
    color, depth_m = images[0].color, np.min([image.depth_m for image in images], 0)
    color[images[1].mask | images[2].mask] = FRUIT_RGB
    xyxy = np.vstack([image.compute_box() for image in images])
    for confidence, expected_x_m in (([1, 1, 1], [0, 0.2, -0.2]), ([1, 0.3, 1], [0.2, -0.2, 0])):
        result = drupe.locate(
            apple_detector, color, depth_m, PINHOLE, detections=Detections.from_arrays(xyxy, confidence)
        )
        assert get_positions_m(result)[:, 0] == pytest.approx(expected_x_m, abs=0.005)


def test_locate_skips_a_truncated_fruit(apple_detector, view):
    width = int(view.boxes.center_xy[:, 0].max()) + 3
    inputs = view.color[:, :width], view.depth_mm[:, :width], INTRINSICS | {"width": width}
    result = drupe.locate(apple_detector, *inputs, detections=view.boxes.clip_to_image((width, 480)))
    assert "at_edge" in get_skip_reasons(result)
    assert compute_max_error_mm(result, view) < 5


def test_locate_skips_duplicate_boxes(apple_detector, view):
    detections = Detections.concatenate([view.boxes, view.boxes[:2].scale_and_translate(1, 3)])
    result = locate_in_view(apple_detector, view, detections=detections)
    assert len(result) == APPLE_COUNT
    assert get_skip_reasons(result) == ["duplicate"] * 2


def test_locate_applies_reach_in_the_robot_frame(apple_detector, view):
    camera_to_robot = [[0, 0, 1, 0.2], [-1, 0, 0, 0], [0, -1, 0, 1], [0, 0, 0, 1]]  # the camera faces the robot's +x
    x, y, z = view.center_m.T
    reachable_m = np.column_stack([z + 0.2, -x, 1 - y])[y > 0]
    result = locate_in_view(apple_detector, view, transform=camera_to_robot, reach="0,-1,0,2,1,1")
    assert len(result) == len(reachable_m)
    assert compute_center_errors_mm([target.robot_m for target in result.targets], reachable_m).max() < 5
    assert set(get_skip_reasons(result)) == {"out_of_reach"}


@pytest.mark.parametrize(("reach", "expected_count"), [(0.5, 0), (2, APPLE_COUNT), ((1.5, 2), 0)])
def test_locate_applies_reach_in_the_camera_frame(apple_detector, view, reach, expected_count):
    assert len(locate_in_view(apple_detector, view, reach=reach)) == expected_count


def test_locate_size_filter_leaves_clearances_unchanged(apple_detector, view):
    large_targets = [target for target in locate_in_view(apple_detector, view).targets if target.diameter_mm > 75]
    assert 0 < len(large_targets) < APPLE_COUNT
    targets = locate_in_view(apple_detector, view, size_mm=(75, 120)).targets
    assert [target.to_dict() for target in targets] == [target.to_dict() for target in large_targets]


def test_locate_gives_finite_results_for_random_inputs(apple_detector):
    rng = np.random.default_rng(0)
    for box_count in (0, 1, 6, 40, 1000):
        color = rng.integers(0, rng.choice([1, 256]), (48, 64, 3), np.uint8)
        depth = rng.choice(np.array([0, 1, 300, 310, 900, 65535], np.uint16), (48, 64))
        boxes = Detections.from_arrays(rng.uniform(-10, 80, (box_count, 4)).round(-1)).scale_and_translate()
        with np.errstate(all="raise", under="ignore"):
            result = drupe.locate(
                apple_detector, color, depth, {"fx": 60, "fy": 60, "cx": 32, "cy": 24}, detections=boxes
            )
        json.dumps(result.to_dict(), allow_nan=False)
        assert len(result.targets) + len(result.skipped) == box_count
        assert (get_positions_m(result)[:, 2] > 0).all()


def test_locate_skips_all_fruit_when_depth_is_of_another_scene(apple_detector):
    view, other_view = (
        create_rgbd_scene(count=20, occlusion_probability=0.6)[1],
        create_rgbd_scene(count=20, seed=501)[1],
    )
    result = locate_in_view(apple_detector, view, depth=other_view.depth_mm)
    assert not result.targets
    assert "misaligned" in get_skip_reasons(result)


@requires_data
def test_locate_diameters_of_real_apples_match_calipers(apple_detector):
    directory, errors_mm, apple_count = DATA_DIRECTORY / "apple-rgbd", [], 0
    caliper_rows = csv.DictReader((directory / "callipers.csv").read_text().splitlines(), delimiter=";")
    length_mm_by_id = {row["fruit_id"]: float(row["lab.axis_01_mm"]) for row in caliper_rows}
    for capture in ("121804", "192424"):
        paths = (directory / name for name in (f"{capture}_color.jpg", f"{capture}_depth.png", "intrinsics.json"))
        targets = drupe.locate(apple_detector, *paths).targets
        for fruit_id, *box in list(csv.reader((directory / f"{capture}_boxes.csv").read_text().splitlines()))[1:]:
            if "BALL" in fruit_id:
                continue
            apple_count += 1
            iou = compute_iou(np.array(box, float), np.array([target.xyxy for target in targets]))
            if iou.max() > 0.3:
                errors_mm.append(abs(targets[iou.argmax()].diameter_mm - length_mm_by_id[fruit_id]))
    assert len(errors_mm) >= 0.85 * apple_count
    assert np.mean(errors_mm) <= 7


@requires_data
def test_locate_fits_one_apple_in_a_box_that_includes_its_neighbors(apple_detector):
    directory, loose_xyxy = DATA_DIRECTORY / "apple-rgbd", (945, 219, 1013, 298)  # around an apple of 80 mm
    xyxy = np.loadtxt(directory / "121804_boxes.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3, 4))
    xyxy = np.vstack([loose_xyxy, xyxy[compute_iou(np.array(loose_xyxy, float), xyxy).ravel() < 0.2]])
    paths = (directory / name for name in ("121804_color.jpg", "121804_depth.png", "intrinsics.json"))
    targets = drupe.locate(apple_detector, *paths, detections=Detections.from_arrays(xyxy)).targets
    assert [target.diameter_mm for target in targets if target.xyxy == loose_xyxy] == [pytest.approx(80, abs=8)]


def test_locate_divides_the_cards_box_looseness_out_of_the_detectors_boxes(view):
    detector = drupe.load("apple")
    detector.card = replace(detector.card, box_looseness=1.6)
    loose_boxes = replace(enlarge_boxes(view.boxes, 1.6), class_names=("apple",))
    actual, expected = (locate_in_view(detector, view, detections=boxes) for boxes in (loose_boxes, view.boxes))
    assert len(expected.targets) == APPLE_COUNT
    np.testing.assert_allclose(get_positions_m(actual), get_positions_m(expected), atol=1e-4)
