"""Release 0.1.0 wrote the fixtures, from synthetic images.

`model` is a fine-tuned model. `training/run` is `drupe train training/dataset` with `RELEASED_RUN_OPTIONS`,
interrupted after two of its four steps.
"""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
import torch

import drupe
from drupe.detection.model_card import WEIGHTS_FILE, ModelCard
from drupe.export.model_loading import encode_tensors, read_tensors
from drupe.export.tensor_names import migrate_tensor_names
from drupe.networks.registry import create_network
from drupe.synthetic.canopy import draw_canopy
from drupe.training.checkpoint import CHECKPOINT_FILE, Checkpoint
from drupe.training.config import TrainingConfig, resolve_training_config
from drupe.training.optimization import create_optimizer
from drupe.training.pipeline import run_training

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
MODEL = FIXTURES / "model"
DATASET = FIXTURES / "training" / "dataset"
CHECKPOINT = FIXTURES / "training" / "run" / CHECKPOINT_FILE
RELEASED_RUN_OPTIONS = (
    "--network yolov5n --width 0.05 --epochs 4 --batch 2 --crop 64 --overlap giou --optimiser sgd --fp32"
)


def read_header(path):
    return json.loads(read_tensors(path)[1]["drupe"])


@pytest.mark.parametrize(
    ("seed", "fruit_count", "fruit_px", "released_count"), [(0, 40, 28, 40), (1, 120, 16, 120), (2, 12, 80, 12)]
)
def test_format_1_model_keeps_its_counts(seed, fruit_count, fruit_px, released_count):
    image = draw_canopy("litchi", fruit_count, (640, 480), fruit_px, seed)[0]
    assert len(drupe.load(MODEL).detect(image)) == pytest.approx(released_count, rel=0.1)


def test_format_1_model_exports(tmp_path, run_command):
    assert run_command("export", "--model", MODEL, "--out", tmp_path / "model.onnx").status == 0


def test_format_1_model_fine_tunes(tmp_path, run_command, without_export):
    result = run_command("train", DATASET, "--from", MODEL, "--epochs", 1, "--fp32", "--out", tmp_path, "--json")
    assert result.json["ap50"] > 0.9
    assert ModelCard.from_directory(tmp_path).network == "drupe-v1"


def test_format_1_checkpoint_resumes_with_original_command(tmp_path, run_command, without_export):
    shutil.copy(CHECKPOINT, tmp_path)
    command = "train", DATASET, *RELEASED_RUN_OPTIONS.split(), "--out", tmp_path
    assert "differs in batch_size" in run_command(*command, "--batch", 4).stderr
    assert run_command(*command).status == 0
    history = ModelCard.from_directory(tmp_path).training["history"]
    assert [row["step"] for row in history] == [1, 2, 3, 4]
    assert history[1] == pytest.approx(read_header(CHECKPOINT)["position"]["history"][1], abs=1e-4)


def test_format_1_checkpoint_restores_weights_and_optimizer_state():
    config = resolve_training_config(
        network="yolov5n",
        width_multiplier=0.05,
        epochs=4,
        batch_size=2,
        crop_size=64,
        iou_loss_type="giou",
        optimizer="sgd",
        quantize_int8=False,
    )
    networks = {name: create_network("yolov5n", 1, 0.05) for name in ("model", "ema")}
    optimizer = create_optimizer(networks["model"], config)
    identity = asdict(config) | {"data": read_header(CHECKPOINT)["identity"]["data"]}
    assert Checkpoint(CHECKPOINT, identity, networks, optimizer).restore().step_count == 2

    stored_tensors = migrate_tensor_names(read_tensors(CHECKPOINT)[0], 1)
    for name, stored_prefix in ("model", "live."), ("ema", "average."):
        actual = networks[name].state_dict(prefix=stored_prefix)
        torch.testing.assert_close(dict(actual), {key: stored_tensors[key] for key in actual}, rtol=0, atol=0)
    for parameter in networks["model"].parameters():
        assert optimizer.state[parameter]["momentum_buffer"].shape == parameter.shape


@pytest.mark.parametrize(("initial_weights", "network"), [("mixed", "drupe"), ("apple", "drupe")])
def test_format_1_checkpoint_of_default_network_resumes_as_v1(
    tmp_path, training_data, without_export, initial_weights, network
):
    """A checkpoint of this network has 4 MB, so the test assembles one from the fixture model's tensors."""
    weights = read_tensors(MODEL / WEIGHTS_FILE)[0]
    tensors = {f"{prefix}.{name}": tensor.clone() for prefix in ("live", "average") for name, tensor in weights.items()}
    identity = {"network": "drupe", "start": initial_weights, "fruit_px": 36, "batch": 8, "crop": 64}
    header = {"format": 1, "identity": identity, "position": {"steps": 1, "seconds": 1.0, "history": []}}
    (tmp_path / CHECKPOINT_FILE).write_bytes(encode_tensors(tensors, {"drupe": json.dumps(header)}))

    config = TrainingConfig(
        network, initial_weights=initial_weights, epochs=2, batch_size=8, crop_size=64, quantize_int8=False
    )
    card = run_training(training_data, tmp_path, config)
    assert card.network == "drupe-v1"
    assert card.fruit_px == 36
    assert card.scores["ap50"] > 0.9


@pytest.mark.parametrize(
    ("header", "expected_message"), [('{"format": 99}', "checkpoint format 99"), ("[", "not a Drupe checkpoint")]
)
def test_unreadable_checkpoint_is_reported(tmp_path, run_command, header, expected_message):
    (tmp_path / CHECKPOINT_FILE).write_bytes(encode_tensors({}, {"drupe": header}))
    result = run_command("train", DATASET, "--out", tmp_path)
    assert result.status == 1
    assert expected_message in result.stderr


@pytest.mark.parametrize(("field", "value"), [("nms_iou", 2), ("min_evidence", 0), ("min_final_size_px", "large")])
def test_load_names_invalid_postprocessing_field(tmp_path, field, value):
    directory = shutil.copytree(MODEL, tmp_path / "model")
    card = drupe.load(directory).card.to_dict()
    card["postprocessing"][field] = value
    (directory / "card.json").write_text(json.dumps(card))
    with pytest.raises(drupe.DrupeError, match=field):
        drupe.load(directory)
