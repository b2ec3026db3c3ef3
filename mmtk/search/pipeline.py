"""A three-stage pipeline: the calling thread runs the middle stage, and two threads overlap the others with it."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing


def run_pipeline[Item, Input, Output, Result](
    items: Iterable[Item],
    preprocess: Callable[[Item], Input],
    process: Callable[[Input], Output],
    postprocess: Callable[[Output], Result],
) -> Iterator[Result]:
    """Yields postprocess(process(preprocess(item))) in order.

    No result waits for an item that has not arrived, and the results before a failing item are yielded first.
    """
    with closing(_Prefetcher(preprocess, items)) as inputs, ThreadPoolExecutor(1) as executor:
        pending: Future[Result] | None = None
        while True:
            if pending and not inputs.is_ready():
                yield pending.result()
                pending = None
            try:
                future = executor.submit(postprocess, process(next(inputs)))
            except Exception as error:
                if pending:
                    yield pending.result()
                if isinstance(error, StopIteration):
                    return
                raise
            if pending:
                yield pending.result()
            pending = future


class _Prefetcher[Item, Result]:
    """Like `map`, on a thread that stays ahead of the consumer. It is a daemon, as it may block on a pipe forever."""

    def __init__(self, function: Callable[[Item], Result], items: Iterable[Item]) -> None:
        self._results: queue.Queue[Result | BaseException] = queue.Queue(1)
        self._function_lock, self._is_closed = threading.Lock(), False
        threading.Thread(target=self._produce, args=(function, items), daemon=True).start()

    def __next__(self) -> Result:
        result = self._results.get()
        if isinstance(result, BaseException):
            raise result
        return result

    def is_ready(self) -> bool:
        return not self._results.empty()

    def close(self) -> None:
        with self._function_lock:  # Python must not exit while the thread is inside a native library
            self._is_closed = True
        if self.is_ready():
            self._results.get()

    def _produce(self, function: Callable[[Item], Result], items: Iterable[Item]) -> None:
        try:
            for item in items:
                with self._function_lock:
                    if self._is_closed:
                        return
                    result = function(item)
                self._results.put(result)
            raise StopIteration
        except BaseException as error:
            if not self._is_closed:
                self._results.put(error)
