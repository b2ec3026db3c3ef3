"""An infinite, prefetched stream of batches that is deterministic for a seed from any starting point."""

import itertools
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from mmtk.threads import map_buffered
from mmtk.training import distributed
from mmtk.training.task import BatchDataset

_PREFETCH_STEPS = 3


def count_batches_per_epoch(dataset: BatchDataset[Any], seed: int) -> int:
    return len(dataset.sample_epoch(np.random.default_rng([seed, 0])))


def iterate_batches[Batch](
    dataset: BatchDataset[Batch], seed: int, batches_per_step: int, first_epoch: int, first_batch: int
) -> Generator[tuple[list[Batch], int, int]]:
    """Yields, per step, this process's batches and the epoch and batch index at which the next step starts."""

    def iterate_specs() -> Iterator[tuple[int, int, np.ndarray]]:
        for epoch in itertools.count(first_epoch):
            batches = dataset.sample_epoch(np.random.default_rng([seed, epoch]))
            for batch in range(first_batch if epoch == first_epoch else 0, len(batches)):
                yield epoch, batch, batches[batch]

    def load_step(specs: Iterator[tuple[int, int, np.ndarray]]) -> tuple[list[Batch], int, int]:
        step_specs = list(itertools.islice(specs, batches_per_step))
        batches = [
            dataset.load_batch(examples, np.random.default_rng([seed, epoch, 1 + batch]))
            for epoch, batch, examples in step_specs[distributed.get_rank() :: distributed.get_world_size()]
        ]
        last_epoch, last_batch, _ = step_specs[-1]
        return batches, last_epoch, last_batch + 1

    with ThreadPoolExecutor(1) as loader:
        yield from map_buffered(loader, load_step, itertools.repeat(iterate_specs()), _PREFETCH_STEPS)
