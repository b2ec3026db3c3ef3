"""Converts a budget to a step count and a validation interval."""

import math
import time
from collections import deque
from dataclasses import asdict
from typing import Any

from mmtk.training.checkpoint import TrainingProgress
from mmtk.training.config import Budget
from mmtk.training.task import TrainingTask

_TIMING_WINDOW = 200
_UNTIMED_STEPS, _MIN_STEPS_FOR_ESTIMATE = 3, 10  # the first steps include warm-up costs
_VALIDATIONS_PER_RUN, _MIN_VALIDATION_INTERVAL, _MAX_VALIDATION_INTERVAL = 10, 100, 5000
_MAX_VALIDATION_TIME_FRACTION = 0.1


class StepScheduler:
    """Maintains `planned_steps` and `validation_interval` in `progress`.

    A time budget is converted again after each step, from recent step times, so that the learning rate decay ends
    with the time. A resumed run keeps the step count stored for its budget, and so no longer depends on the clock.
    """

    def __init__(
        self,
        task: TrainingTask[Any],
        budget: Budget,
        steps_per_epoch: float,
        started: float,
        progress: TrainingProgress,
    ) -> None:
        self._task, self._budget, self._progress = task, budget, progress
        self._start_time, self._steps_per_epoch = started - progress.seconds, steps_per_epoch
        limits = [budget.steps, budget.epochs and math.ceil(budget.epochs * steps_per_epoch)]
        self._step_limit = min((int(limit) for limit in limits if limit), default=10**9)
        self._keeps_planned_steps = progress.budget == asdict(budget) and progress.step >= _MIN_STEPS_FOR_ESTIMATE
        self._durations: deque[float] = deque(maxlen=_TIMING_WINDOW)
        self._recorded_step_count = 0
        self.validation_seconds = 0.0

    def get_elapsed_seconds(self) -> float:
        """Summed over all invocations of this run."""
        return time.monotonic() - self._start_time

    def is_budget_exhausted(self) -> bool:
        """Whether an earlier invocation finished this run and the current budget does not extend it."""
        progress, minutes, stored_minutes = self._progress, self._budget.minutes, self._progress.budget.get("minutes")
        has_no_more_time = minutes is not None and minutes <= max(progress.seconds / 60, stored_minutes or 0)
        is_no_larger = progress.budget == asdict(self._budget) or progress.step >= self._step_limit
        ran_out_of_steps = progress.step == progress.budget.get("steps") and progress.seconds < 60 * (minutes or 0)
        return progress.finished and (is_no_larger or (has_no_more_time and not ran_out_of_steps))

    def record_step_time(self, step_seconds: float) -> None:
        self._recorded_step_count += 1
        if self._recorded_step_count == _UNTIMED_STEPS + 1:
            self._durations.clear()
        self._durations.append(step_seconds)

    def record_sync_time(self, seconds: float) -> None:
        """Adds the time spent synchronizing with the GPU, which executes the timed steps asynchronously."""
        self._durations[-1] += seconds

    def update_planned_steps(self) -> int:
        progress = self._progress
        if not self._keeps_planned_steps:
            total, min_interval = self._estimate_step_limit() if self._budget.minutes else (self._step_limit, 0)
            progress.budget = asdict(self._budget)
            progress.planned_steps = max(progress.step, min(total, self._step_limit))
            progress.validation_interval = max(self._get_default_interval(progress.planned_steps), min_interval)
        return progress.planned_steps

    def _estimate_step_limit(self) -> tuple[int, int]:
        """The step reached when the time budget ends, and the minimum validation interval."""
        progress = self._progress
        if not self._durations:
            return max(progress.planned_steps, progress.step + _TIMING_WINDOW), 0
        seconds_per_step, cost = max(sum(self._durations) / len(self._durations), 1e-6), self.validation_seconds
        reserved_seconds = (1 + self._task.finish_cost) * cost
        seconds_left = 60 * (self._budget.minutes or 0) - self.get_elapsed_seconds() - reserved_seconds
        steps_left = seconds_left / (seconds_per_step + cost / progress.validation_interval)
        return progress.step + int(steps_left), math.ceil(cost / _MAX_VALIDATION_TIME_FRACTION / seconds_per_step)

    def _get_default_interval(self, total: int) -> int:
        if self._task.schedule.validate_every_epoch:
            return math.ceil(self._steps_per_epoch)
        return min(max(total // _VALIDATIONS_PER_RUN, _MIN_VALIDATION_INTERVAL), _MAX_VALIDATION_INTERVAL)
