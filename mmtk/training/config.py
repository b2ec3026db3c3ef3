"""Configuration shared by all training commands. Does not import torch."""

import time
from dataclasses import dataclass, field
from typing import Literal

from mmtk.errors import UsageError

RELATIVE_SCORE_TOLERANCE = 0.015  # a smaller relative difference in a dev score is sampling noise


@dataclass(frozen=True)
class Budget:
    """Training ends at the first limit reached. A preset's epochs apply only when no other limit is given."""

    steps: int | None = None
    minutes: float | None = None
    epochs: float | None = None

    def __post_init__(self) -> None:
        limits = {"--max-steps": self.steps, "--max-minutes": self.minutes, "--max-epochs": self.epochs}
        for flag, limit in limits.items():
            if limit is not None and not 0 < limit < float("inf"):
                raise UsageError(f"{flag} {limit}: expected a number above 0")

    def with_default_epochs(self, epochs: float) -> "Budget":
        return self if self != Budget() else Budget(epochs=epochs)


@dataclass(frozen=True)
class RuntimeConfig:
    budget: Budget = Budget()
    seed: int = 1
    device: str = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    accumulate: int = 1  # batches per step, summed over all processes
    tensorboard: bool = False
    # `time.monotonic()` at startup: importing torch and preparing the data count toward `budget.minutes`.
    started: float = field(default_factory=lambda: time.monotonic())


@dataclass(frozen=True)
class Schedule:
    """The learning rate schedule, the validation frequency and early stopping."""

    decay: Literal["linear", "inverse-sqrt", "none"] = "none"
    warmup: int = 0
    validate_every_epoch: bool = False  # otherwise about ten times per run
    patience: int | None = None  # early stopping: validations that tie with the best score or are clearly below it

    def compute_lr_scale(self, step: int, total_steps: int) -> float:
        """The fraction of the peak learning rate, for `step` in [1, `total_steps`]."""
        if self.decay == "inverse-sqrt":
            return min(step / self.warmup, (self.warmup / step) ** 0.5)
        warmup = max(1, min(self.warmup, total_steps // 4))
        decay_scale = (total_steps - step + 1) / (total_steps - warmup + 1) if self.decay == "linear" else 1.0
        return min(step / warmup, decay_scale)
