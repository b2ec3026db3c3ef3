"""The interface between `Trainer` and a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from mmtk.training.config import Schedule
from mmtk.training.train_state import Losses, TrainState


class BatchDataset[Batch](Protocol):
    def sample_epoch(self, rng: np.random.Generator) -> Sequence[np.ndarray]:
        """The example indices of each batch of one epoch."""

    def load_batch(self, examples: np.ndarray, rng: np.random.Generator) -> Batch:
        """Builds a batch on the host. Runs on the prefetch thread, so `rng` must be its only source of randomness."""


class TrainingTask[Batch](ABC):
    """For exact resumption, all mutable state is in `train_states`, and the trainer seeds all randomness."""

    phase: str  # names the checkpoint and the log entries
    dataset: BatchDataset[Batch]
    train_states: dict[str, TrainState]
    schedule: Schedule
    # The key of `validate()` that selects the best weights. If None, the latest weights are saved.
    selection_metric: str | None = None
    # Whether "loss" is a per-token cross-entropy, for which a rise of a few nats means divergence.
    has_token_loss = True
    # The duration of `finish`, as a multiple of the duration of `validate`.
    finish_cost = 0.0

    @abstractmethod
    def step(self, batches: Sequence[Batch]) -> Losses:
        """Updates each train state once, from this process's batches. torch is reseeded before each call."""

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Saves the current weights as a model. Called only on the main process, like the methods below."""

    def validate(self) -> dict[str, float]:
        """Returns the dev set metrics."""
        return {}

    def get_selection_score(self, metrics: Mapping[str, float]) -> float | None:
        """The score is never negative, and higher is better."""
        return metrics[self.selection_metric] if self.selection_metric else None

    def has_collapsed(self, metrics: Mapping[str, float]) -> bool:
        """Whether `metrics` show nearly the same output for every input."""
        return False

    def finish(self, directory: Path) -> None:  # noqa: B027
        """Post-processes the saved model."""
