"""The complete state of a training run in one safetensors file."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from drupe.detection.model_card import migrate_network_name
from drupe.errors import DrupeError, UsageError
from drupe.export.model_loading import encode_tensors, read_tensors
from drupe.export.tensor_names import migrate_tensor_names
from drupe.io.atomic import write_atomically
from drupe.networks.base import Network
from drupe.training.config import TrainingConfig, find_changed_keys, migrate_config_keys

FORMAT_VERSION = 3
CHECKPOINT_FILE = "checkpoint.safetensors"

_METADATA_KEY = "drupe"
_OPTIMIZER_PREFIX = "optimizer"
_PREFIX_BY_LEGACY_PREFIX = {"live": "model", "average": "ema", "optimiser": _OPTIMIZER_PREFIX}  # before format 3


@dataclass
class TrainingState:
    """The progress of a run.

    Attributes:
        step_count: Optimizer steps taken.
        elapsed_seconds: Training time, summed over interruptions.
        history: Rows of `step`, `minutes` and the mean `*_loss` terms. Some also have `ap50` and `ap50_95`.
    """

    step_count: int = 0
    elapsed_seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)

    def get_current_history_row(self) -> dict[str, float]:
        """Return the row that the latest step added to `history`, or an empty one."""
        return self.history[-1] if self.history and self.history[-1]["step"] == self.step_count else {}


@dataclass(frozen=True)
class Checkpoint:
    """Saves and restores the networks, the optimizer and the progress of a run.

    Attributes:
        path: The checkpoint file.
        identity: The configuration and the data fingerprint, which a resumed run must repeat.
        networks: The networks, by the prefix of their tensor names.
        optimizer: Its tensors are named `optimizer.<parameter index>.<name>`.
    """

    path: Path
    identity: Mapping[str, object]
    networks: Mapping[str, Network]
    optimizer: Optimizer

    def save(self, state: TrainingState) -> None:
        """Replace the file atomically."""
        tensors: dict[str, Tensor] = {}
        for prefix, network in self.networks.items():
            tensors |= network.state_dict(prefix=f"{prefix}.")
        for index, parameter_state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"{_OPTIMIZER_PREFIX}.{index}.{name}": tensor for name, tensor in parameter_state.items()}
        header = {"format": FORMAT_VERSION, "identity": self.identity, "state": asdict(state)}
        write_atomically(self.path, encode_tensors(tensors, {_METADATA_KEY: json.dumps(header)}), durable=True)

    def restore(self) -> TrainingState:
        """Load the file into `networks` and `optimizer`, and return the run's progress.

        Raises:
            UsageError: If the stored identity differs from `identity`.
            DrupeError: If the file is not a checkpoint, or its tensors do not match the networks.
        """
        tensors, metadata = read_tensors(self.path)
        header = _parse_header(self.path, metadata)
        if changed_keys := find_changed_keys(header["identity"], self.identity):
            raise UsageError(
                f"{self.path.parent}: holds an unfinished run that differs in {', '.join(changed_keys)}. "
                "Repeat its command to resume it, or choose another folder"
            )
        tensors_by_prefix = _group_by_prefix(migrate_tensor_names(tensors, header["format"]))
        if header["format"] < 3:
            tensors_by_prefix = {
                _PREFIX_BY_LEGACY_PREFIX.get(prefix, prefix): group for prefix, group in tensors_by_prefix.items()
            }
        for prefix, network in self.networks.items():
            try:
                network.load_state_dict(tensors_by_prefix.get(prefix, {}))
            except RuntimeError as error:
                raise DrupeError(f"{self.path}: the {prefix!r} tensors do not match the network: {error}") from error
        tensors_by_index = _group_by_prefix(tensors_by_prefix.get(_OPTIMIZER_PREFIX, {}))
        optimizer_state = {int(index): group for index, group in tensors_by_index.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": optimizer_state})
        return TrainingState(**header["state"])


def restore_derived_config(config: TrainingConfig, checkpoint_path: Path) -> TrainingConfig:
    """Return `config` with the values that the same command implied when the unfinished run began.

    A run that began as `drupe` in format 1 resumes as `drupe-v1`, with the `fruit_px` of its initial model.
    """
    identity = _parse_header(checkpoint_path, read_tensors(checkpoint_path)[1])["identity"]
    if identity["network"] != "drupe-v1" or migrate_network_name(config.network) != "drupe-v1":
        return config
    return replace(config, network=identity["network"], fruit_px=identity["fruit_px"])


def _parse_header(path: Path, metadata: Mapping[str, str]) -> dict[str, Any]:
    """Return the header with the current keys. Its `format` stays that of the file."""
    try:
        header = json.loads(metadata[_METADATA_KEY])
        if not 1 <= (version := header["format"]) <= FORMAT_VERSION:
            raise DrupeError(f"{path}: has checkpoint format {version}; this Drupe reads 1 to {FORMAT_VERSION}")
        if version < 2:
            header["identity"]["network"] = migrate_network_name(header["identity"]["network"])
        if version < 3:
            legacy_state = header.pop("position")
            state = TrainingState(legacy_state["steps"], legacy_state["seconds"], legacy_state["history"])
            header |= {"identity": migrate_config_keys(header["identity"]), "state": asdict(state)}
    except (ValueError, KeyError, TypeError) as error:
        raise DrupeError(f"{path}: not a Drupe checkpoint ({error!r})") from error
    return header


def _group_by_prefix(tensors: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Split each name at its first dot."""
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for full_name, tensor in tensors.items():
        prefix, _, name = full_name.partition(".")
        groups[prefix][name] = tensor
    return groups
