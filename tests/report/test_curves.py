import json
import math

import pytest

from mmtk import MmtkError
from mmtk.report.curves import MAX_POINTS, build_charts


def build_charts_from_entries(directory, entries, tail=""):
    lines = (json.dumps({"phase": "gan", "epoch": 1, "seconds": 2.5} | entry) + "\n" for entry in entries)
    (directory / "log.jsonl").write_text("".join(lines) + tail)
    return build_charts(directory)


def build_loss_entries(values):
    return [{"step": 25 * index, "loss": value} for index, value in enumerate(values, 1)]


def interpolate_value(ticks, position):
    """The value at `position`, interpolated between the first and last tick labels."""
    low, high = (float(tick.label.replace("k", "e3")) for tick in (ticks[0], ticks[-1]))
    return low + (high - low) * (position - ticks[0].position) / (ticks[-1].position - ticks[0].position)


def test_build_charts_covers_every_metric_and_skips_partial_last_line(tmp_path):
    entries = [
        {"phase": "matching", "step": 25, "loss": 9},
        {"step": 25, "loss": 3, "never_heard_of": 1, "remark": "text"},
        {"step": 25, "dev_perplexity": 7},
        {"step": 50, "loss": 2},
    ]
    charts = build_charts_from_entries(tmp_path, entries, tail='{"phase": "gan", "step": 75, "lo')
    assert [(chart.phase, chart.metric, chart.last_value) for chart in charts] == [
        ("matching", "loss", 9),
        ("gan", "dev_perplexity", 7),
        ("gan", "loss", 2),
        ("gan", "never_heard_of", 1),
    ]
    assert charts[1].points[0][0] == 0.5  # a phase's charts share their x axis


@pytest.mark.parametrize(
    "values", [[9.2, 3.1, 2.2], [41.2], [0, 0], [1, 1], [-3.5, 0.25], [-2, -2], [0.0001, 0.0003], [12_000, 3e7]]
)
def test_tick_labels_reproduce_values(tmp_path, values):
    (chart,) = build_charts_from_entries(tmp_path, build_loss_entries(values))
    assert all(0 <= x <= 1 and -1e-9 <= y <= 1 + 1e-9 for x, y in chart.points)
    assert [interpolate_value(chart.y_ticks, y) for _, y in chart.points] == pytest.approx(values)
    assert interpolate_value(chart.x_ticks, chart.points[-1][0]) == pytest.approx(25 * len(values))


def test_nearly_constant_metric_is_plotted_flat(tmp_path):
    (chart,) = build_charts_from_entries(tmp_path, build_loss_entries([41.01, 41.03]))
    assert chart.points[1][1] - chart.points[0][1] < 0.05


def test_downsampling_keeps_spikes(tmp_path):
    (chart,) = build_charts_from_entries(tmp_path, build_loss_entries([2] * 3333 + [9] + [2] * 3333 + [1] + [2] * 99))
    assert len(chart.points) <= MAX_POINTS and chart.points[-1][0] == 1
    assert {round(interpolate_value(chart.y_ticks, y)) for _, y in chart.points} == {1, 2, 9}


@pytest.mark.parametrize("finite_values", [[], [3, 2]])
def test_non_finite_values_are_counted(tmp_path, finite_values):
    (chart,) = build_charts_from_entries(tmp_path, build_loss_entries([*finite_values, math.inf, math.nan]))
    assert (len(chart.points), chart.non_finite_count) == (len(finite_values), 2)


@pytest.mark.parametrize("line", ["nonsense", "[1]", '{"loss": 1}'])
def test_build_charts_rejects_corrupt_log(tmp_path, line):
    with pytest.raises(MmtkError, match="corrupt"):
        build_charts_from_entries(tmp_path, [], tail=line + "\n")
