"""chrF (Popović 2015), as sacreBLEU computes it. It compares characters, so it has no tokenizer."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from sacrebleu.metrics import CHRF

from mmtk.metrics.base import CandidateLists, select_best
from mmtk.metrics.ngrams import NgramIndex, Symbols
from mmtk.metrics.pairing import Pairing
from mmtk.metrics.sacrebleu_metric import SacrebleuMetric
from mmtk.metrics.settings import Settings

_MAX_ORDER = CHRF.CHAR_ORDER


class _References(NamedTuple):
    ngrams: NgramIndex  # with a group for each reference
    counts: np.ndarray  # [lines]
    ngram_counts: np.ndarray  # [references, orders]


class Chrf(SacrebleuMetric):
    def __init__(self, settings: Settings) -> None:
        super().__init__(CHRF, lowercase=settings.lowercase, eps_smoothing=settings.chrf_eps_smoothing)
        self._lowercase = settings.lowercase

    def prepare(self, references: CandidateLists) -> _References:
        characters = self._encode_characters(chain.from_iterable(references))
        index = NgramIndex(characters, np.arange(len(characters.lengths)), _MAX_ORDER)
        return _References(index, np.fromiter(map(len, references), np.int64), characters.count_ngrams(_MAX_ORDER))

    def compute_statistics(self, prepared: _References, lines: Sequence[int], candidates: CandidateLists) -> np.ndarray:
        """Columns, per order: n-gram counts of the hypothesis, of its best reference, and of their matches."""
        pairs = Pairing(prepared.counts, lines)
        characters = self._encode_characters(map(select_best(candidates).__getitem__, pairs.hypotheses.tolist()))
        reference_counts = prepared.ngram_counts[pairs.references]
        hypothesis_counts = characters.count_ngrams(_MAX_ORDER) * (reference_counts > 0)
        matches = prepared.ngrams.count_matches(characters, pairs.references)
        counts = np.stack([hypothesis_counts, reference_counts, matches], 2).reshape(len(matches), -1)
        return counts if len(counts) == len(candidates) else counts[pairs.select_lowest(-self.compute_score(counts))]

    def _encode_characters(self, lines: Iterable[str]) -> Symbols:
        stripped = ["".join((line.lower() if self._lowercase else line).split()) for line in lines]
        code_points = np.frombuffer("".join(stripped).encode("utf-32-le", "surrogatepass"), "<i4")
        return Symbols(code_points, np.fromiter(map(len, stripped), np.int64))
