import json
import subprocess
import sys

import pytest
from support import save_synthetic_dataset

LAUNCH_TWO_PROCESSES = ["accelerate.commands.launch", "--multi_gpu", "--num_processes=2", "--main_process_port=0"]


def test_train_in_two_processes_matches_one_with_double_batch(tmp_path, run_command, without_export):
    dataset_directory = save_synthetic_dataset(tmp_path / "dataset", {"train": 8, "val": 4})
    options = ["train", dataset_directory, "--from", "scratch", "--epochs", 160, "--crop", 64, "--fp32", "--json"]
    expected = run_command(*options, "--batch", 8, "--out", tmp_path / "single").json
    command = [sys.executable, "-m", *LAUNCH_TWO_PROCESSES, "-m", "drupe", *options, "--batch", 4]
    process = subprocess.run([*map(str, command), "--out", tmp_path / "distributed"], capture_output=True, text=True)

    assert process.returncode == 0, process.stderr
    for name in ("single", "distributed"):
        assert json.loads((tmp_path / name / "card.json").read_bytes())["training"]["steps"] == 160
    assert expected["ap50"] > 0.8
    assert json.loads(process.stdout)["ap50"] == pytest.approx(expected["ap50"], abs=0.1)
