"""The training loop, on Accelerate."""

import copy
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from drupe.errors import DrupeError
from drupe.metrics.detection_metrics import DetectionMetrics
from drupe.networks.base import BatchTargets, Network
from drupe.training.batches import stream_batches
from drupe.training.checkpoint import CHECKPOINT_FILE, Checkpoint, TrainingState
from drupe.training.config import TrainingConfig
from drupe.training.crop_dataset import CropDataset
from drupe.training.hardware import create_accelerator, retain_freed_memory
from drupe.training.optimization import ModelEma, create_optimizer, set_learning_rate

_MAX_GRADIENT_NORM = 10.0
_CHECKPOINT_INTERVAL_SECONDS = 30
_HISTORY_ROW_COUNT = 40  # evenly spaced over the budget
_HISTORY_ROWS_PER_VALIDATION = 5
_MIN_SELECTION_BOX_COUNT = 50  # with fewer in the validation sample, `keep_best` keeps the last weights


class Trainer:
    """Trains a network, and resumes from the checkpoint in `output_directory` if there is one.

    Args:
        network: The network to train in place.
        teacher: A network whose predictions are added to the targets, for distillation.
        crop_dataset: The source of batches.
        image_count: The number of crops in an epoch.
        config: The budget and the hyperparameters.
        output_directory: Where the checkpoint is written.
        identity: What a resumed run must repeat; see `Checkpoint`.

    Attributes:
        state: The progress so far.
        final_network: The EMA of the weights or, with `config.keep_best`, its best validated snapshot.
    """

    def __init__(
        self,
        network: Network,
        teacher: Network | None,
        crop_dataset: CropDataset,
        image_count: int,
        config: TrainingConfig,
        output_directory: Path,
        identity: Mapping[str, object],
    ) -> None:
        self.accelerator = create_accelerator()
        retain_freed_memory()
        self._teacher = teacher
        self._crop_dataset = crop_dataset
        self._image_count = image_count
        self._config = config
        for module in filter(None, (network, teacher)):
            module.to(self.accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._ema = ModelEma(network)
        optimizer = create_optimizer(network, config)
        networks = {"model": network, "ema": self._ema.network}
        if config.keep_best:
            networks["best"] = copy.deepcopy(self._ema.network)
        self.final_network = networks.get("best", self._ema.network)
        self._checkpoint = Checkpoint(output_directory / CHECKPOINT_FILE, identity, networks, optimizer)
        self.state = self._checkpoint.restore() if self._checkpoint.path.exists() else TrainingState()
        self._network, self._optimizer = self.accelerator.prepare(network.train(), optimizer)

    def fit(
        self,
        validate: Callable[[Network], DetectionMetrics] | None,
        on_step: Callable[[float, TrainingState], None],
    ) -> None:
        """Train until the budget is spent. Only the main process calls the callbacks and writes the checkpoint.

        Args:
            validate: Scores the EMA network, eight times in a run.
            on_step: Receives the fraction of the budget that is spent, and `state`.

        Raises:
            DrupeError: If the loss is not finite.
        """
        state = self.state
        recent_losses: list[dict[str, float]] = []
        batches = stream_batches(self._crop_dataset, self._teacher, self._config, self.accelerator, state.step_count)
        start_time, checkpoint_seconds = None, -math.inf
        progress = self._compute_progress()
        while progress < 1:
            losses = self._train_step(*next(batches), progress)
            state.step_count += 1
            if start_time is None:  # the first step also initializes the device, which would consume the warmup
                start_time = time.monotonic() - state.elapsed_seconds
            state.elapsed_seconds = time.monotonic() - start_time
            previous_row_index, progress = int(progress * _HISTORY_ROW_COUNT), self._compute_progress()
            if not self.accelerator.is_main_process:
                continue
            recent_losses.append(losses)
            if (row_index := int(progress * _HISTORY_ROW_COUNT)) > previous_row_index:
                is_due = row_index // _HISTORY_ROWS_PER_VALIDATION > previous_row_index // _HISTORY_ROWS_PER_VALIDATION
                self._append_history_row(recent_losses, validate if is_due else None)
                recent_losses.clear()
            if state.elapsed_seconds - checkpoint_seconds >= _CHECKPOINT_INTERVAL_SECONDS or progress >= 1:
                self._checkpoint.save(state)
                checkpoint_seconds = state.elapsed_seconds
            on_step(progress, state)

    def _compute_progress(self) -> float:
        process_count = self.accelerator.num_processes
        batch_count = self.state.step_count * process_count
        progress = self._config.compute_progress(batch_count, self.state.elapsed_seconds, self._image_count)
        if process_count == 1:
            return progress
        # The processes' clocks differ, but all must stop at the same step.
        return float(self.accelerator.reduce(torch.tensor(progress, device=self.accelerator.device), "mean"))

    def _train_step(self, images: Tensor, targets: BatchTargets, progress: float) -> dict[str, float]:
        set_learning_rate(self._optimizer, self._config.learning_rate, progress)
        loss_by_name = self._network(images, targets)
        losses = torch.stack(list(loss_by_name.values()))
        loss_values = losses.tolist()
        if not math.isfinite(sum(loss_values)):
            raise DrupeError(
                f"the loss diverged at step {self.state.step_count}; "
                f"use a learning rate below {self._config.learning_rate:g}"
            )
        self._optimizer.zero_grad()
        self.accelerator.backward(losses.sum())
        self.accelerator.clip_grad_norm_(self._network.parameters(), _MAX_GRADIENT_NORM)
        self._optimizer.step()
        self._ema.update(self.state.step_count)
        return dict(zip(loss_by_name, loss_values, strict=True))

    def _append_history_row(
        self, losses: list[dict[str, float]], validate: Callable[[Network], DetectionMetrics] | None
    ) -> None:
        row = {"step": self.state.step_count, "minutes": self.state.elapsed_seconds / 60}
        row |= {f"{name}_loss": fmean(step_losses[name] for step_losses in losses) for name in losses[0]}
        if validate:
            metrics = validate(self._ema.network)
            row |= {"ap50": metrics.ap50, "ap50_95": metrics.ap50_95}
            # On a small sample, earlier weights often score higher through sampling noise alone.
            ap_noise_margin = 1 / math.sqrt(1 + metrics.ground_truth_count)
            best_ap50 = max((earlier.get("ap50", 0) for earlier in self.state.history), default=0)
            if metrics.ground_truth_count < _MIN_SELECTION_BOX_COUNT or metrics.ap50 + ap_noise_margin >= best_ap50:
                self.final_network.load_state_dict(self._ema.network.state_dict())
        self.state.history.append(row)
