"""Pairs each hypothesis with every reference of its line, for metrics that select the best reference."""

from collections.abc import Sequence

import numpy as np


class Pairing:
    def __init__(self, reference_counts: np.ndarray, lines: Sequence[int]) -> None:
        """`reference_counts` is [lines]; `lines` is the line index of each hypothesis."""
        line_indices = np.asarray(lines)
        counts = reference_counts[line_indices]
        self._first_pairs = counts.cumsum() - counts  # [hypotheses]
        first_references = (reference_counts.cumsum() - reference_counts)[line_indices]
        self.hypotheses = np.repeat(np.arange(len(lines)), counts)  # [pairs]
        self.references = np.arange(counts.sum()) + np.repeat(first_references - self._first_pairs, counts)  # [pairs]

    def select_lowest(self, *costs: np.ndarray) -> np.ndarray:
        """Returns each hypothesis's lowest-cost pair. Ties go by later `costs`, then to the first reference."""
        return np.lexsort((*reversed(costs), self.hypotheses))[self._first_pairs]
