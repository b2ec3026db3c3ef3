"""BLEU (Papineni et al. 2002), as sacreBLEU computes it."""

from collections.abc import Iterable, Sequence
from itertools import chain, count, repeat
from typing import NamedTuple

import numpy as np
from sacrebleu.metrics import BLEU

from mmtk.metrics.base import CandidateLists, select_best
from mmtk.metrics.ngrams import NgramIndex, Symbols
from mmtk.metrics.pairing import Pairing
from mmtk.metrics.sacrebleu_metric import SacrebleuMetric
from mmtk.metrics.settings import Settings
from mmtk.metrics.tokenizers import load_tokenizer

_MAX_ORDER = 4


class _References(NamedTuple):
    vocabulary: dict[str, int]
    ngrams: NgramIndex  # with a group for each line
    counts: np.ndarray  # [lines]
    lengths: np.ndarray  # [references]


class Bleu(SacrebleuMetric):
    def __init__(self, settings: Settings) -> None:
        super().__init__(BLEU, tokenize="none", lowercase=settings.lowercase)
        self._tokenizer = load_tokenizer(settings.tokenizer or "13a")
        self._lowercase = settings.lowercase
        self.signature = self.signature.replace("tok:none", f"tok:{self._tokenizer.name}")

    def prepare(self, references: CandidateLists) -> _References:
        sentences = self._tokenize(chain.from_iterable(references))
        vocabulary = dict(zip(set(chain.from_iterable(sentences)), count(1)))
        words, counts = _encode_words(sentences, vocabulary), np.fromiter(map(len, references), np.int64)
        index = NgramIndex(words, np.repeat(np.arange(len(counts)), counts), _MAX_ORDER)
        return _References(vocabulary, index, counts, words.lengths)

    def compute_statistics(self, prepared: _References, lines: Sequence[int], candidates: CandidateLists) -> np.ndarray:
        """Columns: hypothesis length, closest reference length, matches per order, n-grams per order."""
        words = _encode_words(self._tokenize(select_best(candidates)), prepared.vocabulary)
        pairs = Pairing(prepared.counts, lines)
        lengths = prepared.lengths[pairs.references]
        closest_lengths = lengths[pairs.select_lowest(np.abs(lengths - words.lengths[pairs.hypotheses]), lengths)]
        matches = prepared.ngrams.count_matches(words, np.asarray(lines))
        return np.column_stack([words.lengths, closest_lengths, matches, words.count_ngrams(_MAX_ORDER)])

    def compute_score(self, totals: np.ndarray) -> np.ndarray:
        return super().compute_score(totals).clip(max=100)  # rounding gives 100.00000000000004

    def compute_sentence_score(self, statistics: np.ndarray) -> np.ndarray:
        self._metric.effective_order = True  # otherwise a sentence of under four words scores 0
        try:
            return self.compute_score(statistics)
        finally:
            self._metric.effective_order = False

    @property
    def sentence_signature(self) -> str:
        return self.signature.replace("eff:no", "eff:yes")

    def _tokenize(self, lines: Iterable[str]) -> list[list[str]]:
        return list(map(self._tokenizer.split, map(str.lower, lines) if self._lowercase else lines))


def _encode_words(lines: list[list[str]], vocabulary: dict[str, int]) -> Symbols:
    """Words that are not in `vocabulary` get id 0."""
    ids = np.fromiter(map(vocabulary.get, chain.from_iterable(lines), repeat(0)), np.int64)
    return Symbols(ids, np.fromiter(map(len, lines), np.int64))
