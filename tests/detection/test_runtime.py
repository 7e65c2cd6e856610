import subprocess
import sys

import numpy as np
import pytest

import drupe
from drupe.detection.model_card import BUNDLED_FRUITS, GRAPH_FILE, resolve_model
from drupe.detection.runtime import list_installed_runtimes, open_runtime
from drupe.export.stored_graph_source import StoredGraphSource
from drupe.synthetic.canopy import draw_canopy

IMAGE, _ = draw_canopy("litchi", 40, (640, 480), 28)
GRAPH_PATHS = sorted({resolve_model(fruit).directory / GRAPH_FILE for fruit in BUNDLED_FRUITS})
CONCURRENT_FIRST_INFERENCE_SCRIPT = """
import sys, threading, numpy, pathlib
from concurrent.futures import ThreadPoolExecutor
from drupe.detection.runtime import open_runtime

runtime, barrier = open_runtime(pathlib.Path(sys.argv[1]), sys.argv[2]), threading.Barrier(16)
sys.setswitchinterval(1e-6)
run_inference = lambda _: (barrier.wait(), runtime(numpy.zeros((32, 32, 3), numpy.uint8)))
print(len(list(ThreadPoolExecutor(16).map(run_inference, range(16)))))
"""


@pytest.mark.parametrize("runtime_name", list_installed_runtimes())
def test_concurrent_first_inference_does_not_deadlock(runtime_name):
    command = [sys.executable, "-c", CONCURRENT_FIRST_INFERENCE_SCRIPT, GRAPH_PATHS[0], runtime_name]
    for _ in range(4 if runtime_name == "openvino" else 1):  # OpenVINO's deadlock is a race, once in each process
        assert subprocess.check_output(command, timeout=60).strip() == b"16"


@pytest.mark.skipif("openvino" not in list_installed_runtimes(), reason="OpenVINO is not installed")
@pytest.mark.parametrize("graph_path", GRAPH_PATHS, ids=lambda path: path.parent.name)
def test_openvino_matches_onnxruntime_on_bundled_graph(graph_path):
    expected_xyxy, expected_scores = open_runtime(graph_path, "onnxruntime", threads=1)(IMAGE)
    xyxy, scores = open_runtime(graph_path, "openvino", threads=1)(IMAGE)
    is_confident = np.maximum(scores[0], expected_scores[0]) > 0.1
    assert np.abs(scores - expected_scores)[:, is_confident].mean() < 0.03
    assert np.abs(xyxy - expected_xyxy)[:, is_confident].mean() < 0.5


@pytest.mark.parametrize(("options", "message"), [({"name": "tpu"}, "not installed"), ({"threads": 0}, "at least 1")])
def test_open_runtime_rejects_invalid_arguments(options, message):
    with pytest.raises(drupe.DrupeError, match=message):
        open_runtime(GRAPH_PATHS[0], **options)


@pytest.mark.skipif("openvino" not in list_installed_runtimes(), reason="OpenVINO is not installed")
def test_openvino_is_the_default_only_for_a_large_fp32_graph(monkeypatch):
    monkeypatch.setattr("drupe.detection.runtime._MAX_SMALL_GRAPH_BYTES", 1000)
    assert open_runtime(GRAPH_PATHS[0]).name == "onnxruntime"
    assert open_runtime(StoredGraphSource(GRAPH_PATHS[0].parent).create_fp32_graph(None)).name == "openvino"


@pytest.fixture
def fake_cuda(monkeypatch):
    """Report CUDA as installed, and run its sessions on the CPU."""
    monkeypatch.setattr("drupe.detection.runtime._is_cuda_installed", lambda: True)
    monkeypatch.setattr("drupe.detection.runtime.CudaRuntime.provider", "CPUExecutionProvider")


def test_cuda_is_the_default_only_for_a_large_graph(fake_cuda, monkeypatch):
    cpu_detector = drupe.load("litchi")
    assert cpu_detector.runtime == "onnxruntime"
    monkeypatch.setattr("drupe.detection.runtime._MAX_SMALL_GRAPH_BYTES", 1000)
    cuda_detector = drupe.load("litchi")
    assert cuda_detector.runtime == "cuda"
    for image in (IMAGE, IMAGE[:160], IMAGE):
        np.testing.assert_array_equal(cuda_detector.detect(image).xyxy, cpu_detector.detect(image).xyxy)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_failing_cuda_falls_back_to_cpu_unless_requested(fake_cuda, monkeypatch):
    monkeypatch.setattr("drupe.detection.runtime._MAX_SMALL_GRAPH_BYTES", 1000)
    monkeypatch.setattr("drupe.detection.runtime.CudaRuntime.provider", "AbsentExecutionProvider")
    assert drupe.load("litchi").runtime == "onnxruntime"
    with pytest.raises(drupe.DrupeError, match="AbsentExecutionProvider"):
        drupe.load("litchi", runtime="cuda")
