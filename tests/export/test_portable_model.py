import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support import save_image

from drupe import Detections
from drupe.api.export import export_model
from drupe.detection.model_card import BUNDLED_DIRECTORY
from drupe.detection.runtime import import_openvino, list_installed_runtimes
from drupe.errors import DrupeError, UsageError
from drupe.export.graph_interface import create_portable_input
from drupe.metrics.detection_metrics import ImageMatches, compute_metrics
from drupe.synthetic.canopy import draw_canopy

EXAMPLE_SCRIPT = Path(__file__).parents[2] / "examples" / "run_exported.py"
MAX_CORNER_ERROR_PX = {"fp32": 0.001, "fp16": 0.1, "int8": 0.5}


@pytest.fixture(scope="module")
def scene():
    return draw_canopy("litchi", 25, (480, 320), 30)


@pytest.mark.parametrize(
    ("precision", "size"), [("fp32", None), ("fp32", "480x320"), ("fp16", None), ("int8", "480x320")]
)
def test_exported_file_counts_without_drupe(tmp_path, run_command, scene, precision, size):
    image, ground_truth = scene
    image_path, model_path = save_image(tmp_path / "tree.jpg", image), tmp_path / "litchi.onnx"
    options = ("--precision", precision, "--photos", image_path, *(("--size", size) if size else ()))
    result = run_command("export", "--model", BUNDLED_DIRECTORY / "mixed", "--out", model_path, "--json", *options)
    assert result.json["parity"]["corner_error_px"] < MAX_CORNER_ERROR_PX[precision]
    onnx.checker.check_model(model_path)

    output = subprocess.check_output([sys.executable, EXAMPLE_SCRIPT, model_path, image_path])
    predictions = Detections.from_arrays(json.loads(output)["xyxy"])
    assert compute_metrics([ImageMatches(predictions, ground_truth)], 0).f1 == 1
    if "openvino" in list_installed_runtimes():
        xyxy, confidence = import_openvino().compile_model(model_path, "CPU")(create_portable_input(image)).to_tuple()
        candidates = Detections.from_arrays(xyxy[0].T, confidence[0, 0])
        assert compute_metrics([ImageMatches(candidates, ground_truth)], 0.5).recall == 1


def test_export_command_prints_nothing_to_stderr(tmp_path):
    options = ["--fruit", "mango", "--size", "320", "--out", tmp_path / "mango.onnx"]
    process = subprocess.run([sys.executable, "-m", "drupe", "export", *options], capture_output=True, check=True)
    assert process.stderr == b""


def test_int8_export_for_input_far_larger_than_images(tmp_path, scene):
    result = export_model("litchi", tmp_path / "litchi.onnx", precision="int8", size=(2048, 1536), photos=scene[0])
    assert result.parity.agreement > 0.9


def test_export_model_takes_bgr_arrays_and_returns_displayable_result(tmp_path, scene):
    image, ground_truth = scene
    path = tmp_path / "a&b.onnx"
    result = export_model("litchi", str(path), size=(480, 320), photos=[image[..., ::-1]], channel_order="bgr")
    assert result.size_bytes == path.stat().st_size
    assert result.to_pandas().loc[0, "boxes"] == len(ground_truth)
    assert "a&amp;b.onnx" in result._repr_html_()
    assert len(result.plot().axes[0].collections[0].get_offsets()) == len(ground_truth)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--precision", "int8"), "needs --photos"),
        (("--size", "100x100"), "multiple of 16"),
        (("--size", "big"), "640x480"),
    ],
)
def test_export_command_explains_invalid_options(tmp_path, run_command, options, message):
    result = run_command("export", "--fruit", "litchi", "--out", tmp_path / "litchi.onnx", *options)
    assert result.status == 2
    assert message in result.stderr


@pytest.mark.parametrize("options", [{"precision": "int4"}, {"size": (640,)}, {"size": "640x480"}, {"size": 64.0}])
def test_export_model_rejects_invalid_arguments(tmp_path, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        export_model("litchi", tmp_path / "litchi.onnx", **options)


def test_export_model_rejects_directory_without_images(tmp_path):
    with pytest.raises(DrupeError, match="no photos found"):
        export_model("litchi", tmp_path / "litchi.onnx", photos=tmp_path)


@pytest.mark.parametrize("name", ["litchi.tflite", "litchi"])
def test_export_model_rejects_suffix_of_other_format(tmp_path, name):
    with pytest.raises(UsageError, match=r"must end in \.onnx"):
        export_model("litchi", tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_bundled_model_exports_with_nms_without_training_extra(tmp_path, scene):
    image_path, model_path = save_image(tmp_path / "tree.jpg", scene[0]), tmp_path / "litchi.onnx"
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'safetensors', 'onnx_ir', 'onnxscript', 'sympy']));"
        "from drupe.cli.main import main\n"
        "import drupe; drupe.export_model('apple', sys.argv[1], precision='fp16'); main(sys.argv[2:])"
    )
    options = ["--fruit", "litchi", "--nms", "--precision", "int8", "--photos", image_path, "--out", model_path]
    subprocess.run([sys.executable, "-c", script, tmp_path / "apple.onnx", "export", *options], check=True)
    onnx.checker.check_model(model_path, full_check=True)
    output = subprocess.check_output([sys.executable, EXAMPLE_SCRIPT, model_path, image_path])
    predictions = Detections.from_arrays(json.loads(output)["xyxy"])
    assert compute_metrics([ImageMatches(predictions, scene[1])], 0).f1 == 1


def test_export_model_never_overwrites(tmp_path):
    (path := tmp_path / "litchi.onnx").write_bytes(b"existing")
    with pytest.raises(UsageError, match="already exists"):
        export_model("litchi", path)
    assert path.read_bytes() == b"existing"
