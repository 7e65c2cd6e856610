from pathlib import Path

import pytest

from drupe.detection.model_card import resolve_model
from drupe.errors import UsageError
from drupe.training.config import FINE_TUNING_LEARNING_RATE, PRESETS, TrainingConfig, resolve_training_config


def test_resolve_training_config_fine_tunes_general_model_by_default():
    config = resolve_training_config()
    assert config.initial_weights == "mixed"
    assert config.learning_rate == FINE_TUNING_LEARNING_RATE


def test_resolve_training_config_takes_network_and_box_size_from_initial_model():
    config, card = resolve_training_config(initial_weights="apple"), resolve_model("apple").card
    assert config.network == card.network
    assert config.fruit_px == card.fruit_px


def test_resolve_training_config_starts_other_networks_from_scratch():
    assert resolve_training_config(network="yolov5n") == TrainingConfig("yolov5n")


def test_resolve_training_config_prefers_overrides_and_ignores_none():
    config = resolve_training_config("mango-paper", learning_rate=0.5, batch_size=None)
    assert config.learning_rate == 0.5
    assert config.batch_size == PRESETS["mango-paper"].batch_size


def test_resolve_training_config_replaces_preset_epochs_with_minutes():
    assert resolve_training_config("litchi-paper", minutes=1).epochs is None


def test_resolve_training_config_never_reads_path_as_bundled_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="litchi"):
        resolve_training_config(initial_weights=Path("litchi"))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("preset", "pear-paper"),
        ("batch", 4),
        ("batch_size", 2.5),
        ("minutes", float("nan")),
        ("seed", -1),
        ("optimizer", "adam"),
        ("mosaic_image_count", 2),
        ("mosaic_probability", 1.5),
    ],
)
def test_resolve_training_config_names_invalid_option(name, value):
    with pytest.raises(UsageError, match=name):
        resolve_training_config(**{name: value})


@pytest.mark.parametrize(
    ("budget", "expected"),
    [({}, 0.1), ({"epochs": 10}, 0.2), ({"minutes": 2}, 0.5), ({"epochs": 4, "minutes": 4}, 0.5), ({"epochs": 1}, 1)],
)
def test_compute_progress_uses_budget_that_ends_first(budget, expected):
    config = TrainingConfig(batch_size=4, **budget)
    assert config.compute_progress(step_count=5, elapsed_seconds=60, image_count=10) == pytest.approx(expected)


def test_to_card_record_keeps_released_keys_and_drops_directories():
    record = TrainingConfig(initial_weights="runs/first", teacher="runs/large", crop_size=64).to_card_record()
    assert record["start"] == "first"
    assert record["teacher"] == "large"
    assert record["crop"] == 64
