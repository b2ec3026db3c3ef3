"""Accuracy, top-K accuracy and mean reciprocal rank (MRR) of a line's candidates."""

from collections.abc import Sequence

from mmtk.metrics.exact_match import ExactMatchMetric
from mmtk.metrics.settings import Settings


class Accuracy(ExactMatchMetric):
    def __init__(self, settings: Settings, top_k: int = 1) -> None:
        super().__init__(settings)
        self._top_k = top_k

    def _count_line(self, references: set[str], candidates: Sequence[str]) -> tuple[float, float]:
        return 0 if references.isdisjoint(map(self._normalize, candidates[: self._top_k])) else 100, 1


class Mrr(ExactMatchMetric):
    def _count_line(self, references: set[str], candidates: Sequence[str]) -> tuple[float, float]:
        reciprocal_ranks = (1 / rank for rank, line in enumerate(candidates, 1) if self._normalize(line) in references)
        return 100 * next(reciprocal_ranks, 0), 1
