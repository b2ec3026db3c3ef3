"""Builds one chart for each numeric metric of each phase in a training log."""

import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmtk.models.storage.model_directory import LOG, wrap_load_errors
from mmtk.training.run_directory import read_log

MAX_POINTS = 160
_NON_METRIC_KEYS = ("phase", "step", "epoch", "seconds")


class Tick(NamedTuple):
    position: float  # in [0, 1] along the axis, as are the points
    label: str


class Chart(NamedTuple):
    phase: str
    metric: str
    last_value: float
    non_finite_count: int
    points: list[tuple[float, float]]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def build_charts(directory: Path) -> list[Chart]:
    """Grouped by phase, with the dev metrics first."""
    phases: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    with wrap_load_errors(directory, LOG, hint="delete that file"):
        for entry in read_log(directory) if (directory / LOG).is_file() else []:
            phase, step = str(entry["phase"]), float(entry["step"])
            for metric, value in entry.items():
                if metric not in _NON_METRIC_KEYS and isinstance(value, int | float):
                    phases[phase][metric].append((step, value))
        return [
            _build_chart(phase, metric, np.array(metrics[metric]), max(series[-1][0] for series in metrics.values()))
            for phase, metrics in phases.items()
            for metric in sorted(metrics, key=lambda name: not name.startswith("dev"))
        ]


def _build_chart(phase: str, metric: str, series: np.ndarray, last_step: float) -> Chart:
    """`series` is [entries, 2]: steps and values."""
    is_finite = np.isfinite(series[:, 1])
    steps, values = _downsample_series(series[is_finite]).T
    low, high = (values.min(), values.max()) if len(values) else (0, 0)
    # The y range is at least 2% of the magnitude, so that a nearly constant metric looks flat.
    padding = max(0, (0.02 * max(abs(low), abs(high)) or 1) - (high - low))
    low, high = max(low - padding / 2, 0 if low >= 0 else -math.inf), high + padding / 2
    y_step, x_step = _choose_tick_step(high - low), max(1, _choose_tick_step(max(last_step, 1)))
    low, high, last_step = y_step * math.floor(low / y_step), y_step * math.ceil(high / y_step), max(last_step, 1)
    points = list(zip((steps / last_step).tolist(), ((values - low) / (high - low)).tolist(), strict=True))
    ticks = _build_ticks(0, last_step, x_step), _build_ticks(low, high, y_step)
    return Chart(phase, metric, series[-1, 1], int((~is_finite).sum()), points, *ticks)


def _downsample_series(series: np.ndarray) -> np.ndarray:
    """Keeps each bucket's minimum and maximum, and both endpoints: a mean would hide a spike."""
    if len(series) <= MAX_POINTS:
        return series
    buckets = np.array_split(np.arange(len(series)), MAX_POINTS // 2 - 1)
    extremes = {int(indices[select(series[indices, 1])]) for indices in buckets for select in (np.argmin, np.argmax)}
    return series[sorted({0, *extremes, len(series) - 1})]


def _choose_tick_step(span: float) -> float:
    """1, 2 or 5 times a power of ten that divides `span` into at most four intervals."""
    power = 10.0 ** math.floor(math.log10(span / 4))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor * 4 >= span * (1 - 1e-9))


def _build_ticks(low: float, high: float, step: float) -> list[Tick]:
    values = (low + step * index for index in range(int((high - low) / step + 1e-6) + 1))
    return [Tick((value - low) / (high - low), _format_tick_label(round(value / step) * step)) for value in values]


def _format_tick_label(value: float) -> str:
    return f"{value / 1000:g}k" if 1e4 <= abs(value) < 1e6 else f"{value:g}"
