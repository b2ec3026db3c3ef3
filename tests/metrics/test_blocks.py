"""Batching systems, blocks and worker processes do not change the statistics."""

import random

import pytest

from mmtk import MmtkError, process_pool
from mmtk.metrics import Scorer, statistics_collector

_rng = random.Random(0)
*SYSTEMS, FIRST, SECOND, SOURCES = (
    [" ".join(_rng.choices("abc", k=_rng.randrange(5))) for _ in range(60)] for _ in range(7)
)
NAMED_SYSTEMS = [("system", lines) for lines in SYSTEMS]


@pytest.mark.parametrize("sources", [None, SOURCES])
@pytest.mark.parametrize("metric", ["bleu", "chrf", "ter", "ribes", "accuracy", "mrr", "cer"])
def test_collect_all_statistics_matches_single_systems(metric, sources, monkeypatch):
    scorer = Scorer([FIRST, SECOND], metric, sources=sources)
    expected = [scorer.collect_statistics(lines).statistics.tolist() for lines in SYSTEMS]
    monkeypatch.setattr(statistics_collector, "_BLOCK_LINES", 7)
    monkeypatch.setattr(statistics_collector, "_CHUNK_SIZE", 5)
    monkeypatch.setattr(statistics_collector, "_MAX_CACHED_LINES", 0)
    actual = Scorer([FIRST, SECOND], metric, sources=sources).collect_all_statistics(NAMED_SYSTEMS)
    assert [result.statistics.tolist() for result in actual] == expected


def test_collector_uses_processes_for_large_input_and_preserves_order(monkeypatch):
    pool_sizes, convert = [], process_pool.convert_in_workers
    monkeypatch.setattr(process_pool, "convert_in_workers", lambda *args: pool_sizes.append(args[-1]) or convert(*args))
    monkeypatch.setattr(statistics_collector, "_BLOCK_LINES", 7)
    expected = [
        result.statistics.tolist() for result in Scorer(FIRST).collect_all_statistics(NAMED_SYSTEMS, processes=2)
    ]
    monkeypatch.setattr(statistics_collector, "_MIN_CHARACTERS_PER_PROCESS", 1)
    assert [
        result.statistics.tolist() for result in Scorer(FIRST).collect_all_statistics(NAMED_SYSTEMS, processes=2)
    ] == expected
    assert pool_sizes == [2]


def test_ter_length_error_names_original_line():
    scorer = Scorer(["a", "a", "b"], "ter", sources=["x", "x", "y"])
    with pytest.raises(MmtkError, match="line 3 of second has more than 2,500 words"):
        scorer.collect_all_statistics([("first", ["a"] * 3), ("second", ["a", "a", "b " * 3000])])
    with pytest.raises(MmtkError, match="line 2 of the reference"):
        Scorer([["a", "b"], ["a", "b " * 3000]], "ter")
