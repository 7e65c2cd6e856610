"""Export, quantization and calibration of a trained network, and the writing of its model directory."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from drupe.datasets.dataset import LabeledImage
from drupe.detection.model_card import CARD_FILE, GRAPH_FILE, WEIGHTS_FILE, ModelCard
from drupe.detection.runtime import Runtime, open_runtime
from drupe.export.model_loading import encode_tensors
from drupe.export.onnx_export import TorchRuntime, export_graph, stack_images
from drupe.export.quantization.static import export_int8_graph
from drupe.io.atomic import encode_json, write_atomically
from drupe.media.image import ImageArray
from drupe.networks.base import Network
from drupe.training.config import TrainingConfig
from drupe.training.crop_dataset import CropDataset
from drupe.training.data import TrainingSource
from drupe.training.photometric import augment_photometry
from drupe.training.thresholds import calibrate_thresholds, fit_export_threshold

_MAX_INT8_AP50_LOSS = 0.01
_CALIBRATION_IMAGE_COUNT = 48


def sample_calibration_images(sources: list[TrainingSource], config: TrainingConfig) -> list[ImageArray]:
    """Return augmented crops for int8 calibration.

    They have twice the training crop size, because deep layers reach higher activations far from the image border.
    """
    if not config.fixed_input_size:
        config = replace(config, crop_size=2 * config.crop_size)
    samples = CropDataset(sources, config).generate_samples(_CALIBRATION_IMAGE_COUNT)
    images = stack_images([image for image, _ in samples])
    augmented = augment_photometry(images, config.strong_augmentation_probability, config.seed)
    return list(augmented.permute(0, 2, 3, 1).byte().numpy())


def finalize_model(
    network: Network,
    card: ModelCard,
    calibration_images: list[ImageArray],
    validation_images: Sequence[LabeledImage],
    output_directory: Path,
    prior: ModelCard | None,
) -> ModelCard:
    """Export `network`, calibrate its thresholds, and write the model.

    Args:
        network: The trained network.
        card: Its card, without thresholds or scores.
        calibration_images: If not empty, an int8 graph is written, unless that loses 0.01 AP50 or more.
        validation_images: The images that choose the precision and the thresholds.
        output_directory: The model directory.
        prior: The card of the model that was fine-tuned, if any.

    Returns:
        The card that was written.
    """
    graph = export_graph(network)
    runtime = open_scoring_runtime(network, graph)
    card = calibrate_thresholds(replace(card, precision="fp32"), runtime, validation_images, prior)
    if calibration_images:
        int8_graph = export_int8_graph(network, calibration_images)
        int8_runtime = open_runtime(int8_graph)
        int8_card = calibrate_thresholds(replace(card, precision="int8"), int8_runtime, validation_images, prior)
        fp32_ap50, int8_ap50 = card.scores["ap50"], int8_card.scores["ap50"]
        if fp32_ap50 - int8_ap50 < _MAX_INT8_AP50_LOSS:
            graph, card, runtime = int8_graph, int8_card, int8_runtime
        card = replace(card, scores=card.scores | {"fp32_ap50": fp32_ap50, "int8_ap50": int8_ap50})
    card = replace(card, export_threshold=fit_export_threshold(card, runtime, validation_images))
    write_model_files(output_directory, network.state_dict(), graph, card)
    return card


def write_model_files(directory: Path, weights: dict[str, torch.Tensor], graph: bytes | None, card: ModelCard) -> None:
    """Write the files of a model. The card is last, and marks the model as complete."""
    write_atomically(directory / WEIGHTS_FILE, encode_tensors(weights), durable=True)
    if graph is not None:
        write_atomically(directory / GRAPH_FILE, graph, durable=True)
    write_atomically(directory / CARD_FILE, encode_json(card.to_dict()), durable=True)


def open_scoring_runtime(network: Network, graph: Path | bytes | None) -> Runtime:
    """Return a runtime for `network` on the GPU if there is one, and otherwise for its fp32 `graph`, if given."""
    if torch.cuda.is_available():
        return TorchRuntime(network.cuda())
    return TorchRuntime(network) if graph is None else open_runtime(graph)
