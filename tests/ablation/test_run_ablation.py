"""`run_ablation` and the `drupe ablate` command.

Release 0.1.0 wrote `study` in the fixtures, with `RELEASED_STUDY_OPTIONS` and the table of `two_row_table`.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from export_stub import stub_export
from support import save_synthetic_dataset

import drupe
from drupe.ablation.paper_tables import PAPER_TABLES
from drupe.ablation.results import RunScores, TableResult
from drupe.api.ablation import run_ablation
from drupe.errors import UsageError
from drupe.report.ablation_results import format_markdown

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1" / "training"
RELEASED_STUDY_OPTIONS = "--table litchi-2 --width 0.05 --crop 64 --batch 2 --epochs 2 --seeds 1"


@pytest.fixture
def two_row_table(monkeypatch):
    """The litchi ablation's baseline and its WBF variant, which use one model."""
    table = PAPER_TABLES["litchi-2"]
    monkeypatch.setitem(PAPER_TABLES, "litchi-2", table := replace(table, rows=(table.rows[0], table.rows[3])))
    return table


@pytest.fixture
def released_study(tmp_path, two_row_table):
    return shutil.copytree(FIXTURES / "study", tmp_path / "study", ignore=shutil.ignore_patterns("*.md"))


def test_ablate_command_reuses_models_and_resumes(tmp_path, run_command, monkeypatch, two_row_table):
    stub_export(monkeypatch)
    dataset_directory = save_synthetic_dataset(tmp_path / "dataset", {"train": 2, "val": 1, "test": 1})
    output_directory = tmp_path / "study"
    options = "--table", "litchi-2", "--width", 0.05, "--crop", 64, "--batch", 2
    command = "ablate", dataset_directory, *options, "--out", output_directory
    result = run_command(*command, "--epochs", 2)
    assert result.status == 0
    assert "scored on test" in result.stdout
    assert "paper's mAP" in result.stdout
    assert "| 77.5 |" in result.stdout
    card_paths = sorted(output_directory.rglob("card.json"))
    assert [json.loads(path.read_bytes())["training"]["settings"]["seed"] for path in card_paths] == [0, 1]
    assert len((output_directory / "litchi-2.csv").read_text("utf-8").splitlines()) == 5

    monkeypatch.setattr("drupe.ablation.study.run_training", None)
    assert run_command(*command, "--epochs", 2).stdout == result.stdout
    changed_result = run_command(*command, "--epochs", 3)
    assert changed_result.status == 2
    assert "differs in epochs" in changed_result.stderr


def test_ablate_command_trains_in_worker_processes(tmp_path, run_command, monkeypatch):
    table = PAPER_TABLES["mango-5"]
    monkeypatch.setitem(PAPER_TABLES, "mango-5", replace(table, rows=(table.rows[4],)))
    monkeypatch.setattr("drupe.ablation.study.run_training", None)  # spawned processes import the real function
    options = "--table", "mango-5", "--as-published", "--width", 0.1, "--crop", 64, "--epochs", 1, "--seeds", 1
    result = run_command("ablate", FIXTURES / "dataset", *options, "--jobs", 2, "--out", tmp_path)
    assert result.status == 0
    assert "2 models running at once" in result.stdout
    model_directory = tmp_path / "mango-paper" / "models" / "yolov4-tiny-ciou-mosaic4-seed0"
    assert drupe.load(model_directory).card.input_side == 64
    counts = run_command("count", FIXTURES / "dataset", "--model", model_directory, "--json").json
    assert len(counts["files"]) == 3


def test_format_1_study_resumes_with_original_command(run_command, released_study):
    command = "ablate", FIXTURES / "dataset", *RELEASED_STUDY_OPTIONS.split(), "--out", released_study
    assert run_command(*command).stdout.strip() == (FIXTURES / "study" / "litchi-2.md").read_text("utf-8").strip()
    assert "differs in crop_size" in run_command(*command, "--crop", 96).stderr


def test_ablation_result_converts_to_table_plot_and_html(released_study):
    options = {"width_multiplier": 0.05, "crop_size": 64, "batch_size": 2, "epochs": 2, "seeds": 1}
    result = run_ablation(str(FIXTURES / "dataset"), "litchi-2", str(released_study), **options)
    table = result.to_pandas()
    assert table["row"].tolist() == ["YOLOv5", "YOLOv5-WBF"]
    assert table["paper's mAP %"].tolist() == [74.2, 77.5]
    assert result.plot().axes[0].lines[-1].get_xdata().tolist() == table["ap50"].tolist()
    assert "<td>YOLOv5-WBF</td>" in result._repr_html_()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"tables": "pear-1"}, "no table"),
        ({"tables": []}, "at least one"),
        ({"seeds": 0}, "seeds"),
        ({"epochs": 0}, "epochs"),
        ({"initial_weights": "best.pt"}, "pickles"),
    ],
)
def test_run_ablation_writes_nothing_on_usage_error(tmp_path, options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        run_ablation(FIXTURES / "dataset", **{"tables": "mango-1", "output_directory": tmp_path / "study"} | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("gain", "expected_cell"), [(0.02, "| +0.020 |"), (0.03, "| **+0.030** |")])
def test_format_markdown_emphasizes_gain_above_seed_noise(two_row_table, gain, expected_cell):
    runs_by_row = {
        row.name: [RunScores(mean_ap50 + offset, *[0.0] * 8, history=[]) for offset in (-0.01, 0.01)]
        for row, mean_ap50 in zip(two_row_table.rows, (0.5, 0.5 + gain), strict=True)
    }
    result = TableResult("litchi-2", two_row_table, runs_by_row, "")
    assert result.compute_seed_noise() == pytest.approx(0.02 * 2**0.5)
    assert expected_cell in format_markdown(result)
