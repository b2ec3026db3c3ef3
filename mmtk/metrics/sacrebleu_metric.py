"""Base class of the metrics that use sacreBLEU's formula and signature with faster statistics."""

from typing import Any

import numpy as np

from mmtk.metrics.base import Metric


class SacrebleuMetric(Metric):
    def __init__(self, metric_class: Any, **options: Any) -> None:
        self._metric = metric_class(references=[[""]], **options)  # with no reference it has no signature
        self.signature = str(self._metric.get_signature()).removeprefix("nrefs:1|")

    def compute_score(self, totals: np.ndarray) -> np.ndarray:
        # Only BLEU has a public API from statistics to a score. The tests check the column order.
        return np.array([self._metric._compute_score_from_stats(row).score for row in totals.tolist()])
