"""`evaluate_model` and the `drupe evaluate` command."""

import json

import pandas
import pytest
from support import save_synthetic_dataset, save_text

import drupe
from drupe.api.evaluation import evaluate_model
from drupe.errors import UsageError

pytestmark = pytest.mark.usefixtures("stub_runtime")


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    return save_synthetic_dataset(tmp_path_factory.mktemp("synthetic"), {"train": 1, "val": 3})


@pytest.fixture
def damaged_dataset_directory(tmp_path):
    save_synthetic_dataset(tmp_path, {"": 2})
    save_text(tmp_path / "labels/photo1.txt", "3 .5 .5 .1 .1")
    return tmp_path


def test_evaluate_command_compares_models_and_writes_files(tmp_path, run_command, dataset_directory):
    tags_path = save_text(tmp_path / "tags.csv", "photo;weather\nphoto2.jpg;Rain\nphoto3;rain\n")
    command = "evaluate", dataset_directory, "--fruit", "litchi", "--fruit", "apple", "--tags", tags_path
    result = run_command(*command, "--out", tmp_path / "results", "--json")
    assert result.status == 0
    assert result.json["split"] == "val"
    assert result.json["labelled"] == 15
    assert result.json["ap50"] > 0.9
    assert [model["model"] for model in result.json["models"]] == ["litchi", "apple"]
    counts_by_weather = {name: metrics["labelled"] for name, metrics in result.json["by"]["weather"].items()}
    assert counts_by_weather == {"rain": 10, "(untagged)": 5}
    file_names = {path.name for path in (tmp_path / "results").iterdir()}
    assert file_names >= {"precision-recall.png", "mistakes-1.jpg", "mistakes-2.jpg"}
    assert file_names >= {"counted-labelled.png", "confusion-matrix.png"}
    assert [row["labelled"] for row in result.json["per_image"]] == [5, 5, 5]
    assert sum(row["true_positives"] for row in result.json["per_image"]) / 15 == result.json["recall"]
    assert sum(result.json["precision_recall"]["precision"]) / 101 == pytest.approx(result.json["ap50"])
    assert json.loads((tmp_path / "results" / "evaluation.json").read_bytes()) == result.json
    assert "By weather" in run_command(*command).stdout


def test_evaluate_command_names_skipped_image_and_scores_others(run_command, damaged_dataset_directory):
    result = run_command("evaluate", damaged_dataset_directory, "--fruit", "litchi", "--json")
    assert result.status == 1
    assert result.json["photos"] == 1
    assert "photo1.txt:1" in result.stderr


def test_evaluate_model_warns_of_skipped_image(damaged_dataset_directory):
    with pytest.warns(UserWarning, match="photo1.txt:1"):
        assert evaluate_model(damaged_dataset_directory, "litchi").metrics.image_count == 1


def test_evaluate_model_matches_command(run_command, dataset_directory):
    expected = run_command("evaluate", dataset_directory, "--fruit", "litchi", "--json").json
    actual = evaluate_model(str(dataset_directory), drupe.load("litchi")).to_dict()
    for key in expected.keys() - {"ms_per_photo", "fps", "models"}:
        assert actual[key] == expected[key], key


def test_evaluate_model_accepts_tags_dataframe(dataset_directory):
    tags = pandas.DataFrame({"photo": ["photo2.jpg", "photo3.jpg"], "weather": ["rain", "sun"]})
    table = evaluate_model(dataset_directory, "litchi", tags=tags).to_pandas(by="weather")
    assert table["subset"].tolist() == ["rain", "sun", "(untagged)"]
    assert table["labelled"].tolist() == [5, 5, 5]


def test_evaluate_model_merges_ensemble(dataset_directory):
    result = evaluate_model(dataset_directory, ["litchi", "lychee"], ensemble=True, split="all")
    assert result.to_pandas()["model"].tolist() == ["litchi + lychee"]
    assert result.metrics.ground_truth_count == 20


def test_evaluation_result_converts_to_table_plot_and_html(dataset_directory):
    result = evaluate_model(dataset_directory, {"<b>": "litchi", "$x^$": drupe.load("apple")})
    assert result.to_pandas()["model"].tolist() == ["<b>", "$x^$"]
    assert result.plot()._repr_png_().startswith(b"\x89PNG")
    assert result.to_pandas(by="image")["model"].tolist() == ["<b>"] * 3 + ["$x^$"] * 3
    points = result.plot("counted-labelled").axes[0].collections[0].get_offsets().tolist()
    assert points == [[row["labelled"], row["counted"]] for row in result.to_dict()["per_image"]]
    assert "&lt;b&gt;" in result._repr_html_()
    with pytest.raises(UsageError, match="size, density"):
        result.to_pandas(by="weather")


@pytest.mark.parametrize("option", ["ensemble", "flip"])
def test_evaluate_model_rejects_load_option_for_loaded_detector(dataset_directory, option):
    with pytest.raises(UsageError, match=option):
        evaluate_model(dataset_directory, drupe.load("litchi"), **{option: True})
