"""Serialization and loading of network weights."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from drupe.detection.model_card import WEIGHTS_FILE, ModelCard, read_format_version
from drupe.errors import DrupeError
from drupe.export.tensor_names import migrate_tensor_names
from drupe.networks.base import Network
from drupe.networks.registry import create_network

_MAX_LISTED_TENSORS = 3  # per kind of mismatch, in an error message


def encode_tensors(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Return the content of a safetensors file."""
    return save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, metadata)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors of a safetensors file under their stored names, and its metadata.

    Raises:
        DrupeError: The file is missing or is not a safetensors file.
    """
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name).clone() for name in file.offset_keys()}, file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise DrupeError(f"{path}: cannot be read as safetensors (pickles are refused): {error}") from error


def load_network(model_directory: Path) -> Network:
    """Create the network of a model directory, with its weights and in evaluation mode."""
    card = ModelCard.from_directory(model_directory)
    network = create_network(card.network, len(card.classes), card.width)
    load_model_weights(network, model_directory)
    return network.eval()


def load_model_weights(network: Network, model_directory: Path) -> None:
    """Load the weights of a model directory of any format version into `network`.

    If the model has another number of classes, the class-dependent output layers keep their current values.

    Raises:
        DrupeError: A tensor is missing, is unexpected or has the wrong shape. `network` is then unchanged.
    """
    card, path = ModelCard.from_directory(model_directory), model_directory / WEIGHTS_FILE
    tensors = migrate_tensor_names(read_tensors(path)[0], read_format_version(model_directory))
    current_tensors = network.state_dict()
    if len(card.classes) != network.num_classes:
        tensors |= {
            name: tensor
            for name, tensor in current_tensors.items()
            if name.startswith(network.class_dependent_prefix) and name in tensors
        }
    if mismatches := _describe_mismatches(tensors, current_tensors):
        raise DrupeError(f"{path}: the weights do not match the network: {'; '.join(mismatches)}")
    network.load_state_dict(tensors)


def _describe_mismatches(tensors: Mapping[str, Tensor], expected_tensors: Mapping[str, Tensor]) -> list[str]:
    names_by_problem = {
        "missing": [name for name in expected_tensors if name not in tensors],
        "unexpected": [name for name in tensors if name not in expected_tensors],
        "with the wrong shape": [
            f"{name} is {list(tensors[name].shape)} instead of {list(expected_tensor.shape)}"
            for name, expected_tensor in expected_tensors.items()
            if name in tensors and tensors[name].shape != expected_tensor.shape
        ],
    }
    return [
        f"{len(names)} {problem} ({', '.join(names[:_MAX_LISTED_TENSORS])}"
        f"{', ...' if len(names) > _MAX_LISTED_TENSORS else ''})"
        for problem, names in names_by_problem.items()
        if names
    ]
