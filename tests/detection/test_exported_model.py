import shutil

import pytest
from support import save_image

import drupe
from drupe.detection.model_card import BUNDLED_DIRECTORY, GRAPH_FILE
from drupe.detection.runtime import list_installed_runtimes
from drupe.errors import DrupeError, UsageError
from drupe.metrics.detection_metrics import ImageMatches, compute_metrics
from drupe.synthetic.canopy import draw_canopy


@pytest.mark.parametrize("options", [{}, {"nms": True, "size": (256, 160)}])
def test_exported_file_detects_like_its_model(tmp_path, litchi_detector, options):
    image = draw_canopy("litchi", 20, (480, 320), 30)[0]
    path = drupe.export_model("litchi", tmp_path / "litchi.onnx", **options).path
    for runtime in list_installed_runtimes()[: None if options else 1]:
        detector = drupe.load(path, runtime=runtime)
        assert (detector.classes, detector.card.threshold) == (["litchi"], litchi_detector.card.threshold)
        assert compute_metrics([ImageMatches(detector.detect(image), litchi_detector.detect(image))], 0).f1 == 1


def test_count_command_accepts_exported_file(tmp_path, run_command):
    image, ground_truth = draw_canopy("litchi", 10, (320, 240), 30)
    path = drupe.export_model("litchi", tmp_path / "litchi.onnx").path
    result = run_command("count", save_image(tmp_path / "tree.jpg", image), "--model", path, "--json")
    assert result.json["total"] == len(ground_truth)
    with pytest.raises(UsageError, match="can only detect"):
        drupe.export_model(path, tmp_path / "again.onnx")


def test_load_rejects_fixed_size_too_small_for_tiles(tmp_path):
    with pytest.raises(DrupeError, match="96x96 is too small"):
        drupe.load(drupe.export_model("litchi", tmp_path / "litchi.onnx", size=96).path)


def test_load_rejects_onnx_file_without_card(tmp_path):
    with pytest.raises(DrupeError, match="no Drupe model card"):
        drupe.load(shutil.copy(BUNDLED_DIRECTORY / "mixed" / GRAPH_FILE, tmp_path))


@pytest.mark.parametrize("content", [b"", b"not a protocol buffer"])
def test_load_rejects_damaged_onnx_file(tmp_path, content):
    (path := tmp_path / "damaged.onnx").write_bytes(content)
    with pytest.raises(DrupeError, match=r"damaged\.onnx"):
        drupe.load(path)
