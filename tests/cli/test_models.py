import json
from importlib import resources

from drupe.detection.model_card import BUNDLED_FRUITS

WEIGHTS_DIRECTORY = resources.files("drupe") / "weights"


def read_card(model_name):
    return json.loads((WEIGHTS_DIRECTORY / model_name / "card.json").read_bytes())


def test_models_json_matches_cards(run_command):
    models = run_command("models", "--json").json["models"]
    assert {model["name"] for model in models} == {directory.name for directory in WEIGHTS_DIRECTORY.iterdir()}
    assert sorted(fruit for model in models for fruit in model["fruits"]) == sorted(BUNDLED_FRUITS)
    for model in models:
        assert model["scores"] == read_card(model["name"])["scores"]
        assert model["size_bytes"] == len((WEIGHTS_DIRECTORY / model["name"] / "model.onnx").read_bytes())


def test_models_table_names_every_fruit_and_shows_scores(run_command):
    output = run_command("models").stdout
    assert [fruit for fruit in BUNDLED_FRUITS if fruit not in output] == []
    row = next(line for line in output.splitlines() if line.startswith("mixed"))
    assert f"{read_card('mixed')['scores']['ap30']:.3f}" in row
