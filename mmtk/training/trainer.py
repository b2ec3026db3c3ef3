"""The training loop that every task shares."""

import math
import time
from contextlib import closing
from typing import Any

import numpy as np
import torch

from mmtk.errors import MmtkError
from mmtk.progress import Progress
from mmtk.training import distributed
from mmtk.training.checkpoint import read_progress, restore_train_states, save_checkpoint
from mmtk.training.config import RELATIVE_SCORE_TOLERANCE, Budget
from mmtk.training.data_loader import count_batches_per_epoch, iterate_batches
from mmtk.training.metrics_logger import MetricsLogger
from mmtk.training.run_directory import RunContext
from mmtk.training.signal_handler import DeferredSignalHandler
from mmtk.training.step_scheduler import StepScheduler
from mmtk.training.task import TrainingTask

_LOG_INTERVAL, _MIN_STEPS_FOR_MEAN_LOSS = 25, 10
_CHECKPOINT_INTERVAL_SECONDS = 60
_MIN_STEPS_FOR_COLLAPSE_CHECK = 500
_MAX_LOSS_RISE = 2.0  # nats per token, above the lowest mean loss so far
_MIN_CHECKPOINT_SPACING = 20  # as a multiple of the time that the last checkpoint took to write


def seed_torch(device: torch.device, *key: int) -> None:
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


class Trainer:
    def __init__(self, task: TrainingTask[Any], run: RunContext, budget: Budget) -> None:
        self._task, self._run = task, run
        self._checkpoint_path = run.resume_directory / f"{task.phase}.safetensors"
        self._progress = distributed.run_on_main_process(lambda: read_progress(self._checkpoint_path))
        steps_per_epoch = count_batches_per_epoch(task.dataset, run.runtime.seed) / run.batches_per_step
        self._scheduler = StepScheduler(task, budget, steps_per_epoch, run.runtime.started, self._progress)
        self._logger = MetricsLogger(run, task.phase)
        self._next_checkpoint = time.monotonic() + _CHECKPOINT_INTERVAL_SECONDS
        self._earliest_checkpoint = 0.0
        self._previous_loss_was_high = False
        self._signals = DeferredSignalHandler()

    def train(self) -> None:
        """Trains until the budget is exhausted, resuming from the checkpoint if there is one."""
        progress, run = self._progress, self._run
        if self._checkpoint_path.exists():
            restore_train_states(self._checkpoint_path, self._task.train_states)
        if self._scheduler.is_budget_exhausted():
            self._log(f"{self._task.phase} is finished, at step {progress.step}")
            return
        if progress.step:
            self._log(f"resuming {self._task.phase} at step {progress.step}")
        if progress.finished:
            progress.finished, progress.validations_since_best = False, 0
        run.rewind_log(self._task.phase, progress.step)
        with self._signals, closing(self._logger):
            self._run_steps()
            distributed.run_on_main_process(self._finish)
        if self._signals.signal:  # received during the last step; a pipeline must not start its next stage
            raise SystemExit(128 + self._signals.signal)

    def _log(self, message: str) -> None:
        self._run.log_message(f"{self._run.directory}: {message}")

    def _run_steps(self) -> None:
        task, progress, run = self._task, self._progress, self._run
        progress.planned_steps = distributed.run_on_main_process(self._scheduler.update_planned_steps)
        steps = iterate_batches(task.dataset, run.runtime.seed, run.batches_per_step, progress.epoch, progress.batch)
        label = f"{run.directory} {task.phase}"
        with closing(steps), Progress(label, progress.planned_steps, "steps", progress.step) as progress_bar:
            while progress.step < progress.planned_steps:
                start_time = time.monotonic()
                batches, progress.epoch, progress.batch = next(steps)
                progress.step += 1
                self._run_step(batches)
                self._scheduler.record_step_time(time.monotonic() - start_time)
                progress.planned_steps, stop_signal = distributed.run_on_main_process(self._run_step_hooks)
                if distributed.is_main_process():
                    progress_bar.total = progress.planned_steps
                    progress_bar.advance(note=self._logger.latest_summary)
                if stop_signal:
                    self._log(f"stopped at step {progress.step}; rerun the command to resume")
                    raise SystemExit(128 + stop_signal)

    def _run_step(self, batches: list[Any]) -> None:
        task, progress = self._task, self._progress
        seed_torch(self._run.device, self._run.runtime.seed, progress.step, distributed.get_rank())
        for train_state in task.train_states.values():
            train_state.set_lr_scale(task.schedule.compute_lr_scale(progress.step, progress.planned_steps))
        self._logger.add(task.step(batches))
        for train_state in task.train_states.values():
            train_state.update_ema(progress.step)

    def _run_step_hooks(self) -> tuple[int, int | None]:
        """Logs, validates and checkpoints on the main process. Returns the planned steps and any signal to stop for."""
        progress, patience = self._progress, self._task.schedule.patience
        if progress.step == 1:  # the baseline for a run that diverges immediately
            progress.lowest_loss = self._logger.compute_means()["loss"]
        total_steps = self._scheduler.update_planned_steps()
        interval = progress.validation_interval
        # The last step is validated anyway, so one just before it would be wasted.
        is_due = progress.step - progress.validated_step >= interval and total_steps - progress.step > interval // 4
        should_validate = is_due or progress.step >= total_steps
        stop_signal = self._signals.signal
        # On a GPU, a large model's checkpoint can take longer than the steps between two validations.
        checkpoint_time = self._earliest_checkpoint if should_validate else self._next_checkpoint
        should_save = stop_signal or time.monotonic() >= checkpoint_time
        if should_save or should_validate or progress.step % _LOG_INTERVAL == 0:
            self._log_losses()
        if should_validate:
            self._validate()
            if patience and progress.validations_since_best >= patience:
                self._log(f"stopping early after {patience} validations without improvement")
                total_steps = progress.step
        progress.planned_steps = total_steps
        if progress.step >= total_steps:
            return total_steps, None  # `_finish` saves
        if should_save:
            self._save_checkpoint()
        return total_steps, stop_signal

    def _log_losses(self) -> None:
        progress, start_time = self._progress, time.monotonic()
        means, step_count = self._logger.compute_means(), self._logger.reset()
        self._scheduler.record_sync_time(time.monotonic() - start_time)
        for name, mean in means.items():
            if not math.isfinite(mean):
                raise self._make_divergence_error(f"the {name} is {mean}")
        self._logger.write(progress, self._scheduler.get_elapsed_seconds(), means)
        if self._task.has_token_loss and step_count >= _MIN_STEPS_FOR_MEAN_LOSS:
            self._check_loss_rise(means["loss"])

    def _check_loss_rise(self, loss: float) -> None:
        """One noisy interval is not divergence: the rise must persist, or be twice the limit."""
        lowest_loss = self._progress.lowest_loss = min(self._progress.lowest_loss, loss)
        if loss > lowest_loss + _MAX_LOSS_RISE * (1 if self._previous_loss_was_high else 2):
            raise self._make_divergence_error(f"the loss rose from {lowest_loss:.2f} to {loss:.2f}")
        self._previous_loss_was_high = loss > lowest_loss + _MAX_LOSS_RISE

    def _make_divergence_error(self, reason: str) -> MmtkError:
        progress = self._progress
        best_note = f"; the best weights, from step {progress.best_step}, are kept" if progress.validated_step else ""
        return MmtkError(
            f"{self._run.directory}: training diverged at step {progress.step}: {reason}{best_note}; "
            "train into a new --out with a lower learning rate or another --seed"
        )

    def _validate(self) -> None:
        task, progress = self._task, self._progress
        start_time = time.monotonic()
        metrics = task.validate()
        score = task.get_selection_score(metrics)
        has_stalled = score is not None and progress.best_score is not None and score <= progress.best_score
        if has_stalled and progress.step >= _MIN_STEPS_FOR_COLLAPSE_CHECK and task.has_collapsed(metrics):
            raise self._make_divergence_error("the model gives nearly the same output for every input")
        # A tie selects the later weights. It does not reset the patience counter, unless the best score is still 0.
        improved = not has_stalled or progress.best_score == 0
        # A drop within the tolerance does not count: the largest gains often come last, as the learning rate decays.
        is_dip = (progress.best_score or 0) * (1 - RELATIVE_SCORE_TOLERANCE) < (score or 0) < (progress.best_score or 0)
        progress.validations_since_best = 0 if improved else progress.validations_since_best + (not is_dip)
        if improved or score == progress.best_score:
            task.save(self._run.directory)
            progress.best_score, progress.best_step = score, progress.step
        progress.validated_step = progress.step
        self._scheduler.validation_seconds = time.monotonic() - start_time
        if metrics:
            self._logger.write(progress, self._scheduler.get_elapsed_seconds(), metrics)
            self._log(f"step {progress.step}, {self._logger.latest_summary}{' (best)' * improved}")

    def _save_checkpoint(self) -> None:
        start_time = time.monotonic()
        self._progress.seconds = self._scheduler.get_elapsed_seconds()
        save_checkpoint(self._checkpoint_path, self._progress, self._task.train_states)
        now = time.monotonic()
        self._earliest_checkpoint = now + _MIN_CHECKPOINT_SPACING * (now - start_time)
        self._next_checkpoint = now + max(_CHECKPOINT_INTERVAL_SECONDS, 50 * (now - start_time))

    def _finish(self) -> None:
        progress = self._progress
        if progress.validated_step < progress.step:  # resumed with an exhausted budget
            self._validate()
        self._task.finish(self._run.directory)
        min_steps = min(_MIN_STEPS_FOR_MEAN_LOSS, progress.budget["steps"] or math.inf)
        if progress.budget["minutes"] and progress.step < min_steps:
            self._log(f"--max-minutes was reached at step {progress.step}; a larger budget extends the run")
        progress.finished = True
        self._save_checkpoint()
