"""A process pool for batch conversions that hold the GIL."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from itertools import islice
from typing import Any

from mmtk.errors import MmtkError
from mmtk.process import owns_process
from mmtk.threads import map_buffered

_convert: Callable[[Any], Any]  # set in each worker


def convert_in_workers[Batch, Converted](
    convert: Callable[[Batch], Converted], batches: Iterator[Batch], worker_count: int
) -> Generator[Converted, None, None]:
    """Like `map`, but prefetches a few batches.

    A forked child inherits the locks that other threads hold, and can deadlock on them. A host program may have
    threads that Python does not know of, so only the `mmtk` command forks, and only while it has one thread.
    """
    if not owns_process() or threading.active_count() > 1:
        yield from map(convert, batches)
        return
    yield from map(convert, islice(batches, 1))  # loads any dictionary once, for the workers to inherit
    pool = ProcessPoolExecutor(worker_count, multiprocessing.get_context("fork"), _initialize_worker, (convert,))
    try:
        _fork_with_sigint_blocked(pool)
        yield from map_buffered(pool, _convert_batch, batches, 2 * worker_count + 1)
    except BrokenProcessPool:
        raise MmtkError("a worker process was killed; if memory ran out, pipe the input to use one process") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _fork_with_sigint_blocked(pool: ProcessPoolExecutor) -> None:
    """Ctrl-C signals every process, but only the parent handles it. The first task forks workers with this mask."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        pool.submit(int)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _initialize_worker(convert: Callable[[Any], Any]) -> None:
    global _convert
    _convert = convert
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """An orphan would hold standard output open, and the pipeline would never end."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _convert_batch(batch: Any) -> Any:
    return _convert(batch)
