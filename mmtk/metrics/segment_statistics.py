"""A system's per-line statistics, with its score, bootstrap interval and significance test."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from mmtk.metrics.settings import Score

# sacreBLEU's defaults. Random numbers are drawn in the same order, so the results agree.
RESAMPLES, SHUFFLES, SEED = 1000, 10_000, 12345
_SAMPLE_CHUNK_SIZE = 1 << 18
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class SegmentStatistics:
    metric: str
    signature: str
    statistics: np.ndarray  # [lines, statistics]
    compute_score: Callable[[np.ndarray], np.ndarray]  # maps sums [corpora, statistics] to scores [corpora]

    def compute_corpus_score(self, confidence: bool = False, baseline: "SegmentStatistics | None" = None) -> Score:
        """If `baseline` is this object, the signature names the test but there is no p-value."""
        methods = [f"bs:{RESAMPLES}"] * confidence + [f"ar:{SHUFFLES}"] * (baseline is not None)
        return Score(
            self.metric,
            self._score_totals(),
            "|".join([self.signature, *methods, f"seed:{SEED}"]) if methods else self.signature,
            self.compute_interval() if confidence else None,
            None if baseline is None or baseline is self else self.compute_p_value(baseline),
        )

    def compute_sentence_scores(self) -> list[Score]:
        return [Score(self.metric, value, self.signature) for value in self.compute_score(self.statistics).tolist()]

    def compute_interval(self) -> tuple[float, float]:
        """Returns the 95% percentile bootstrap interval."""
        rng, size = np.random.default_rng(SEED), len(self.statistics)
        resamples = (np.bincount(rng.integers(size, size=size), minlength=size) for _ in range(RESAMPLES))
        statistics = self.statistics.astype(float)
        scores = np.sort(self.compute_score(np.stack([weights @ statistics for weights in resamples])))
        tail_count = RESAMPLES // 40
        return float(scores[tail_count]), float(scores[-1 - tail_count])

    def compute_p_value(self, baseline: "SegmentStatistics") -> float:
        """Two-sided approximate randomization: the fraction of random line swaps with at least the observed gap.

        An equal gap counts, so a system against itself gets 1. sacreBLEU counts only larger gaps.
        """
        rng, line_count = np.random.default_rng(SEED), len(self.statistics)
        differences = (baseline.statistics - self.statistics).astype(float)
        masks = (rng.integers(2, size=(size, line_count), dtype=bool) for size in _iterate_chunk_sizes(line_count))
        deltas = np.concatenate([mask @ differences for mask in masks])
        scores = self.compute_score(self.statistics.sum(0) + deltas)
        gaps = scores - self.compute_score(baseline.statistics.sum(0) - deltas)
        is_extreme = np.abs(gaps) >= abs(self._score_totals() - baseline._score_totals()) - _TOLERANCE
        return (int(is_extreme.sum()) + 1) / (SHUFFLES + 1)

    def _score_totals(self) -> float:
        return float(self.compute_score(self.statistics.sum(0, keepdims=True))[0])


def _iterate_chunk_sizes(line_count: int) -> Iterator[int]:
    """Yields shuffle counts. numpy draws 32 bits at a time, so multiples of 32 leave the random stream unchanged."""
    size = 32 * max(1, _SAMPLE_CHUNK_SIZE // (32 * line_count))
    return (min(size, SHUFFLES - start) for start in range(0, SHUFFLES, size))
