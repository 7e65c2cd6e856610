"""Train the bundled models by distillation from a DINOv2 teacher, or the two papers' networks on the same data.

    python recipes/bundled.py DATA runs/bundled [--from MODEL_DIRECTORY]
    python recipes/bundled.py DATA runs/paper-models --papers

The stages' minutes suit a GPU. Finished stages are skipped, and an interrupted one resumes. `install.py` then exports
and calibrates the networks.
"""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

import torch
from prepare import UNLICENSED_SETS, prepare, read_split, read_training_images, save
from teacher import Teacher

from drupe.detection.detector import ModelDetector
from drupe.detection.model_card import WEIGHTS_FILE, ModelCard
from drupe.export.model_loading import encode_tensors, load_network, read_tensors
from drupe.export.onnx_export import TorchRuntime, stack_images
from drupe.io.atomic import write_atomically
from drupe.networks.pruning import load_pruned_weights
from drupe.networks.registry import create_network
from drupe.training.checkpoint import CHECKPOINT_FILE, TrainingState
from drupe.training.config import TrainingConfig
from drupe.training.crop_dataset import CropDataset
from drupe.training.data import TrainingSource
from drupe.training.finalization import sample_calibration_images
from drupe.training.initialization import initialize_network
from drupe.training.pipeline import build_training_record
from drupe.training.trainer import Trainer

MODEL_LABELED_SET = "litchi-stem"
MODEL_LABEL_CONFIDENCE = 0.4
SAMPLING_WEIGHTS = {
    "apple": 1.6,
    "apple-green": 0.5,
    "cherry": 2.7,
    "cherry-fruitlet": 2.0,
    "coffee": 1.1,
    "litchi-fruitless": 0.8,
    "litchi-web": 1.3,
    "mango-canopy": 0.2,
    "mango-closeup": 1.0,
    "mango-tree": 2.0,
    "pear": 1.4,
    "tomato": 1.1,
    MODEL_LABELED_SET: 0.7,
    "litchi-pasted": 0.9,
    "mango-pasted": 0.25,
    "berry-pasted": 0.5,
    "synthetic": 1.0,
}

TARGET_FRUIT_FRACTION = 0.6  # of a fruit stage's crops; the other sets are replayed, against forgetting

_BASE_CONFIG = TrainingConfig(
    initial_weights="imagenet",
    crop_size=256,
    mosaic_probability=0.45,
    strong_augmentation_probability=0.25,
    weight_decay=0.05,
)
_STUDENT_CONFIG = replace(_BASE_CONFIG, teacher="dinov2", batch_size=128, batch_repeats=6)
_PAPER_CONFIG = replace(
    _BASE_CONFIG,
    initial_weights="scratch",
    minutes=14.5,
    crop_size=192,
    batch_size=64,
    batch_repeats=2,
    strong_augmentation_probability=0.15,
    learning_rate=2e-3,
)
FRUIT_STAGES = ("apple", "cherry", "mango")
FRUIT_BY_PAPER_STAGE = {"yolov5-litchi": "litchi", "yolov4-lightc-cbam": "mango"}
FRUIT_BY_STAGE = {fruit: fruit for fruit in FRUIT_STAGES} | FRUIT_BY_PAPER_STAGE
STAGE_CONFIGS = {
    "teacher": replace(_BASE_CONFIG, network="dinov2", minutes=3.3, batch_size=64, learning_rate=1e-3),
    "general": replace(_STUDENT_CONFIG, minutes=13, learning_rate=4e-3),
    **dict.fromkeys(FRUIT_STAGES, replace(_STUDENT_CONFIG, minutes=4.7, learning_rate=1e-3)),
    **{network: replace(_PAPER_CONFIG, network=network) for network in FRUIT_BY_PAPER_STAGE},
}
BUNDLED_STAGES = ("general", *FRUIT_STAGES)


def read_sources(data_directory: Path, runs_directory: Path, excluded_sets: set[str]) -> list[TrainingSource]:
    """Read the training sets. A set's prepared version replaces its published one."""
    prepared_directory = runs_directory / "prepared"
    return [
        TrainingSource(
            name,
            read_training_images(
                (prepared_directory if (prepared_directory / name).exists() else data_directory) / name
            ),
            weight,
        )
        for name, weight in SAMPLING_WEIGHTS.items()
        if name not in excluded_sets
    ]


def emphasize_fruit(sources: list[TrainingSource], fruit: str) -> list[TrainingSource]:
    """Scale the sampling weights so that the sets named after `fruit` give `TARGET_FRUIT_FRACTION` of the crops."""
    fruit_weight = sum(source.sampling_weight for source in sources if source.name.startswith(fruit))
    other_weight = sum(source.sampling_weight for source in sources) - fruit_weight
    factor = TARGET_FRUIT_FRACTION / (1 - TARGET_FRUIT_FRACTION) * other_weight / fruit_weight
    return [
        replace(source, sampling_weight=source.sampling_weight * factor) if source.name.startswith(fruit) else source
        for source in sources
    ]


def load_teacher(runs_directory: Path) -> Teacher:
    teacher = Teacher(pretrained=False)
    tensors = read_tensors(runs_directory / "teacher" / WEIGHTS_FILE)[0]
    teacher.load_state_dict(tensors)
    return teacher.eval().to(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def write_model_labels(data_directory: Path, runs_directory: Path) -> None:
    """Label the fruit of `MODEL_LABELED_SET` with the teacher. Its published labels mark stems and bunches."""
    teacher = load_teacher(runs_directory)
    card = ModelCard("dinov2", ["fruit"], teacher.stride, _BASE_CONFIG.fruit_px, MODEL_LABEL_CONFIDENCE)
    detector = ModelDetector(card, TorchRuntime(teacher))
    for labeled_image in read_split(data_directory / MODEL_LABELED_SET, "train"):
        image = labeled_image.file.decode()[0]
        save(
            runs_directory / "prepared" / MODEL_LABELED_SET,
            labeled_image.file.path.stem,
            image,
            detector.detect(image),
        )


def write_pruned_weights(
    model_directory: Path, sources: list[TrainingSource], config: TrainingConfig, output_path: Path
) -> None:
    """Prune the network of `model_directory` to the channel counts of `config.network`."""
    torch.manual_seed(config.seed)
    network = create_network(config.network)
    images = stack_images(sample_calibration_images(sources, config))
    load_pruned_weights(network, load_network(model_directory), images)
    write_atomically(output_path, encode_tensors(network.state_dict()))


def train_stage(stage: str, config: TrainingConfig, sources: list[TrainingSource], runs_directory: Path) -> None:
    """Write the final EMA of the weights in fp16, with the training record as metadata."""
    output_directory, crop_dataset = runs_directory / stage, CropDataset(sources, config)
    if stage == "teacher":
        torch.manual_seed(config.seed)
        network, teacher = Teacher(pretrained=True), None
    else:
        network = initialize_network(config, 1, crop_dataset, is_resuming=(output_directory / CHECKPOINT_FILE).exists())
        teacher = load_teacher(runs_directory) if config.teacher else None
    image_count = sum(len(source.images) for source in sources)
    trainer = Trainer(network, teacher, crop_dataset, image_count, config, output_directory, asdict(config))

    def print_progress(progress: float, state: TrainingState) -> None:
        if row := state.get_current_history_row():
            print(stage, {name: round(value, 3) for name, value in row.items()}, flush=True)

    with torch.backends.cudnn.flags(enabled=True, benchmark=True):  # every batch has the same shape
        trainer.fit(None, print_progress)
    if not trainer.accelerator.is_main_process:
        return
    # Running variances of layers that read unnormalized input can exceed the range of fp16.
    tensors = {
        name: value.half() if value.ndim > 1 else value for name, value in trainer.final_network.state_dict().items()
    }
    metadata = {"training": json.dumps(build_training_record(sources, config, trainer.state))}
    write_atomically(output_directory / WEIGHTS_FILE, encode_tensors(tensors, metadata), durable=True)
    (output_directory / CHECKPOINT_FILE).unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory of public sets listed in docs/models.md")
    parser.add_argument("runs", type=Path)
    method = parser.add_mutually_exclusive_group()
    method.add_argument("--from", dest="initial_model", type=Path, help="start from this model, instead of ImageNet")
    method.add_argument("--papers", action="store_true", help="train the two papers' networks from scratch")
    parser.add_argument("--only", nargs="+", choices=["prepare", "label", *STAGE_CONFIGS])
    parser.add_argument("--licensed-only", action="store_true", help="train on no set that lacks a licence")
    parser.add_argument("--leave-out", nargs="+", choices=SAMPLING_WEIGHTS, default=[], help="sets not to sample")
    parser.add_argument("--slower", type=float, default=1, help="multiplies the minutes of each stage")
    arguments = parser.parse_args()
    data_directory, runs_directory = arguments.data, arguments.runs
    excluded_sets = set(arguments.leave_out) | (UNLICENSED_SETS if arguments.licensed_only else set())
    stages = FRUIT_BY_PAPER_STAGE if arguments.papers else ("teacher", "label", *BUNDLED_STAGES)
    for stage in arguments.only or ["prepare", *stages]:
        if (marker := runs_directory / f"{stage}.done").exists():
            continue
        if stage == "prepare":
            prepare(data_directory, runs_directory / "prepared", arguments.licensed_only)
        elif stage == "label":
            write_model_labels(data_directory, runs_directory)
        else:
            config = STAGE_CONFIGS[stage]
            config = replace(config, minutes=arguments.slower * config.minutes)
            sources = read_sources(
                data_directory,
                runs_directory,
                excluded_sets if config.teacher else excluded_sets | {MODEL_LABELED_SET},
            )
            if stage == "general" and arguments.initial_model:
                pruned_path = runs_directory / "pruned.safetensors"
                write_pruned_weights(arguments.initial_model, sources, config, pruned_path)
                config = replace(config, initial_weights=str(pruned_path))
            elif stage in FRUIT_STAGES:
                config = replace(config, initial_weights=str(runs_directory / "general" / WEIGHTS_FILE))
            if stage in FRUIT_BY_STAGE:
                sources = emphasize_fruit(sources, FRUIT_BY_STAGE[stage])
            train_stage(stage, config, sources, runs_directory)
        marker.touch()


if __name__ == "__main__":
    main()
