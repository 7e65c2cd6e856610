"""A complete training run: initialize or resume, train, and write the model directory."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from drupe.datasets.dataset import LabeledImage, sample_evenly
from drupe.detection.config import PostprocessConfig
from drupe.detection.detector import ModelDetector
from drupe.detection.model_card import CARD_FILE, GRAPH_FILE, WEIGHTS_FILE, ModelCard, resolve_model
from drupe.errors import UsageError
from drupe.evaluation.inference import match_predictions
from drupe.export.onnx_export import TorchRuntime
from drupe.metrics.detection_metrics import DetectionMetrics, compute_metrics
from drupe.networks.base import Network
from drupe.networks.registry import get_network_entry
from drupe.training.checkpoint import CHECKPOINT_FILE, TrainingState, restore_derived_config
from drupe.training.config import TrainingConfig
from drupe.training.crop_dataset import CropDataset
from drupe.training.data import TrainingData, TrainingSource
from drupe.training.finalization import (
    finalize_model,
    open_scoring_runtime,
    sample_calibration_images,
    write_model_files,
)
from drupe.training.initialization import initialize_network, load_teacher
from drupe.training.thresholds import calibrate_thresholds
from drupe.training.trainer import Trainer

_VALIDATION_PIXEL_RATIO = 0.15  # pixels validated during training, for each pixel trained on
_UNCALIBRATED_THRESHOLD = 0.5


def run_training(
    data: TrainingData,
    output_directory: Path,
    config: TrainingConfig,
    on_progress: Callable[[float], None] = lambda progress: None,
    *,
    export: bool = True,
) -> ModelCard | None:
    """Train a model into `output_directory`, or resume the interrupted run there.

    Args:
        data: The training and validation images.
        output_directory: The model directory to write.
        config: The complete configuration; see `resolve_training_config`.
        on_progress: Receives the fraction of the budget that is spent, after each step.
        export: If false, no graph is written, so that only `load_network` opens the model.

    Returns:
        The model's card in the main process, and None in the other processes of a distributed run.

    Raises:
        UsageError: If `output_directory` holds a model, or a run with another configuration or other data.
    """
    is_resuming = has_unfinished_run(output_directory)
    if is_resuming:
        config = restore_derived_config(config, output_directory / CHECKPOINT_FILE)
    if get_network_entry(config.network).needs_fixed_input_size:
        config = replace(config, fixed_input_size=True)
    crop_dataset = CropDataset(data.sources, config)
    network = initialize_network(config, len(data.classes), crop_dataset, is_resuming=is_resuming)
    teacher = load_teacher(config, network, len(data.classes))
    identity = asdict(config) | {"data": data.compute_fingerprint()}
    trainer = Trainer(network, teacher, crop_dataset, data.training_image_count, config, output_directory, identity)
    if not trainer.accelerator.is_main_process:
        trainer.fit(None, lambda progress, state: None)
        return None

    prior = resolve_model(config.initial_weights).card if config.is_fine_tuning else None
    card = _create_card(config, data.classes, network.stride, prior)

    def validate(ema_network: Network) -> DetectionMetrics:
        images = _sample_validation_images(data.validation_images, config, trainer.state)
        image_matches = match_predictions(ModelDetector(card, TorchRuntime(ema_network)), images)
        return compute_metrics(image_matches, card.threshold)

    with SummaryWriter(str(output_directory / "tensorboard"), purge_step=trainer.state.step_count + 1) as writer:

        def log_step(progress: float, state: TrainingState) -> None:
            for name, value in state.get_current_history_row().items():
                writer.add_scalar(name, value, state.step_count)
            on_progress(progress)

        trainer.fit(validate, log_step)
    card = replace(card, training=build_training_record(data.sources, config, trainer.state))
    if export:
        is_quantized = config.quantize_int8 and network.is_quantizable
        calibration_images = sample_calibration_images(data.sources, config) if is_quantized else []
        card = finalize_model(
            trainer.final_network, card, calibration_images, data.validation_images, output_directory, prior
        )
    else:
        runtime = open_scoring_runtime(trainer.final_network, None)
        card = calibrate_thresholds(card, runtime, data.validation_images, prior)
        write_model_files(output_directory, trainer.final_network.state_dict(), None, card)
    (output_directory / CHECKPOINT_FILE).unlink()
    return card


def has_unfinished_run(output_directory: Path) -> bool:
    """Return whether `output_directory` has a checkpoint to resume from.

    Raises:
        UsageError: If training there would overwrite a model's file.
    """
    has_checkpoint = (output_directory / CHECKPOINT_FILE).exists()
    for name in [CARD_FILE] if has_checkpoint else [CARD_FILE, GRAPH_FILE, WEIGHTS_FILE]:
        if (output_directory / name).exists():
            raise UsageError(
                f"{output_directory}: already holds {name}, which is never overwritten; choose another folder"
            )
    return has_checkpoint


def build_training_record(
    sources: list[TrainingSource], config: TrainingConfig, state: TrainingState
) -> dict[str, object]:
    """Return the `training` object of `card.json`: the configuration, the data sets and the history."""
    return {
        "settings": config.to_card_record(),
        "data": [
            {"name": source.name, "photos": len(source.images), "share": source.sampling_weight} for source in sources
        ],
        "steps": state.step_count,
        "history": [{name: round(value, 4) for name, value in row.items()} for row in state.history],
    }


def _create_card(config: TrainingConfig, classes: list[str], stride: int, prior: ModelCard | None) -> ModelCard:
    return ModelCard(
        config.network,
        classes,
        stride,
        config.fruit_px,
        threshold=_UNCALIBRATED_THRESHOLD,
        width=config.width_multiplier,
        input_side=config.crop_size if config.fixed_input_size else None,
        merge=config.merge_method,
        postprocessing=prior.postprocessing if prior else PostprocessConfig(),
    )


def _sample_validation_images(
    images: list[LabeledImage], config: TrainingConfig, state: TrainingState
) -> list[LabeledImage]:
    """Return a sample that costs little relative to the steps between two validations. It is the same each time."""
    interval_steps = next((row["step"] for row in state.history if "ap50" in row), state.step_count)
    pixel_count = sum(math.prod(image.file.size_wh) for image in images)
    fraction = _VALIDATION_PIXEL_RATIO * interval_steps * config.batch_size * config.crop_size**2 / pixel_count
    return sample_evenly(images, math.ceil(fraction * len(images)))
