"""Run the mango paper's Table 4, on a budget that suits one CPU core.

    python benchmarks/mango_attention.py DATA runs/mango-4

This merges two data sets, pretrains the table's first row on their training split, and starts every row and seed from
that backbone. Finished runs are skipped, and an interrupted one resumes.
"""

import argparse
from pathlib import Path

from drupe.ablation.paper_tables import PAPER_TABLES
from drupe.api.ablation import run_ablation
from drupe.cli.job_callbacks import ConsoleCallbacks
from drupe.datasets.reader import read_dataset
from drupe.datasets.writer import write_dataset
from drupe.detection.model_card import CARD_FILE, WEIGHTS_FILE
from drupe.export.model_loading import encode_tensors, read_tensors
from drupe.io.atomic import write_atomically
from drupe.networks.base import Network
from drupe.training.config import TrainingConfig
from drupe.training.data import build_training_data
from drupe.training.pipeline import run_training
from drupe.visualization.figures import encode_png

TABLE_NAME = "mango-4"
SET_NAMES = ("mango-closeup", "mango-tree")
SHARED_OPTIONS = {"width_multiplier": 0.25, "crop_size": 128, "batch_size": 8}
PRETRAINING_EPOCHS = 80
EPOCHS = 14
SEED_COUNT = 3


def write_merged_dataset(data_directory: Path, output_directory: Path) -> None:
    """Write the sets as one, with a single class."""
    images = []
    for name in SET_NAMES:
        dataset = read_dataset(data_directory / name).merge_classes("fruit")
        images += dataset.get_split("train") + dataset.get_split("val")
    write_dataset("yolo", ["fruit"], images, output_directory)


def pretrain_backbone(dataset_directory: Path, model_directory: Path) -> Path:
    """Train the table's first row from scratch, and return a file with only the tensors of its backbone."""
    if not (model_directory / CARD_FILE).exists():
        network_name = PAPER_TABLES[TABLE_NAME].rows[0].config_overrides["network"]
        config = TrainingConfig(network_name, epochs=PRETRAINING_EPOCHS, **SHARED_OPTIONS)
        data = build_training_data([read_dataset(dataset_directory)], config)
        run_training(data, model_directory, config, export=False)
    tensors = read_tensors(model_directory / WEIGHTS_FILE)[0]
    backbone_tensors = {name: tensor for name, tensor in tensors.items() if name.startswith(Network.backbone_prefix)}
    write_atomically(path := model_directory / "backbone.safetensors", encode_tensors(backbone_tensors))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory of public sets listed in docs/models.md")
    parser.add_argument("runs", type=Path, help="receives the merged data, the study and its figure")
    arguments = parser.parse_args()
    write_merged_dataset(arguments.data, dataset_directory := arguments.runs / "data")
    result = run_ablation(
        dataset_directory,
        TABLE_NAME,
        arguments.runs / "study",
        seeds=SEED_COUNT,
        epochs=EPOCHS,
        initial_weights=pretrain_backbone(dataset_directory, arguments.runs / "pretrained"),
        export=False,
        callbacks=ConsoleCallbacks(),
        **SHARED_OPTIONS,
    )
    write_atomically(arguments.runs / f"{TABLE_NAME}.png", encode_png(result.plot()))


if __name__ == "__main__":
    main()
