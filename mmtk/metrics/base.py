"""The metric interface: per-line sufficient statistics, and a score computed from their sums."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

# Per line, its references or a system's candidates, best first. No list is empty.
CandidateLists = Sequence[Sequence[str]]


class Metric:
    signature: str  # without the number of references

    def check_limits(self, lines: Iterable[str], name: str) -> None:
        """Rejects text that exceeds the metric's limits, before scoring starts."""

    def prepare(self, references: CandidateLists) -> Any:
        """Preprocesses a block of references once for all systems."""
        raise NotImplementedError

    def compute_statistics(self, prepared: Any, lines: Sequence[int], candidates: CandidateLists) -> np.ndarray:
        """Returns [candidates, statistics]. `lines` is each candidate's index in `prepared`; indices may repeat."""
        raise NotImplementedError

    def compute_score(self, totals: np.ndarray) -> np.ndarray:
        """Maps summed statistics [corpora, statistics] to scores [corpora]."""
        return compute_ratio(totals)

    def compute_sentence_score(self, statistics: np.ndarray) -> np.ndarray:
        return self.compute_score(statistics)

    @property
    def sentence_signature(self) -> str:
        return self.signature


class LineMetric(Metric):
    def prepare(self, references: CandidateLists) -> list[Any]:
        return list(map(self._prepare_line, references))

    def compute_statistics(self, prepared: list[Any], lines: Sequence[int], candidates: CandidateLists) -> np.ndarray:
        return np.array(list(map(self._count_line, map(prepared.__getitem__, lines), candidates)), float)

    def _prepare_line(self, references: Sequence[str]) -> Any:
        raise NotImplementedError

    def _count_line(self, references: Any, candidates: Sequence[str]) -> tuple[float, float]:
        raise NotImplementedError


def compute_ratio(totals: np.ndarray) -> np.ndarray:
    """Maps (sum, count) rows [corpora, 2] to means [corpora]."""
    return totals[:, 0] / np.maximum(totals[:, 1], 1)


def select_best(candidates: CandidateLists) -> list[str]:
    return [ranked[0] for ranked in candidates]
