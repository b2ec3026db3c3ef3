"""The Python API: loads a metric by name, with the tokenizer that its references need."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from mmtk.corpus.lines import check_same_length
from mmtk.errors import UsageError
from mmtk.metrics.references import (
    References,
    check_has_lines,
    format_reference_count,
    group_by_file,
    group_by_line,
    pool_references,
)
from mmtk.metrics.settings import METRICS, Score, Settings
from mmtk.metrics.tokenizers import choose_tokenizer

if TYPE_CHECKING:  # numpy is imported on first use
    import numpy as np

    from mmtk.metrics.base import CandidateLists, Metric
    from mmtk.metrics.segment_statistics import SegmentStatistics
    from mmtk.progress import Progress

# Per line, one translation or an n-best list.
Hypotheses = Sequence[str | Sequence[str]]


class Scorer:
    """One metric with its references prepared, for scoring many systems."""

    def __init__(
        self,
        references: References,
        metric: str = "bleu",
        settings: Settings | None = None,
        sources: Sequence[str] | None = None,
    ) -> None:
        """Lines with equal `sources` pool their references, and only the first of them is scored."""
        from mmtk.metrics.statistics_collector import StatisticsCollector

        settings = settings or Settings()
        files = group_by_file(references)
        rows = group_by_line(files)
        tokenizer = settings.tokenizer or choose_tokenizer(rows)
        self._name, self._line_count = metric, len(rows)
        self._metric = _load_metric(metric, replace(settings, tokenizer=tokenizer))
        for lines in files:
            self._metric.check_limits(lines, "the reference")
        self.lines: Sequence[int] = range(len(rows))  # indices of the scored lines
        if sources is not None:
            self.lines, rows = pool_references(rows, sources)
        self._signature = format_reference_count(rows) + "|{}" + "|src:pooled" * (sources is not None)
        self._collector = StatisticsCollector(self._metric, rows)
        # A score, its interval and its p-value use the same statistics.
        self._collect_cached = lru_cache(maxsize=4)(lambda candidates: self._collector.collect([candidates])[0])

    def corpus(self, hypotheses: Hypotheses) -> Score:
        return self.collect_statistics(hypotheses).compute_corpus_score()

    def sentences(self, hypotheses: Hypotheses) -> list[Score]:
        return self.collect_statistics(hypotheses, by_sentence=True).compute_sentence_scores()

    def interval(self, hypotheses: Hypotheses) -> tuple[float, float]:
        """The 95% bootstrap interval of the corpus score."""
        return self.collect_statistics(hypotheses).compute_interval()

    def p_value(self, hypotheses: Hypotheses, baseline: Hypotheses) -> float:
        """The p-value of a two-sided paired approximate randomization test against `baseline`."""
        return self.collect_statistics(hypotheses).compute_p_value(self.collect_statistics(baseline))

    def collect_statistics(self, hypotheses: Hypotheses, by_sentence: bool = False) -> SegmentStatistics:
        candidates = self._make_candidates(hypotheses, "the translation")
        return self._wrap_statistics(self._collect_cached(candidates), by_sentence)

    def collect_all_statistics(
        self,
        systems: Sequence[tuple[str, Hypotheses]],
        by_sentence: bool = False,
        processes: int = 1,
        progress: Progress | None = None,
    ) -> list[SegmentStatistics]:
        """Takes (name, hypotheses) pairs. Faster than one call per system; large inputs use `processes` workers."""
        candidates = [self._make_candidates(hypotheses, name) for name, hypotheses in systems]
        results = self._collector.collect(candidates, processes, progress)
        return [self._wrap_statistics(statistics, by_sentence) for statistics in results]

    def _make_candidates(self, hypotheses: Hypotheses, name: str) -> CandidateLists:
        check_has_lines(hypotheses)
        check_same_length(name, len(hypotheses), "the reference", self._line_count)
        candidates = [(line,) if isinstance(line, str) else tuple(line) or ("",) for line in hypotheses]
        self._metric.check_limits((ranked[0] for ranked in candidates), name)
        return tuple(map(candidates.__getitem__, self.lines))

    def _wrap_statistics(self, statistics: np.ndarray, by_sentence: bool) -> SegmentStatistics:
        from mmtk.metrics.segment_statistics import SegmentStatistics

        signature = self._metric.sentence_signature if by_sentence else self._metric.signature
        compute_score = self._metric.compute_sentence_score if by_sentence else self._metric.compute_score
        return SegmentStatistics(self._name, self._signature.format(signature), statistics, compute_score)


def score(
    hypotheses: Hypotheses,
    references: References,
    metric: str = "bleu",
    *,
    tokenizer: str | None = None,
    lowercase: bool = False,
    sources: Sequence[str] | None = None,
    **settings: Any,
) -> Score:
    """Score one system. `references` holds a list of lines for each reference file, or is one such list.

    Further keywords are the fields of `Settings`.
    """
    return Scorer(references, metric, Settings(tokenizer, lowercase, **settings), sources).corpus(hypotheses)


def parse_top_k(metric: str) -> int | None:
    """The K of a name such as top-5."""
    match = re.fullmatch("top-([1-9][0-9]{0,8})", metric)
    return int(match[1]) if match else None


def _load_metric(metric: str, settings: Settings) -> Metric:
    """The class is `metric.capitalize()`, in the module named `metric`; MRR and top-K are in `accuracy`."""
    if top_k := parse_top_k(metric):
        return import_module("mmtk.metrics.accuracy").Accuracy(settings, top_k)
    if metric not in METRICS or metric == "top-K":
        raise UsageError(f"unknown metric {metric!r}; choose from {', '.join(METRICS)} (K is a number: top-5)")
    module = import_module(f"mmtk.metrics.{'accuracy' if metric == 'mrr' else metric}")
    return getattr(module, metric.capitalize())(settings)
