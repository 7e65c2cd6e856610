"""Training and evaluation of a table's rows, once for each seed. Models and scores are cached on disk."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from drupe.ablation.paper_tables import AblationRow
from drupe.ablation.results import RunScores
from drupe.detection.detector import ModelDetector
from drupe.detection.model_card import CARD_FILE, GRAPH_FILE, ModelCard
from drupe.errors import DrupeError, UsageError
from drupe.evaluation.inference import match_predictions, measure_latency_ms
from drupe.export.model_loading import load_network
from drupe.io.atomic import encode_json, write_atomically
from drupe.metrics.detection_metrics import compute_metrics
from drupe.networks.plugins import ATTENTION_PLUGINS, NETWORK_PLUGINS
from drupe.networks.registry import get_network_entry
from drupe.training.config import TrainingConfig, find_changed_keys, migrate_config_keys
from drupe.training.crop_dataset import CropDataset
from drupe.training.data import TrainingData
from drupe.training.finalization import open_scoring_runtime
from drupe.training.hardware import limit_threads
from drupe.training.history import compute_total_loss
from drupe.training.initialization import initialize_network
from drupe.training.pipeline import run_training
from drupe.training.thresholds import calibrate_thresholds

FORMAT_VERSION = 2
STUDY_FILE = "study.json"

# The first three are parts of a model directory's name. `merge_method` applies after training, so rows that differ
# only in it use one model.
_FIELDS_WITHOUT_DIGEST = ("network", "iou_loss_type", "mosaic_image_count", "merge_method")


@dataclass(frozen=True)
class Study:
    """A resumable set of runs in `directory`.

    All rows have the same data and, unless they override them, the same epochs. For each seed, they also have the same
    batches, and the same initial weights in layers of the same name.

    Raises:
        UsageError: If `directory` holds a study with other data or another configuration.
    """

    data: TrainingData
    config: TrainingConfig
    directory: Path
    export: bool = True  # if false, models have no graph, and are scored and timed in PyTorch

    def __post_init__(self) -> None:
        path = self.directory / STUDY_FILE
        if path.exists() and (changed_keys := find_changed_keys(_read_identity(path), self._compute_identity())):
            raise UsageError(
                f"{self.directory}: holds a study that differs in {', '.join(changed_keys)}; choose another folder"
            )

    def validate_rows(self, rows: Sequence[AblationRow]) -> None:
        """Initialize the network of each row that has not started, so that an error comes before any training.

        Raises:
            DrupeError: A row's network is unknown or broken, or its initial weights are unusable.
        """
        config_by_directory = {directory: config for config, directory in (self._configure_run(row, 0) for row in rows)}
        for directory, config in config_by_directory.items():
            if not directory.exists():
                crop_dataset = CropDataset(self.data.sources, config)
                initialize_network(config, len(self.data.classes), crop_dataset, is_resuming=False)

    def write_identity(self) -> None:
        """Record the data and the configuration, which a resumed study must repeat."""
        if not (path := self.directory / STUDY_FILE).exists():
            write_atomically(path, encode_json({"format": FORMAT_VERSION, **self._compute_identity()}))

    def run_row(
        self, row: AblationRow, seed: int, on_progress: Callable[[float], None] = lambda progress: None
    ) -> RunScores:
        """Train and evaluate one row with one seed, unless that is cached.

        The validation split selects the weights and the threshold. The scores are on the test split if there is one.
        """
        config, model_directory = self._configure_run(row, seed)
        scores_path = model_directory / f"scores-{config.merge_method}.json"
        if not scores_path.exists():
            if not (model_directory / CARD_FILE).exists():
                run_training(
                    self.data, model_directory, replace(config, merge_method="nms"), on_progress, export=self.export
                )
            write_atomically(scores_path, encode_json(self._evaluate_model(model_directory, config)))
        try:
            return RunScores.from_dict(json.loads(scores_path.read_bytes()))
        except (ValueError, KeyError, TypeError) as error:
            raise DrupeError(f"{scores_path}: not valid scores ({error!r}); delete it to recompute them") from error

    def run_in_parallel(
        self, rows: Sequence[AblationRow], seed_count: int, process_count: int, on_progress: Callable[[float], None]
    ) -> None:
        """Fill the cache of `run_row` from several processes, for a GPU that a single run does not saturate."""
        runs_by_model = defaultdict(list)
        for seed, row in product(range(seed_count), rows):
            runs_by_model[self._configure_run(row, seed)[1]].append((row, seed))
        worker_arguments = (process_count, NETWORK_PLUGINS.serialize(), ATTENTION_PLUGINS.serialize())
        with ProcessPoolExecutor(process_count, get_context("spawn"), _initialize_worker, worker_arguments) as pool:
            network_names = [self._configure_run(row, 0)[0].network for row in rows]
            pool.submit(_validate_worker_networks, network_names).result()
            for completed_count, _ in enumerate(pool.map(self._run_rows, runs_by_model.values()), 1):
                on_progress(completed_count / len(runs_by_model))

    def _compute_identity(self) -> dict[str, Any]:
        return {"data": self.data.compute_fingerprint(), **asdict(self.config)}

    def _run_rows(self, runs: list[tuple[AblationRow, int]]) -> None:
        for row, seed in runs:
            self.run_row(row, seed)

    def _configure_run(self, row: AblationRow, seed: int) -> tuple[TrainingConfig, Path]:
        config = replace(self.config, seed=seed, quantize_int8=False, keep_best=True, **row.config_overrides)
        is_scalable = get_network_entry(config.network).has_width_multiplier
        if not is_scalable and "width_multiplier" not in row.config_overrides:
            config = replace(config, width_multiplier=1.0)
        name = f"{config.network.replace(':', '+')}-{config.iou_loss_type}-mosaic{config.mosaic_image_count}"
        if other_overrides := {
            key: value
            for key, value in row.config_overrides.items()
            if key not in _FIELDS_WITHOUT_DIGEST and value != getattr(self.config, key)
        }:
            name += f"-{hashlib.sha256(json.dumps(other_overrides, sort_keys=True).encode()).hexdigest()[:8]}"
        return config, self.directory / "models" / f"{name}-seed{seed}"

    def _evaluate_model(self, model_directory: Path, config: TrainingConfig) -> dict[str, Any]:
        """Return the contents of a `scores-*.json` file."""
        card, graph_path = ModelCard.from_directory(model_directory), model_directory / GRAPH_FILE
        runtime = open_scoring_runtime(load_network(model_directory), graph_path if graph_path.exists() else None)
        if card.merge != config.merge_method:
            card = calibrate_thresholds(replace(card, merge=config.merge_method), runtime, self.data.validation_images)
        detector = ModelDetector(card, runtime)
        scores = card.scores
        if self.data.test_images:
            scores = compute_metrics(match_predictions(detector, self.data.test_images), card.threshold).to_dict()
        history = card.training["history"]
        return scores | {
            "format": FORMAT_VERSION,
            "loss": compute_total_loss(history[-1]),
            "ms": measure_latency_ms(detector, self.data.test_images or self.data.validation_images),
            "size_mib": runtime.size_bytes / 2**20,
            "history": history,
        }


def _initialize_worker(process_count: int, networks: dict[str, bytes], attention_blocks: dict[str, bytes]) -> None:
    limit_threads(process_count)
    NETWORK_PLUGINS.restore(networks)
    ATTENTION_PLUGINS.restore(attention_blocks)


def _validate_worker_networks(names: list[str]) -> None:
    for name in names:
        try:
            get_network_entry(name)
        except UsageError as error:
            raise UsageError(
                f"worker processes cannot import the factory of {name}; "
                "define it at the top level of a module, or run one job at a time"
            ) from error


def _read_identity(path: Path) -> dict[str, Any]:
    """Return the data fingerprint and the configuration in `study.json`, with the current keys."""
    try:
        identity = json.loads(path.read_bytes())
        if not 1 <= (version := identity.pop("format")) <= FORMAT_VERSION:
            raise DrupeError(f"{path}: has study format {version}; this Drupe reads 1 to {FORMAT_VERSION}")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DrupeError(f"{path}: not a valid study file ({error!r})") from error
    return migrate_config_keys(identity) if version == 1 else identity
