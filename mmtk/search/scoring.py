"""Scores given translations by forced decoding."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mmtk.errors import MmtkError
from mmtk.models.seq2seq.base import MAX_POSITIONS
from mmtk.search.config import Decoding
from mmtk.search.searcher import Searcher
from mmtk.search.segmentation import SegmentedLines, TranslationRequest
from mmtk.text.ragged_array import RaggedArray
from mmtk.text.subword_tokenizer import EOS


class PairScore(NamedTuple):
    score: float  # as the search would score it
    log_probability: float
    pieces: int  # the target's token count, EOS included


def score_pairs(
    searcher: Searcher, request: TranslationRequest, targets: Sequence[str], first_line: int, decoding: Decoding
) -> list[PairScore]:
    """One score per line of `request`: the mean over its segments, with their total log probability and length."""
    model, engine = searcher.model, searcher.engine
    sources, targets, lines = model.text_processor.split_pairs(request.sources, targets)

    def encode_side(texts: Iterable[str]) -> list[list[int]]:
        encoded = [[*token_ids, EOS] for token_ids in model.subwords.encode(list(texts))]
        for line, token_ids in zip(lines, encoded, strict=True):
            if len(token_ids) > MAX_POSITIONS:
                raise MmtkError(
                    f"pair {first_line + line + 1}: expected at most {MAX_POSITIONS:,} tokens per side, "
                    f"got {len(token_ids):,}; score it sentence by sentence"
                )
        return encoded

    source_ids = RaggedArray.from_lists(encode_side(map(model.text_processor.preprocess_source, sources)))
    target_ids = encode_side(map(model.text_processor.preprocess_target, targets))
    segments = searcher.mask_sources(SegmentedLines([], source_ids, np.array(lines), {}, request, first_line), decoding)
    totals = engine.compute_log_probabilities(engine.build_source_batch(segments.sources, segments.images), target_ids)
    lengths = np.array(list(map(len, target_ids)))
    means = np.bincount(lines, totals / lengths ** float(decoding.length_penalty or 0)) / np.bincount(lines)
    sums = np.bincount(lines, totals), np.bincount(lines, lengths).astype(int)
    return list(map(PairScore, *(column.tolist() for column in (means, *sums))))
