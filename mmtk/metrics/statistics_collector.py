"""Computes a metric's statistics for all systems in blocks of lines.

Blocks bound the memory and are the unit of work for worker processes. Within a block, the hypotheses of one line are
adjacent: duplicates are computed once, and similar ones find MeCab's dictionary entries in the CPU cache.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np

from mmtk.metrics.base import CandidateLists, Metric
from mmtk.progress import Progress

_BLOCK_LINES = 128
_CHUNK_SIZE = 1024
_MAX_CACHED_LINES = 10_000
_MIN_CHARACTERS_PER_PROCESS = 200_000
_MAX_PROCESSES = 8


class StatisticsCollector:
    def __init__(self, metric: Metric, references: CandidateLists) -> None:
        def prepare(start: int) -> Any:
            return metric.prepare(references[start : start + _BLOCK_LINES])

        self._metric, self._starts = metric, range(0, len(references), _BLOCK_LINES)
        self._prepare = cache(prepare) if len(references) <= _MAX_CACHED_LINES else prepare

    def collect(
        self, systems: Sequence[CandidateLists], processes: int = 1, progress: Progress | None = None
    ) -> np.ndarray:
        """Returns [systems, lines, statistics]."""
        blocks = []
        with closing(self._count_blocks(systems, processes)) as results:
            for block in results:
                blocks.append(block)
                if progress:
                    progress.advance(block[..., 0].size)
        return np.concatenate(blocks, 1)

    def _count_blocks(self, systems: Sequence[CandidateLists], processes: int) -> Generator[np.ndarray, None, None]:
        count_block = partial(self._count_block, systems)
        character_count = len(systems) * sum(map(len, chain.from_iterable(systems[0])))
        processes = min(
            processes, _MAX_PROCESSES, len(self._starts) - 1, character_count // _MIN_CHARACTERS_PER_PROCESS
        )
        if processes < 2:
            return (count_block(start) for start in self._starts)
        from mmtk.process_pool import convert_in_workers

        return convert_in_workers(count_block, iter(self._starts), processes)

    def _count_block(self, systems: Sequence[CandidateLists], start: int) -> np.ndarray:
        prepared = self._prepare(start)
        by_line = zip(*(system[start : start + _BLOCK_LINES] for system in systems), strict=True)
        indices: dict[tuple[int, Sequence[str]], int] = {}  # index of each distinct (line, candidates) pair
        table = [[indices.setdefault((line, nbest), len(indices)) for nbest in row] for line, row in enumerate(by_line)]
        lines, candidates = zip(*indices, strict=True)
        chunks = (slice(offset, offset + _CHUNK_SIZE) for offset in range(0, len(lines), _CHUNK_SIZE))
        counts = [self._metric.compute_statistics(prepared, lines[chunk], candidates[chunk]) for chunk in chunks]
        return np.concatenate(counts)[np.transpose(table)]
