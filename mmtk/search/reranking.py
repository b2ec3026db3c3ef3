"""Reranks hypotheses with other models and with a word list."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from statistics import fmean
from typing import Protocol

import numpy as np

from mmtk.errors import MmtkError, UsageError
from mmtk.search.config import REVERSE_WEIGHT, WORD_LIST_WEIGHT
from mmtk.search.scoring import PairScore
from mmtk.search.segmentation import NbestLists
from mmtk.text.word_list import normalize_list_key

_FREQUENCY_WEIGHT = 0.5  # of a listed word's log count


class PairScorer(Protocol):
    """The part of `Translator` that reranking uses."""

    is_multimodal: bool
    direction: tuple[bool, bool] | None

    def score(
        self, sources: Sequence[str], targets: Sequence[str], pictures: Sequence[str | None] | None
    ) -> list[PairScore]: ...


@dataclass
class Reranker:
    """Averages each score with those of the `agree_with` models, which translate in the same direction.

    Then adds the `reverse` model's score for the source, and a bonus for words in `word_counts`.
    """

    reverse: PairScorer | None = None
    word_counts: Mapping[str, float] | None = None
    reverse_weight: float = REVERSE_WEIGHT
    word_list_weight: float = WORD_LIST_WEIGHT
    agree_with: Sequence[PairScorer] = ()

    def __post_init__(self) -> None:
        weights = self.reverse_weight, self.word_list_weight
        if not all(0 <= weight < math.inf for weight in weights):
            raise UsageError(f"--rerank-weight and --word-list-weight must be finite and at least 0, got {weights}")
        counts: dict[str, float] = {}
        for word, count in (self.word_counts or {}).items():
            if count > 0:
                counts[normalize_list_key(word)] = counts.get(normalize_list_key(word), 0) + count
        min_count = min(counts.values(), default=1)
        self._bonuses = {
            word: self.word_list_weight + _FREQUENCY_WEIGHT * math.log(count / min_count)
            for word, count in counts.items()
        }
        self._has_phrases = any(" " in word for word in counts)

    @property
    def reads_sources(self) -> bool:
        return bool(self.reverse or self.agree_with)

    @property
    def is_multimodal(self) -> bool:
        return any(translator and translator.is_multimodal for translator in (self.reverse, *self.agree_with))

    def check_directions(self, direction: tuple[bool, bool] | None, name: str) -> None:
        """`direction` and `name` describe the model being reranked. Only transliteration models have a direction."""
        if not direction or direction[0] == direction[1]:
            return
        if self.reverse and self.reverse.direction == direction:
            raise MmtkError(f"the --rerank model has the same direction as {name}; pass it as --agree-with")
        if any(model.direction == direction[::-1] for model in self.agree_with):
            raise MmtkError(f"an --agree-with model has the opposite direction to {name}; pass it as --rerank")

    def __call__(
        self, sources: Sequence[str], nbest_lists: NbestLists, image_paths: Sequence[str | None] | None = None
    ) -> NbestLists:
        """Reranks the hypotheses of each segment: a word or a sentence."""
        hypotheses = list(chain.from_iterable(nbest_lists))
        texts = [hypothesis.text for hypothesis in hypotheses]
        segment_indices = [index for index, nbest in enumerate(nbest_lists) for _ in nbest]
        sources = [sources[index] for index in segment_indices]
        images = [image_paths[index] for index in segment_indices] if image_paths else None
        rescorer_scores = [[pair.score for pair in model.score(sources, texts, images)] for model in self.agree_with]
        scores = np.mean([[hypothesis.score for hypothesis in hypotheses], *rescorer_scores], axis=0)
        if self.reverse:
            reverse_scores = [pair.score for pair in self.reverse.score(texts, sources, images)]
            scores += self.reverse_weight * np.array(reverse_scores)
        if self._bonuses:
            keys = map(normalize_list_key, texts)
            scores += [fmean([self._bonuses.get(word, 0.0) for word in key.split(" ")]) for key in keys]
        return _sort_by_new_scores(nbest_lists, scores.tolist())

    def rerank_by_phrases(self, lines: NbestLists) -> NbestLists:
        """Reranks joined lines: a listed phrase gets its own bonus in addition to those of its words."""
        if not self._has_phrases:
            return lines
        keyed = ((hypothesis.score, normalize_list_key(hypothesis.text)) for nbest in lines for hypothesis in nbest)
        return _sort_by_new_scores(lines, (score + self._bonuses.get(key, 0.0) * (" " in key) for score, key in keyed))


def _sort_by_new_scores(nbest_lists: NbestLists, scores: Iterable[float]) -> NbestLists:
    score_iterator = iter(scores)
    rescored = ([hypothesis._replace(score=next(score_iterator)) for hypothesis in nbest] for nbest in nbest_lists)
    return [sorted(nbest, key=attrgetter("score"), reverse=True) for nbest in rescored]
