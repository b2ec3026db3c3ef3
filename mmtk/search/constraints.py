"""Per-segment inputs of the search: forced prefixes, uniform samples and source masking."""

from dataclasses import replace

import numpy as np

from mmtk.search.beam_search import SearchConstraints
from mmtk.search.config import Decoding
from mmtk.search.segmentation import SegmentedLines
from mmtk.text.masking import WordMasker
from mmtk.text.ragged_array import RaggedArray

_MASKING_STREAM_ID = 1 << 20  # the random stream for masking; sample i of a segment uses stream i


def build_constraints(
    segments: SegmentedLines,
    segment_indices: np.ndarray,
    max_lengths: np.ndarray,
    decoding: Decoding,
    batch: np.ndarray,
) -> SearchConstraints:
    """`segment_indices` and `max_lengths` have one entry per searched sentence, and `batch` indexes both."""
    if not (segments.prefixes or decoding.sample):
        return SearchConstraints(max_lengths[batch])
    steps, prefixes, uniform_samples = int(max_lengths[batch].max()), None, None
    if segments.prefixes:
        prefixes = np.full((len(batch), steps), -1)
        for row, segment in enumerate(segment_indices[batch].tolist()):
            prefix = segments.prefixes.get(segment, [])[:steps]
            prefixes[row, : len(prefix)] = prefix
    if decoding.sample:
        uniform_samples = np.empty((len(batch), steps), np.float32)
        for row, (index, segment) in enumerate(zip(batch.tolist(), segment_indices[batch].tolist(), strict=True)):
            rng = _create_rng(segments, segment, decoding, index % decoding.nbest)
            uniform_samples[row] = rng.random(steps, np.float32)
    return SearchConstraints(max_lengths[batch], prefixes, uniform_samples)


def mask_sources(segments: SegmentedLines, decoding: Decoding, masker: WordMasker) -> SegmentedLines:
    sources = segments.sources
    token_ids = sources.values.copy()
    word_set = masker.get_word_set(decoding.mask_words) if decoding.mask_words else None
    for segment, (start, length) in enumerate(zip(sources.starts.tolist(), sources.lengths.tolist(), strict=True)):
        tokens = token_ids[start : start + length]
        if word_set:
            tokens[:] = masker.mask_listed_words(tokens, word_set)
        if decoding.mask:
            rng = _create_rng(segments, segment, decoding, _MASKING_STREAM_ID)
            tokens[:] = masker.mask_random_words(tokens, decoding.mask, rng)
    return replace(segments, sources=RaggedArray(token_ids, sources.lengths))


def _create_rng(segments: SegmentedLines, segment: int, decoding: Decoding, stream_id: int) -> np.random.Generator:
    """Seeded by the segment's position in the input, so results do not depend on batching."""
    line = int(segments.line_indices[segment])
    index_in_line = segment - int(segments.line_indices.searchsorted(line))
    return np.random.default_rng([decoding.seed, segments.first_line + line, index_in_line, stream_id])
