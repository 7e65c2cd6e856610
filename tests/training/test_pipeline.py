from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from drupe.detection.detector import ModelDetector
from drupe.detection.model_card import WEIGHTS_FILE, resolve_model
from drupe.detection.runtime import open_runtime
from drupe.errors import UsageError
from drupe.evaluation.inference import match_predictions
from drupe.export.model_loading import load_network
from drupe.export.onnx_export import TorchRuntime, export_graph
from drupe.metrics.detection_metrics import compute_metrics
from drupe.networks.registry import NETWORKS
from drupe.synthetic.canopy import draw_canopy
from drupe.training.config import TrainingConfig
from drupe.training.data import TrainingData, TrainingSource
from drupe.training.pipeline import run_training

FINE_TUNING_CONFIG = TrainingConfig(initial_weights="litchi", epochs=5, batch_size=4, crop_size=64, quantize_int8=False)


def test_run_training_resumes_to_identical_weights(tmp_path, training_data, monkeypatch, without_export):
    def interrupt_at_half(progress):
        if progress >= 0.5:
            raise KeyboardInterrupt

    run_training(training_data, tmp_path / "uninterrupted", FINE_TUNING_CONFIG)
    monkeypatch.setattr("drupe.training.trainer._CHECKPOINT_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        run_training(training_data, tmp_path / "resumed", FINE_TUNING_CONFIG, interrupt_at_half)
    with pytest.raises(UsageError, match="differs in seed"):
        run_training(training_data, tmp_path / "resumed", replace(FINE_TUNING_CONFIG, seed=1))
    progress_values = []
    run_training(training_data, tmp_path / "resumed", FINE_TUNING_CONFIG, progress_values.append)

    assert progress_values[0] > 0.5
    expected, actual = (load_file(tmp_path / name / WEIGHTS_FILE) for name in ("uninterrupted", "resumed"))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_run_training_without_export_writes_scored_weights(tmp_path, training_data):
    card = run_training(training_data, tmp_path, replace(FINE_TUNING_CONFIG, epochs=1), export=False)
    assert sorted(path.name for path in tmp_path.glob("*.*")) == ["card.json", WEIGHTS_FILE]
    detector = ModelDetector(card, TorchRuntime(load_network(tmp_path)))
    metrics = compute_metrics(match_predictions(detector, training_data.validation_images), card.threshold)
    assert card.scores["ap50"] == pytest.approx(metrics.ap50, abs=1e-3)
    assert metrics.ap50 > 0.5


def test_run_training_distillation_compensates_for_missing_labels(tmp_path, training_data, without_export):
    """All images but the first keep one label. Without a teacher, their other fruit are trained as background."""
    first_image, *other_images = training_data.sources[0].images
    images = [first_image, *(replace(image, boxes=image.boxes[:1]) for image in other_images)]
    sparse_data = replace(training_data, sources=[TrainingSource("sparse", images)])
    # 64 px crops would leave the stride-32 batch norms 16 values each, and their noise would hide the effect.
    config = replace(FINE_TUNING_CONFIG, epochs=30, learning_rate=0.004, crop_size=128)
    baseline = run_training(sparse_data, tmp_path / "baseline", config)
    distilled = run_training(sparse_data, tmp_path / "distilled", replace(config, teacher="litchi"))
    assert distilled.scores["mean_confidence"] > baseline.scores["mean_confidence"] + 0.05


def test_exported_graph_matches_pytorch_on_wide_image(litchi_detector):
    network, (image, _) = load_network(resolve_model("litchi").directory), draw_canopy("litchi", 80, (1280, 720), 30)
    runtimes = TorchRuntime(network), open_runtime(export_graph(network))
    expected, actual = (ModelDetector(litchi_detector.card, runtime).detect(image) for runtime in runtimes)
    assert len(expected) == len(litchi_detector.detect(image))
    np.testing.assert_allclose(np.sort(actual.xyxy, 0), np.sort(expected.xyxy, 0), atol=0.01)


def compute_overfit_ap50(network, training_data, output_directory):
    is_large = network in ("ssd", "faster-rcnn", "drupe-large")
    images = training_data.sources[0].images[: 2 if is_large else 4]
    config = TrainingConfig(
        network,
        width_multiplier=0.25 if NETWORKS[network].has_width_multiplier else 1,
        epochs=75 if is_large else 150,
        batch_size=1 if is_large else 4,
        crop_size=128,
        fixed_input_size=True,
        mosaic_image_count=1,
        learning_rate=2e-4 if is_large else 3e-3,
        quantize_int8=False,
    )
    data = TrainingData(["litchi"], [TrainingSource("overfit", images)], images)
    return run_training(data, output_directory, config).scores["ap50"]


def test_run_training_overfits_anchor_based_network(tmp_path, training_data, without_export):
    """`test_distributed.py` trains the default network from scratch."""
    assert compute_overfit_ap50("yolov4-tiny", training_data, tmp_path) > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("network", NETWORKS)
def test_run_training_overfits_and_exports_every_network(tmp_path, training_data, network):
    assert compute_overfit_ap50(network, training_data, tmp_path) > 0.7
