import csv
import json
from dataclasses import replace

import pytest
from plugin_support import EXAMPLE_DIRECTORY, install_example, isolate_registrations, uninstall_packages
from support import save_synthetic_dataset, save_text
from torch import nn

import drupe
from drupe.ablation.paper_tables import PAPER_TABLES
from drupe.ablation.user_rows import append_user_rows, read_user_rows
from drupe.errors import DrupeError, UsageError

SMALL_STUDY = {"width_multiplier": 0.05, "crop_size": 64, "batch_size": 2, "epochs": 1, "seeds": 1}
SMALL_STUDY_OPTIONS = "--width", 0.05, "--crop", 64, "--batch", 2, "--epochs", 1, "--seeds", 1


@pytest.fixture
def data(tmp_path, monkeypatch):
    isolate_registrations(monkeypatch)
    monkeypatch.setattr("drupe.training.initialization._SAMPLE_COUNT", 8)
    table = PAPER_TABLES["mango-4"]
    monkeypatch.setitem(PAPER_TABLES, "mango-4", replace(table, rows=table.rows[:1]))
    return save_synthetic_dataset(tmp_path / "data", {"train": 2, "val": 1})


def test_user_rows_inherit_from_first_row(tmp_path):
    path = save_text(tmp_path / "rows.toml", '[[row]]\nname = "mine"\ninitial_weights = "a.safetensors"\nfruit_px = 20')
    row = append_user_rows(PAPER_TABLES["litchi-2"], read_user_rows(path)).rows[-1]
    expected = {"initial_weights": str(tmp_path / "a.safetensors"), "fruit_px": 20.0}
    assert row.config_overrides == PAPER_TABLES["litchi-2"].rows[0].config_overrides | expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows"),
        ("[[row]", "cannot be read as TOML"),
        ("[[rows]]", r"only \[\[row\]\] tables"),
        ("row = [1]", "row 1: must be a table"),
        ("[[row]]\nepochs = 3", "name must be"),
        ('[[row]]\nname = "a | b"', "name must be"),
        ('[[row]]\nname = "a"\nseed = 3', "cannot set 'seed'"),
        ('[[row]]\nname = "a"\nlearning_rate = "high"', "must be of type float"),
        ('[[row]]\nname = "a"\nepochs = true', "must be of type int"),
        ('[[row]]\nname = "a"\nepochs = 0', "row 1: epochs must be above zero"),
        ('[[row]]\nname = "a"\ninitial_weights = "best.pt"', "pickles are refused"),
        ('[[row]]\nnetwork = "yolov4-lightc-se"', "two rows are named"),
    ],
)
def test_user_rows_reject_invalid_file(tmp_path, content, message):
    with pytest.raises(DrupeError, match=message):
        append_user_rows(PAPER_TABLES["mango-4"], read_user_rows(save_text(tmp_path / "rows.toml", content)))


@pytest.mark.parametrize(
    ("row", "message"),
    [({"network": "yolov4-lightc-absent"}, "plug-in"), ({"name": "a", "initial_weights": "imagenet"}, "no ImageNet")],
)
def test_run_ablation_rejects_last_row_before_writing(tmp_path, data, row, message):
    with pytest.raises(UsageError, match=message):
        drupe.run_ablation(data, "mango-4", tmp_path / "study", rows=[row], **SMALL_STUDY)
    assert not (tmp_path / "study").exists()


def test_run_ablation_trains_separate_model_for_each_setting(tmp_path, data):
    rows = [{"network": "yolov4-tiny"}, {"name": "slow", "learning_rate": 1e-4}]
    result = drupe.run_ablation(data, [], tmp_path / "study", rows=rows, export=False, **SMALL_STUDY)
    assert result.to_pandas()["row"].tolist() == ["yolov4-tiny", "slow"]
    cards = [json.loads(path.read_bytes()) for path in (tmp_path / "study").rglob("card.json")]
    actual = {(card["network"], card["training"]["settings"]["learning_rate"]) for card in cards}
    assert actual == {("yolov4-tiny", 3e-3), ("yolov4-tiny", 1e-4)}
    assert "learning_rate 0.0001" in (tmp_path / "study" / "custom.md").read_text("utf-8")


def test_example_plugin_joins_mango_table(tmp_path, data, monkeypatch, run_command):
    monkeypatch.setattr("drupe.training.initialization._check_external_network", lambda network, config: None)
    install_example(monkeypatch, tmp_path / "site")
    options = "--table", "mango-4", "--rows", EXAMPLE_DIRECTORY / "rows.toml", "--no-export", *SMALL_STUDY_OPTIONS
    assert run_command("ablate", data, *options, "--out", tmp_path / "study").status == 0
    records = csv.DictReader((tmp_path / "study" / "mango-4.csv").read_text("utf-8-sig").splitlines())
    actual = [(record["row"], record["paper's mAP %"]) for record in records]
    assert actual == [("yolov4-half-4-lc", "95.29"), ("SimAM", "")]


@pytest.mark.slow
def test_plugins_train_in_worker_processes_and_count_after_uninstallation(tmp_path, data, monkeypatch, run_command):
    install_example(monkeypatch, tmp_path / "site")
    drupe.register_attention("identity", nn.Identity)
    rows = [{"network": "yolov4-lightc-simam"}, {"network": "yolov4-lightc-identity"}]
    drupe.run_ablation(data, [], tmp_path / "study", rows=rows, jobs=2, **SMALL_STUDY)
    model = tmp_path / "study" / "custom" / "models" / "yolov4-lightc-simam-ciou-mosaic4-seed0"
    assert drupe.export_model(model, tmp_path / "simam.onnx").path.is_file()

    uninstall_packages(tmp_path / "site")
    assert len(run_command("count", data, "--model", model, "--json").json["files"]) == 3
    with pytest.raises(UsageError, match="install or register that plug-in"):
        drupe.export_model(model, tmp_path / "again.onnx")


@pytest.mark.slow
def test_run_ablation_reports_factory_that_workers_cannot_import(tmp_path, data, monkeypatch):
    monkeypatch.setattr("drupe.training.initialization._check_external_network", lambda network, config: None)
    drupe.register_attention("local", lambda channels: nn.Identity())
    with pytest.raises(UsageError, match="top level of a module"):
        drupe.run_ablation(data, [], tmp_path / "study", rows=[{"network": "yolov5n-local"}], jobs=2, **SMALL_STUDY)
