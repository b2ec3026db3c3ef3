"""Contrastive accuracy, as CoMMuTE (Futeral et al. 2023) defines it, from two outputs of `translate --rescore`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmtk import __version__
from mmtk.corpus.lines import get_display_name
from mmtk.corpus.records import read_records
from mmtk.errors import MmtkError
from mmtk.metrics.base import compute_ratio
from mmtk.metrics.segment_statistics import SegmentStatistics


def compute_contrastive_scores(correct: Sequence[float], incorrect: Sequence[float]) -> SegmentStatistics:
    """Takes perplexities or their logarithms. `correct` must be lower than `incorrect`: a tie is a miss."""
    statistics = np.column_stack([100 * np.less(correct, incorrect), np.ones(len(correct))])
    return SegmentStatistics("contrast", f"by:perplexity|ties:wrong|mmtk:{__version__}", statistics, compute_ratio)


def read_log_perplexities(path: Path) -> list[float]:
    """Ignores the records' `score`, which depends on the length penalty."""
    values = []
    for record_number, record in enumerate(read_records(path), 1):
        try:
            log_probability, token_count = record["log_probability"], record["pieces"]
            if not log_probability <= 0 < token_count:
                raise ValueError
            values.append(-log_probability / token_count)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise MmtkError(
                f'{get_display_name(path)}, record {record_number}: needs a "log_probability" of 0 or less and '
                'a count of "pieces"; pass the output of `mmtk translate --rescore`'
            ) from None
    if not values:
        raise MmtkError(f"{get_display_name(path)} is empty; there is nothing to score")
    return values
