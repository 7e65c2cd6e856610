"""The initial weights of a run, and its teacher."""

import copy
from pathlib import Path

import numpy as np
import torch

from drupe.detection.model_card import resolve_model
from drupe.detection.runtime import open_runtime
from drupe.errors import UsageError
from drupe.export.model_loading import load_model_weights, load_network, read_tensors
from drupe.export.onnx_export import TorchRuntime, export_graph, stack_images
from drupe.export.quantization.static import export_int8_graph
from drupe.export.tensor_names import migrate_tensor_names
from drupe.networks.anchor_free_head import AnchorFreeNetwork
from drupe.networks.attention import PluginAttention
from drupe.networks.base import BatchTargets, Network
from drupe.networks.darknet_weights import load_darknet_weights
from drupe.networks.plugins import convert_errors
from drupe.networks.registry import NETWORKS, create_network
from drupe.training.config import TrainingConfig
from drupe.training.crop_dataset import CropDataset

_SAMPLE_COUNT = 256  # crops for fitting anchors, and for distilling the ImageNet stem
_CHECK_SIZE_HW = (128, 256)  # not the size at which graphs are captured


def initialize_network(
    config: TrainingConfig, num_classes: int, crop_dataset: CropDataset, *, is_resuming: bool
) -> Network:
    """Build `config.network` and load `config.initial_weights`.

    Args:
        config: The run's configuration.
        num_classes: The number of classes in the data.
        crop_dataset: Provides the samples to which anchors and an ImageNet stem are fitted.
        is_resuming: If true, no weights are loaded, because the checkpoint has them.

    Raises:
        UsageError: If the crop size or the initial weights do not suit the network.
        DrupeError: If the initial weights cannot be read, or a model's tensor names do not match its network,
            or a network that is not built in cannot be trained or exported.
    """
    torch.manual_seed(config.seed)
    network = create_network(config.network, num_classes, config.width_multiplier)
    if config.crop_size % network.stride:
        raise UsageError(
            f"crop_size must be a multiple of {network.stride} for {config.network}, got {config.crop_size}"
        )
    network.iou_loss_type = config.iou_loss_type
    network.is_imagenet_initialized = config.initial_weights == "imagenet"
    if config.is_fine_tuning:
        network.freeze_stem()
    if is_resuming:
        return network
    if config.network not in NETWORKS:
        _check_external_network(network, config)
    _seed_layers(network, config.seed)
    if config.is_fine_tuning:
        _load_initial_model(network, config)
        return network
    if network.is_imagenet_initialized:
        _load_imagenet_weights(network, config, crop_dataset)
    elif config.initial_weights != "scratch":
        _load_partial_weights(network, config)
    network.fit_anchors(
        lambda: np.concatenate([boxes.size_wh for _, boxes in crop_dataset.generate_samples(_SAMPLE_COUNT)])
    )
    return network


def load_teacher(config: TrainingConfig, student: Network, num_classes: int) -> Network | None:
    """Load `config.teacher` for distillation, if it is set.

    Raises:
        UsageError: If either network lacks the anchor-free head, or the teacher has another number of classes.
    """
    if config.teacher is None:
        return None
    teacher = load_network(resolve_model(config.teacher).directory)
    if not (isinstance(teacher, AnchorFreeNetwork) and isinstance(student, AnchorFreeNetwork)):
        raise UsageError("distillation requires that both the teacher and the network are drupe, drupe-* or timm:*")
    if teacher.head.num_classes != num_classes:
        raise UsageError(f"{config.teacher}: has {teacher.head.num_classes} classes, but the data has {num_classes}")
    return teacher


def _check_external_network(network: Network, config: TrainingConfig) -> None:
    """Fail before training rather than after it. The exporter caches the graph, so the final export is faster."""
    network, crop_size = copy.deepcopy(network), config.crop_size
    with convert_errors(f"the network {network.name} cannot be trained on crops of {crop_size} px"):
        images, indices = torch.full((2, 3, crop_size, crop_size), 128.0), torch.tensor([0])
        losses = network(images, BatchTargets(indices, indices, crop_size * torch.tensor([[0.4, 0.4, 0.6, 0.6]])))
        torch.stack(list(losses.values())).sum().backward()
    with convert_errors(f"the network {network.name} cannot be exported to ONNX for images of any size"):
        image = np.random.default_rng(0).integers(0, 256, (*_CHECK_SIZE_HW, 3), np.uint8)
        shapes = [output.shape for output in TorchRuntime(network)(image)]
        if shapes != [(4, shapes[0][-1]), (network.num_classes, shapes[0][-1])]:
            raise ValueError(f"detect must return (4, n) and ({network.num_classes}, n) for each image, got {shapes}")
        open_runtime(export_graph(network))(image)
    if config.quantize_int8 and network.is_quantizable:
        with convert_errors(f"the network {network.name} cannot be quantized to int8; train it with --fp32"):
            open_runtime(export_int8_graph(network, [image]))(image)


def _seed_layers(network: Network, seed: int) -> None:
    plugin_blocks = [module for module in network.modules() if isinstance(module, PluginAttention)]
    initial_states = [copy.deepcopy(block.state_dict()) for block in plugin_blocks]
    network.seed_layers(seed)
    for block, state in zip(plugin_blocks, initial_states, strict=True):
        block.load_state_dict(state)


def _load_initial_model(network: Network, config: TrainingConfig) -> None:
    directory, card = resolve_model(config.initial_weights)
    if (card.network, card.width) != (config.network, config.width_multiplier):
        raise UsageError(
            f"{config.initial_weights} is a {card.network} network of width {card.width:g}, "
            f"so {config.network} of width {config.width_multiplier:g} cannot start from it"
        )
    load_model_weights(network, directory)


def _load_imagenet_weights(network: Network, config: TrainingConfig, crop_dataset: CropDataset) -> None:
    def get_crops() -> torch.Tensor:
        return stack_images([image for image, _ in crop_dataset.generate_samples(_SAMPLE_COUNT)]).float()

    if not (network.load_imagenet_backbone(get_crops) or load_darknet_weights(network)):
        raise UsageError(
            f"{config.network} of width {config.width_multiplier:g} has no ImageNet backbone, as no public weights "
            "have its layers and channel counts; start from scratch, or from a safetensors file of backbone weights"
        )


def _load_partial_weights(network: Network, config: TrainingConfig) -> None:
    """Load the tensors of a safetensors file that match the network or its backbone in name and shape.

    The file has no format version, so each name is also tried as one of format 1.
    """
    tensors = read_tensors(Path(config.initial_weights))[0]
    shape_by_name = {name: tensor.shape for name, tensor in network.state_dict().items()}
    matching_tensors = {
        prefix + name: tensor
        for prefix in (network.backbone_prefix, "")
        for name, tensor in (migrate_tensor_names(tensors, 1) | tensors).items()
        if shape_by_name.get(prefix + name) == tensor.shape
    }
    if not any(tensor.ndim > 1 for tensor in matching_tensors.values()):
        raise UsageError(f"{config.initial_weights}: no weight matches one of {config.network} in name and shape")
    network.load_state_dict(matching_tensors, strict=False)
