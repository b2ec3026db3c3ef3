"""AttnGAN's R-precision: how often an image is more similar to its caption than to 99 distractors."""

from collections.abc import Sequence

import numpy as np

from mmtk import __version__
from mmtk.errors import MmtkError
from mmtk.metrics.base import compute_ratio
from mmtk.metrics.segment_statistics import SEED, SegmentStatistics
from mmtk.metrics.settings import Score
from mmtk.models.gan.text_encoder import normalize_caption

DISTRACTOR_COUNT = 99


class RetrievalTask:
    """Caption retrieval over one file. No caption of an image, after normalization, is a distractor for it."""

    def __init__(self, captions: Sequence[str], paths: Sequence[str]) -> None:
        """`captions` and `paths` have one entry per record."""
        first_indices: dict[str, int] = {}
        self._positives: dict[str, set[int]] = {}
        for index, (caption, path) in enumerate(zip(captions, paths, strict=True)):
            self._positives.setdefault(path, set()).add(first_indices.setdefault(normalize_caption(caption), index))
        self._paths, self._pool = paths, np.array(list(first_indices.values()))
        self._distractor_count = min(DISTRACTOR_COUNT, len(self._pool) - max(map(len, self._positives.values())))
        if not self._distractor_count:
            raise MmtkError("R-precision needs other captions as distractors for each image; add records")

    def compute_score(self, captions: np.ndarray, images: np.ndarray, model_signature: str) -> Score:
        """`captions` is [records, feature_dim] and `images` is [unique images, feature_dim]. A tie is a miss."""
        rng, rows = np.random.default_rng(SEED), {path: row for row, path in enumerate(self._positives)}
        statistics = np.zeros((len(rows), 2))  # per image: the bootstrap resamples its captions together
        for index, path in enumerate(self._paths):
            positives, row = self._positives[path], rows[path]
            sampled = rng.choice(self._pool, self._distractor_count + len(positives), replace=False).tolist()
            distractors = [candidate for candidate in sampled if candidate not in positives][: self._distractor_count]
            similarities = (captions[[index, *distractors]] * images[row]).sum(1)
            statistics[row] += 100 * (similarities[0] > similarities[1:].max()), 1
        signature = f"captions:{len(self._paths)}|rivals:{self._distractor_count}|{model_signature}|mmtk:{__version__}"
        result = SegmentStatistics("r-precision", signature, statistics, compute_ratio)
        return result.compute_corpus_score(confidence=True)
