import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image
from support import save_image

import drupe
from drupe.detection.model_card import BUNDLED_FRUITS, resolve_model
from drupe.metrics.detection_metrics import ImageMatches, compute_metrics
from drupe.synthetic.canopy import draw_canopy

IMAGE, GROUND_TRUTH = draw_canopy("litchi", 12, (320, 240), 28)
INVERSE_TRANSFORM_BY_ORIENTATION = {
    1: np.asarray,
    2: np.fliplr,
    3: lambda image: np.rot90(image, 2),
    4: np.flipud,
    5: lambda image: image.swapaxes(0, 1),
    6: np.rot90,
    7: lambda image: np.rot90(image, 2).swapaxes(0, 1),
    8: lambda image: np.rot90(image, -1),
}


@pytest.fixture
def stub_detector(stub_runtime):
    return drupe.load("litchi")


@pytest.fixture
def network_inputs(monkeypatch, stub_runtime):
    """Records the image of every inference pass."""
    images = []

    def record_pass(runtime, image, *arguments):
        images.append(image)
        return drupe.Detections.from_arrays([[0, 0, 30, 30]])

    monkeypatch.setattr("drupe.detection.detector.run_tiled_inference", record_pass)
    return images


@pytest.mark.parametrize("orientation", range(1, 9))
def test_detect_returns_exif_oriented_coordinates(stub_detector, tmp_path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = save_image(tmp_path / "tree.jpg", INVERSE_TRANSFORM_BY_ORIENTATION[orientation](IMAGE), exif=exif)
    assert compute_metrics([ImageMatches(stub_detector.detect(path), GROUND_TRUTH)], 0).f1 == 1


@pytest.mark.parametrize("sequence_type", [list, tuple])
@pytest.mark.parametrize("channel_order", ["rgb", "bgr"])
def test_detect_accepts_a_sequence_of_mixed_sources(stub_detector, tmp_path, channel_order, sequence_type):
    path = save_image(tmp_path / "tree.png", IMAGE)
    sources = [
        path,
        str(path),
        Image.fromarray(IMAGE).convert("RGBA"),
        IMAGE[..., :: 1 if channel_order == "rgb" else -1],
    ]
    expected = stub_detector.detect(IMAGE)
    results = stub_detector.detect(sequence_type(sources), channel_order=channel_order)
    assert len(expected) == len(GROUND_TRUTH)
    assert [detections.xyxy.tolist() for detections in results] == [expected.xyxy.tolist()] * len(sources)


def test_detect_returns_empty_list_for_empty_list(stub_detector):
    assert stub_detector.detect([]) == []


def test_detect_with_warnings_returns_the_boxes_of_detect(stub_detector):
    detections, warnings = stub_detector.detect_with_warnings(IMAGE[..., ::-1], channel_order="bgr")
    np.testing.assert_array_equal(detections.xyxy, stub_detector.detect(IMAGE).xyxy)
    assert warnings == []


@pytest.mark.parametrize("image", [IMAGE[..., 0], None, [[1, 2, 3]], "missing.jpg", [IMAGE, "missing.jpg"]])
def test_detect_rejects_invalid_image(stub_detector, image):
    with pytest.raises(drupe.DrupeError, match=r"RGB|missing\.jpg"):
        stub_detector.detect(image)


@pytest.mark.parametrize("confidence", [0, 1.5, float("nan")])
def test_detect_rejects_invalid_confidence(stub_detector, confidence):
    with pytest.raises(drupe.DrupeError, match=f"confidence must be .* got {confidence}"):
        stub_detector.detect(IMAGE, confidence)


def test_lower_threshold_only_adds_boxes(litchi_detector):
    expected, detections = litchi_detector.detect(IMAGE), litchi_detector.detect(IMAGE, confidence=0.01)
    assert len(detections) > len(expected)
    above_threshold = detections[detections.confidence >= litchi_detector.card.threshold]
    np.testing.assert_allclose(above_threshold.xyxy, expected.xyxy, atol=1e-3)


def test_detect_is_thread_safe_and_does_not_modify_arrays(litchi_detector):
    images = [IMAGE[:, : 230 + 16 * index].copy() for index in range(6)]
    expected = litchi_detector.detect(images)
    with ThreadPoolExecutor(3) as executor:
        results = list(executor.map(litchi_detector.detect, images * 10))
    for detections, expected_detections in zip(results, expected * 10, strict=True):
        np.testing.assert_allclose(detections.xyxy, expected_detections.xyxy, atol=1e-3)
    for image in images:
        np.testing.assert_array_equal(image, IMAGE[:, : image.shape[1]])


@pytest.mark.parametrize(("options", "variant_count"), [({}, 1), ({"flip": True}, 2), ({"accurate": True}, 4)])
def test_hurried_copy_skips_the_extra_pass(network_inputs, options, variant_count):
    detector = drupe.load("litchi", **options)
    detector.hurried().detect(IMAGE)
    hurried_pass_count = len(network_inputs)
    network_inputs.clear()
    detector.detect(IMAGE)
    assert len(network_inputs) == hurried_pass_count + variant_count


def test_accurate_equals_flip_and_zoom(stub_runtime):
    accurate, explicit = drupe.load("litchi", accurate=True), drupe.load("litchi", flip=True, zooms=[2**0.5])
    detections, expected = accurate.detect(IMAGE), explicit.detect(IMAGE)
    assert accurate.get_cache_key() == explicit.get_cache_key()
    np.testing.assert_array_equal(detections.xyxy, expected.xyxy)
    np.testing.assert_array_equal(detections.confidence, expected.confidence)
    assert not np.array_equal(detections.xyxy, drupe.load("litchi", flip=True).detect(IMAGE).xyxy)


def test_flip_adds_the_mirror_image_of_every_pass(network_inputs):
    drupe.load("litchi", flip=True).detect(IMAGE)
    pass_count = len(network_inputs) // 2
    for image, flipped in zip(network_inputs[:pass_count], network_inputs[pass_count:], strict=True):
        np.testing.assert_array_equal(flipped, np.fliplr(image))


def test_ensemble_of_one_model_with_itself_changes_no_box(stub_detector):
    np.testing.assert_allclose(
        drupe.load("litchi", "lychee").detect(IMAGE).xyxy, stub_detector.detect(IMAGE).xyxy, atol=0.01
    )


@pytest.mark.parametrize("flip", [False, True])
def test_region_keeps_boxes_centered_in_it(stub_runtime, flip):
    detections = drupe.load("litchi", flip=flip).detect(IMAGE)
    expected = detections[detections.center_xy[:, 0] <= IMAGE.shape[1] / 2]
    assert 0 < len(expected) < len(detections)
    np.testing.assert_array_equal(drupe.load("litchi", flip=flip, region="0,0,0.5,1").detect(IMAGE).xyxy, expected.xyxy)


def test_cache_key_differs_for_every_option_that_changes_boxes(stub_runtime):
    option_sets = [{}, {"flip": True}, {"zooms": [2]}, {"merge": "nms"}, {"region": "0,0,0.5,1"}]
    keys = [drupe.load("litchi", **options).get_cache_key() for options in option_sets]
    keys += [drupe.load("litchi").get_cache_key(0.9), drupe.load("pear").get_cache_key()]
    keys.append(drupe.load("litchi").hurried().get_cache_key())
    assert len(set(keys)) == len(keys)
    assert drupe.load("lychee").get_cache_key() == keys[0]


@pytest.mark.parametrize("fruit", BUNDLED_FRUITS)
def test_bundled_name_sets_the_class_name(stub_runtime, fruit):
    detector, expected = drupe.load(fruit.upper()), "fruit" if fruit == "mixed" else fruit
    assert detector.classes == [expected]
    assert detector.detect(IMAGE[:32, :32]).class_names == (expected,)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["durian"], {}, "apple, cherry.*use the general model: mixed"),
        (["best.pt"], {}, "pickled"),
        (["litchi", "mango"], {}, "same classes"),
        (["litchi"], {"zooms": [5]}, "between 0.25 and 4, got 5"),
        (["litchi"], {"region": "0,0,2,1"}, "each from 0 to 1"),
        (["litchi"], {"region": "0,0,0,1"}, "a region is"),
        (["litchi"], {"region": "left"}, "a region is"),
    ],
)
def test_load_rejects_invalid_arguments(stub_runtime, models, options, message):
    with pytest.raises(drupe.DrupeError, match=message):
        drupe.load(*models, **options)


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [("card.json", json.dumps({"format": 99}), "newer Drupe"), ("model.onnx", "not a graph", "cannot be loaded")],
)
def test_load_rejects_newer_or_corrupt_model(tmp_path, file_name, content, message):
    model_directory = shutil.copytree(resolve_model("litchi").directory, tmp_path / "model")
    (model_directory / file_name).write_text(content)
    with pytest.raises(drupe.DrupeError, match=message):
        drupe.load(model_directory)
