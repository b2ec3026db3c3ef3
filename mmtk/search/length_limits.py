"""The maximum length of each translation, and a second search for those that need more."""

from collections.abc import Callable

import numpy as np

from mmtk.models.seq2seq.base import MAX_POSITIONS
from mmtk.models.translation_model import TranslationModel, compute_base_limits
from mmtk.search.config import Decoding
from mmtk.search.engine import Translations
from mmtk.search.segmentation import SegmentedLines
from mmtk.text.ragged_array import RaggedArray

# An output in which more than this fraction of the token trigrams repeat an earlier one is taken to be a loop.
_MAX_REPEATED_FRACTION = 0.2

# Takes the indices of the sentences to search, or None for all, and the limit of every sentence.
Search = Callable[[np.ndarray | None, np.ndarray], Translations]


def search_within_limits(
    search: Search, segments: SegmentedLines, segment_indices: np.ndarray, model: TranslationModel, decoding: Decoding
) -> tuple[Translations, np.ndarray]:
    """Returns the results, and whether each is truncated. `segment_indices` maps searched sentences to segments.

    The first search has the model's usual margin, which keeps batches large and loops short. A sentence that reaches
    that limit is searched again with the maximum margin, and that result is used if it ends before the limit.
    Neither applies to a model that repeats itself, which more tokens would only make worse.
    """
    margins = model.length_margins
    max_lengths = _compute_max_lengths(segments, model, decoding, margins.usual)[segment_indices]
    results = search(None, max_lengths)
    is_truncated = _find_truncated(results, max_lengths)
    if decoding.max_length or margins.maximum <= margins.usual or not np.count_nonzero(is_truncated):
        return results, is_truncated

    retried = _find_non_repetitive(results, is_truncated)
    if not len(retried):
        return results, is_truncated
    retry_lengths = _compute_max_lengths(segments, model, decoding, margins.maximum)[segment_indices]
    retry_results = search(retried, retry_lengths)
    retry_results = retry_results._replace(sentence_indices=retried[retry_results.sentence_indices])
    completed = _find_non_repetitive(retry_results, ~_find_truncated(retry_results, retry_lengths))
    is_replaced = np.isin(results.sentence_indices, completed)
    is_selected = np.concatenate([~is_replaced, np.isin(retry_results.sentence_indices, completed)])
    sentence_indices = np.concatenate([results.sentence_indices, retry_results.sentence_indices])
    order = is_selected.nonzero()[0]
    order = order[sentence_indices[order].argsort(kind="stable")]  # samples keep their order
    merged = Translations(
        sentence_indices[order],
        np.concatenate([results.scores, retry_results.scores])[order],
        RaggedArray.concatenate([results.token_ids, retry_results.token_ids]).select(order),
    )
    max_lengths[completed] = retry_lengths[completed]
    return merged, _find_truncated(merged, max_lengths)


def _compute_max_lengths(
    segments: SegmentedLines, model: TranslationModel, decoding: Decoding, margin: int
) -> np.ndarray:
    """In tokens, EOS included. A segment's limit does not depend on the rest of the batch."""
    if decoding.max_length:
        return np.full(len(segments.sources), decoding.max_length + 1)
    max_lengths = compute_base_limits(segments.sources.lengths, model.statistics.length_ratio) + margin
    for segment, prefix in segments.prefixes.items():
        max_lengths[segment] += len(prefix)
    return np.minimum(max_lengths, MAX_POSITIONS)


def _find_truncated(results: Translations, max_lengths: np.ndarray) -> np.ndarray:
    return results.token_ids.lengths + 1 >= max_lengths[results.sentence_indices]


def _find_non_repetitive(results: Translations, is_candidate: np.ndarray) -> np.ndarray:
    """The indices of the sentences whose best result is a candidate and not repetitive."""
    is_best = np.diff(results.sentence_indices, prepend=-1) != 0
    candidates = (is_candidate & is_best).nonzero()[0]
    is_repetitive = np.fromiter(map(_is_repetitive, results.token_ids.select(candidates).to_lists()), bool)
    return results.sentence_indices[candidates[~is_repetitive]]


def _is_repetitive(token_ids: list[int]) -> bool:
    trigrams = list(zip(token_ids, token_ids[1:], token_ids[2:], strict=False))
    return len(trigrams) - len(set(trigrams)) > _MAX_REPEATED_FRACTION * len(trigrams)
