"""CUDA graphs: a step of many small kernels is captured once and then launched as one."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch


def supports_cuda_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class CudaGraphPool:
    """A capture stream, since the default stream cannot capture, and one memory pool for all graphs captured on it.

    The graphs share the memory of their temporaries, so no two may run at the same time, and a tensor that a graph
    returns holds its value only until the next replay of a graph that was captured earlier.
    """

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._latest_graph: torch.cuda.CUDAGraph | None = None  # a memory pool lives only as long as one of its graphs

    def run[Result](self, function: Callable[[], Result]) -> Result:
        """Runs `function` eagerly on the capture stream: autograd and the libraries initialize per-stream state."""
        caller_stream = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(caller_stream)
        with torch.cuda.stream(self._stream):
            result = function()
        caller_stream.wait_stream(self._stream)
        return result

    def capture[Result](self, function: Callable[[], Result]) -> tuple[torch.cuda.CUDAGraph, Result]:
        """Captures `function` without executing its kernels. It must not synchronize with the device."""
        # Not through torch.cuda.graph, which empties the allocator's cache each time.
        graph, pool = torch.cuda.CUDAGraph(), self._latest_graph.pool() if self._latest_graph else None

        def run_captured() -> Result:
            with _guard_capture():
                with torch.inference_mode(False):  # the random generator's state outlives this graph
                    graph.capture_begin(pool=pool, capture_error_mode="thread_local")
                try:
                    return function()
                finally:
                    graph.capture_end()

        result = self.run(run_captured)
        self._latest_graph = graph
        return graph, result


class CudaGraphRunner[Result]:
    """Runs `function` eagerly for `warmup_steps` calls, captures it as a CUDA graph, and replays it on later calls.

    `function` must read and update the same tensors on every call.
    """

    def __init__(self, function: Callable[[], Result], warmup_steps: int, pool: CudaGraphPool) -> None:
        self._function, self._warmup_steps_left, self._pool = function, warmup_steps, pool
        self._captured: tuple[torch.cuda.CUDAGraph, Result] | None = None

    def __call__(self) -> Result:
        if self._warmup_steps_left:
            self._warmup_steps_left -= 1
            return self._pool.run(self._function)
        if self._captured is None:
            torch.cuda.empty_cache()  # a graph cannot use the memory that the warm-up steps left cached
            self._captured = self._pool.capture(self._function)
        graph, result = self._captured
        graph.replay()
        return result


@contextmanager
def _guard_capture() -> Iterator[None]:
    """Destroying a graph breaks a capture in progress, and frees cuBLAS's workspace for its stream.

    So garbage collection is paused, and the workspace that a graph uses is allocated inside its pool.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if was_collecting:
            gc.enable()


def release_cuda_graphs() -> None:
    """Returns the memory of graphs that are no longer referenced to the driver."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
