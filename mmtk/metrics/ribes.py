"""RIBES (Isozaki et al. 2010), which scores word order from 0 to 1. It agrees with the official scorer, 1.03.1."""

import math
from bisect import bisect_left
from collections.abc import Sequence

from mmtk import __version__
from mmtk.metrics.base import LineMetric
from mmtk.metrics.ribes_alignment import align_words
from mmtk.metrics.settings import Settings
from mmtk.metrics.tokenizers import load_tokenizer


class Ribes(LineMetric):
    def __init__(self, settings: Settings) -> None:
        self._alpha, self._beta = settings.ribes_alpha, settings.ribes_beta
        tokenizer = load_tokenizer(settings.tokenizer or "13a")
        self._tokenize = tokenizer.split if settings.case_sensitive else tokenizer.split_and_lower
        self.signature = (
            f"case:{'mixed' if settings.case_sensitive else 'lc'}"
            f"|tok:{tokenizer.name}|alpha:{self._alpha:g}|beta:{self._beta:g}|mmtk:{__version__}"
        )

    def _prepare_line(self, references: Sequence[str]) -> list[list[str]]:
        return list(filter(None, map(self._tokenize, references)))

    def _count_line(self, references: list[list[str]], candidates: Sequence[str]) -> tuple[float, float]:
        """Returns the line's score and a weight, which is 0 for a blank reference."""
        words = self._tokenize(candidates[0])
        return max((self._score_sentence(words, reference) for reference in references), default=0.0), bool(references)

    def _score_sentence(self, hypothesis: list[str], reference: list[str]) -> float:
        positions = align_words(hypothesis, reference)
        if len(positions) > 1:
            kendall = _count_ascending_pairs(positions) / math.comb(len(positions), 2)
        elif len(positions) == len(reference) == 1:
            kendall = 1.0
        else:
            return 0.0
        precision = len(positions) / len(hypothesis)
        brevity = min(1.0, math.exp(1 - len(reference) / len(hypothesis)))
        return kendall * precision**self._alpha * brevity**self._beta


def _count_ascending_pairs(positions: list[int]) -> int:
    previous: list[int] = []  # sorted
    pair_count = 0
    for position in positions:
        lower_count = bisect_left(previous, position)
        previous.insert(lower_count, position)
        pair_count += lower_count
    return pair_count
