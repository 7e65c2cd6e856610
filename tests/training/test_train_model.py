"""`train_model` and the `drupe train` command."""

import numpy as np
import pytest
from export_stub import stub_export
from support import read_directory_contents, save_image, save_synthetic_dataset

import drupe
from drupe.api.evaluation import evaluate_model
from drupe.api.training import train_model
from drupe.datasets.reader import read_dataset
from drupe.detection.model_card import ModelCard
from drupe.evaluation.inference import match_predictions
from drupe.metrics.detection_metrics import compute_metrics
from drupe.synthetic.canopy import draw_canopy
from drupe.training.config import FINE_TUNING_LEARNING_RATE, TrainingConfig
from drupe.training.data import build_training_data


@pytest.fixture(scope="module")
def fine_tuned(tmp_path_factory, dataset_directory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        stub_export(monkeypatch)
        return train_model(
            str(dataset_directory),
            tmp_path_factory.mktemp("models") / "a&b",
            initial_weights="mango",
            epochs=4,
            crop_size=64,
            quantize_int8=False,
        )


def test_train_model_uses_command_defaults(tmp_path, run_command, dataset_directory, fine_tuned, without_export):
    options = "--from", "mango", "--epochs", 4, "--crop", 64, "--fp32", "--json"
    result = run_command("train", dataset_directory, *options, "--out", tmp_path)
    assert fine_tuned.config.learning_rate == FINE_TUNING_LEARNING_RATE
    assert (
        ModelCard.from_directory(tmp_path).training["settings"]
        == ModelCard.from_directory(fine_tuned.directory).training["settings"]
    )
    assert result.json == fine_tuned.to_dict() | {"model": str(tmp_path)}


def test_train_model_reports_initial_model_metrics(dataset_directory, fine_tuned):
    assert fine_tuned.initial_metrics == evaluate_model(dataset_directory, "mango").metrics


def test_training_result_converts_to_table_plot_and_html(fine_tuned):
    history = fine_tuned.to_pandas()
    assert history["step"].tolist() == [1, 2]
    loss_axes = fine_tuned.plot().axes[0]
    np.testing.assert_allclose(loss_axes.lines[0].get_ydata(), history.filter(like="_loss").sum(axis=1))
    assert "a&amp;b" in fine_tuned._repr_html_()


def test_train_model_never_overwrites_model(run_command, dataset_directory, fine_tuned):
    expected_contents = read_directory_contents(fine_tuned.directory)
    result = run_command("train", dataset_directory, "--out", fine_tuned.directory)
    assert result.status == 2
    assert "never overwritten" in result.stderr
    assert read_directory_contents(fine_tuned.directory) == expected_contents


def test_train_command_writes_model_that_counts_two_classes(tmp_path, run_command):
    roots = [save_synthetic_dataset(tmp_path / fruit, {"": 6}, fruit=fruit) for fruit in ("litchi", "mango")]
    model_directory = tmp_path / "model"
    options = "--epochs", 150, "--batch", 8, "--crop", 96, "--learning-rate", 0.004
    assert run_command("train", *roots, *options, "--out", model_directory).status == 0
    assert (model_directory / "curves.png").exists()

    image = np.hstack(
        [draw_canopy(fruit, count, (200, 200), 24, 99)[0] for fruit, count in (("litchi", 7), ("mango", 4))]
    )
    counts = run_command("count", save_image(tmp_path / "both.jpg", image), "--model", model_directory, "--json").json
    assert counts["by_class"] == pytest.approx({"litchi": 7, "mango": 4}, abs=1)

    # The card's scores are those of the graph that was written, in whichever precision.
    detector = drupe.load(model_directory)
    validation_images = build_training_data(list(map(read_dataset, roots)), TrainingConfig()).validation_images
    metrics = compute_metrics(match_predictions(detector, validation_images), detector.card.threshold)
    assert detector.card.scores["ap50_95"] == metrics.ap50_95
    assert {"fp32_ap50", "int8_ap50"} <= detector.card.scores.keys()


def test_train_command_stops_at_time_budget(tmp_path, run_command, dataset_directory, without_export):
    result = run_command("train", dataset_directory, "--minutes", 0.005, "--crop", 64, "--fp32", "--out", tmp_path)
    assert result.status == 0
    assert "\nmixed " in result.stdout
    *earlier_rows, last_row = ModelCard.from_directory(tmp_path).training["history"]
    assert last_row["minutes"] >= 0.005
    assert all(row["minutes"] <= 0.005 for row in earlier_rows)


@pytest.mark.parametrize(("preset", "merge_method"), [("litchi-paper", "wbf"), ("mango-paper", "nms")])
def test_train_command_applies_preset(tmp_path, run_command, dataset_directory, without_export, preset, merge_method):
    options = "--preset", preset, "--width", 0.1, "--crop", 64, "--epochs", 2, "--fp32"
    assert run_command("train", dataset_directory, *options, "--out", tmp_path).status == 0
    card = ModelCard.from_directory(tmp_path)
    assert card.input_side == 64
    assert card.merge == merge_method
    assert card.scores["photos"] == 2


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--from", "best.pt"), "pickled"),
        (("--network", "yolov9"), "no network"),
        (("--network", "yolov5n", "--from", "litchi"), "cannot start from it"),
        (("--network", "yolov5n", "--from", "imagenet"), "no ImageNet backbone"),
        (("--network", "yolov5n", "--teacher", "litchi"), "distillation requires"),
        (("--minutes", "0"), "above zero"),
        (("--crop", "100"), "multiple of 16"),
    ],
)
def test_train_command_writes_nothing_on_usage_error(
    tmp_path, run_command, dataset_directory, options, expected_message
):
    result = run_command("train", dataset_directory, "--out", tmp_path / "model", *options)
    assert result.status == 2
    assert expected_message in result.stderr
    assert not list(tmp_path.iterdir())
