"""Running blocking calls concurrently."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, as_completed


def map_buffered[Item, Result](
    executor: Executor, function: Callable[[Item], Result], items: Iterable[Item], buffer_size: int
) -> Iterator[Result]:
    """Like `executor.map`, with at most `buffer_size` calls pending. Its `buffersize` requires Python 3.14."""
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(executor.submit(function, item))
        if len(pending) == buffer_size:
            yield pending.popleft().result()
    yield from (future.result() for future in pending)


def call_in_daemon_threads[Result](functions: Sequence[Callable[[], Result]]) -> list[Result]:
    """Raises the first error immediately. ThreadPoolExecutor would wait for calls that block forever, as on a FIFO."""

    def run_call(function: Callable[[], Result], future: Future[Result]) -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    futures: list[Future[Result]] = [Future() for _ in functions]
    threads = [
        threading.Thread(target=run_call, args=pair, daemon=True) for pair in zip(functions, futures, strict=True)
    ]
    for thread in threads:
        thread.start()
    for future in as_completed(futures):
        future.result()
    for thread in threads:
        thread.join()
    return [future.result() for future in futures]
