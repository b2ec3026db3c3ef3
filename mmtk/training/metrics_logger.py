"""Accumulates each step's losses without synchronizing with the device, and logs their means."""

from collections.abc import Mapping
from typing import Any

import torch

from mmtk.errors import MmtkError
from mmtk.training import distributed
from mmtk.training.checkpoint import TrainingProgress
from mmtk.training.run_directory import RunContext
from mmtk.training.train_state import Losses


class MetricsLogger:
    def __init__(self, run: RunContext, phase: str) -> None:
        self.latest_summary = ""  # the last metrics written, as text
        self._run, self._phase = run, phase
        self._names: list[str] = []
        self._sums: torch.Tensor | None = None
        self._step_count = 0
        uses_tensorboard = run.runtime.tensorboard and distributed.is_main_process()
        self._tensorboard = _create_tensorboard_writer(run) if uses_tensorboard else None

    def add(self, losses: Losses) -> None:
        values = torch.stack([loss.float() for loss in losses.values()])
        self._names, self._sums = list(losses), values if self._sums is None else self._sums + values
        self._step_count += 1

    def compute_means(self) -> dict[str, float]:
        assert self._sums is not None
        return dict(zip(self._names, (self._sums / self._step_count).tolist(), strict=True))

    def reset(self) -> int:
        """Clears the sums and returns the number of steps that they covered."""
        step_count, self._sums, self._step_count = self._step_count, None, 0
        return step_count

    def write(self, progress: TrainingProgress, seconds: float, metrics: Mapping[str, float]) -> None:
        entry = {"phase": self._phase, "step": progress.step, "epoch": progress.epoch + 1, "seconds": round(seconds, 3)}
        self._run.append_log_entry(entry | {name: round(value, 4) for name, value in metrics.items()})
        self.latest_summary = ", ".join(f"{name.replace('_', ' ')} {value:.2f}" for name, value in metrics.items())
        if self._tensorboard:
            for name, value in metrics.items():
                self._tensorboard.add_scalar(f"{self._phase}/{name}", value, progress.step)

    def close(self) -> None:
        if self._tensorboard:
            self._tensorboard.close()


def _create_tensorboard_writer(run: RunContext) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise MmtkError("--tensorboard requires the tensorboard package; run `pip install tensorboard`") from None
    return SummaryWriter(str(run.directory / "tensorboard"))
