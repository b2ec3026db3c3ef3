"""Splits lines into the segments that are searched, and joins the segments' hypotheses back into lines."""

import heapq
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from mmtk.corpus.records import Record
from mmtk.errors import MmtkError
from mmtk.models.translation_model import TranslationModel
from mmtk.search.config import Decoding
from mmtk.text.batch_tokenizer import BatchTokenizer
from mmtk.text.segments import Segments, join_texts
from mmtk.text.subword_tokenizer import EOS

MAX_PREFIX_LENGTH = 256  # tokens
_MAX_COMBINED_SEGMENTS = 16


class TranslationRequest(NamedTuple):
    """Lines to translate, optionally with an image path and a forced target prefix for each."""

    sources: Sequence[str]
    images: Sequence[str | None] | None = None
    prefixes: Sequence[str | None] | None = None

    @classmethod
    def from_records(cls, records: Sequence[Record], prefix: str | None = None) -> "TranslationRequest":
        """A record's "prefix" overrides `prefix`."""
        prefixes = [record.get("prefix") or prefix for record in records]
        for value in prefixes:
            if not isinstance(value, str | None):
                raise MmtkError(f'a record\'s "prefix" must be a JSON string, got {value!r:.40}')
        sources, image_paths = [record["src"] for record in records], [record.get("image") for record in records]
        return cls(sources, image_paths, prefixes if any(prefixes) else None)

    def slice_lines(self, start: int, end: int) -> "TranslationRequest":
        optional_fields = (None if values is None else values[start:end] for values in self[1:])
        return TranslationRequest(self.sources[start:end], *optional_fields)


class Hypothesis(NamedTuple):
    text: str
    score: float
    attention: list[dict[str, Any]] | None = None  # per segment of the line, if requested

    @property
    def truncated(self) -> bool:
        """Whether the search stopped at the length limit. Not a field, so the tuple keeps its three items."""
        return isinstance(self, TruncatedHypothesis)

    def as_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in self._asdict().items() if value is not None}
        return fields | {"truncated": True} if self.truncated else fields


class TruncatedHypothesis(Hypothesis):
    __slots__ = ()


type NbestLists = list[list[Hypothesis]]  # per line or segment, best first


@dataclass
class SegmentedLines(Segments):
    """The segments of one chunk of a request."""

    request: TranslationRequest
    first_line: int  # the index of the chunk's first line in its stream
    prefixes: dict[int, list[int]] = field(default_factory=dict)  # token ids, by segment index

    @property
    def images(self) -> list[str | None] | None:
        return [self.request.images[line] for line in self.line_indices.tolist()] if self.request.images else None


def segment_lines(
    request: TranslationRequest, first_line: int, model: TranslationModel, tokenizer: BatchTokenizer
) -> SegmentedLines:
    fields = vars(model.text_processor.split_lines(request.sources, tokenizer.encode))
    segments = SegmentedLines(**fields, request=request, first_line=first_line)
    segments.prefixes = _encode_prefixes(segments, model)
    return segments


def _encode_prefixes(segments: SegmentedLines, model: TranslationModel) -> dict[int, list[int]]:
    """A paragraph's prefix applies to its first sentence. A name's is split by word, with EOS after complete words."""
    line_prefixes = segments.request.prefixes or []
    if not any(line_prefixes):
        return {}
    if model.writes_backwards:
        raise MmtkError("a model trained with --backwards does not support a prefix; use one trained without it")
    processor, texts = model.text_processor, (prefix or "" for prefix in line_prefixes)
    by_line = [
        processor.split_target_words(text, segments.separators[line]) if line in segments.separators else [text]
        for line, text in enumerate(texts)
    ]
    encoded = iter(model.subwords.encode([processor.preprocess_target(word) for words in by_line for word in words]))
    prefixes: dict[int, list[int]] = {}
    first_segments = segments.line_indices.searchsorted(np.arange(len(by_line) + 1)).tolist()
    for line, words in enumerate(by_line):
        *complete_words, last_word = islice(encoded, len(words))
        if (length := sum(map(len, complete_words)) + len(last_word)) > MAX_PREFIX_LENGTH:
            line_number = segments.first_line + line + 1
            raise MmtkError(f"line {line_number}: the prefix must be at most {MAX_PREFIX_LENGTH} tokens, got {length}")
        segment_indices = range(first_segments[line], first_segments[line + 1])
        forced = [*([*token_ids, EOS] for token_ids in complete_words), last_word]
        prefixes |= {index: token_ids for index, token_ids in zip(segment_indices, forced, strict=False) if token_ids}
    return prefixes


def deduplicate_hypotheses(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    """Keeps the first hypothesis with each text."""
    by_text: dict[str, Hypothesis] = {}
    for hypothesis in hypotheses:
        by_text.setdefault(hypothesis.text, hypothesis)
    return list(by_text.values())


def join_segments(
    segments: SegmentedLines, segment_hypotheses: NbestLists, model: TranslationModel, decoding: Decoding
) -> NbestLists:
    """The hypotheses of each line from those of each segment. A score is the mean of the segments' scores."""
    may_combine = model.text_processor.combines_segments and not decoding.sample

    def join_line(nbest_lists: NbestLists, separators: list[str]) -> list[Hypothesis]:
        if not nbest_lists:
            return [Hypothesis(separators[0], 0.0)]
        combinations: Iterable[tuple[Hypothesis, ...]] = zip(*nbest_lists, strict=False)
        if may_combine and len(nbest_lists) <= _MAX_COMBINED_SEGMENTS:
            combinations = _find_best_combinations(nbest_lists, decoding.nbest)
        return [_join_hypotheses(combination, separators) for combination in combinations]

    return segments.join_by_line(segment_hypotheses, join_line)


def _find_best_combinations(nbest_lists: NbestLists, count: int) -> list[tuple[Hypothesis, ...]]:
    best: list[tuple[float, tuple[Hypothesis, ...]]] = [(0.0, ())]
    for nbest in nbest_lists:
        extended = ((total + hypothesis.score, (*prefix, hypothesis)) for total, prefix in best for hypothesis in nbest)
        best = heapq.nlargest(count, extended, key=itemgetter(0))
    return [combination for _, combination in best]


def _join_hypotheses(hypotheses: Sequence[Hypothesis], separators: list[str]) -> Hypothesis:
    attention = [weights for hypothesis in hypotheses for weights in hypothesis.attention or []] or None
    text = join_texts([hypothesis.text for hypothesis in hypotheses], separators)
    hypothesis_type = TruncatedHypothesis if any(hypothesis.truncated for hypothesis in hypotheses) else Hypothesis
    return hypothesis_type(text, math.fsum(hypothesis.score for hypothesis in hypotheses) / len(hypotheses), attention)
