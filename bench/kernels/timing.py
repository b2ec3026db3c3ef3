"""Times an op against PyTorch baselines, on the GPU if there is one."""

import platform
import statistics
import timeit
from collections.abc import Callable, Mapping
from functools import partial

import torch

from mmtk.devices import choose_device, get_compute_dtype
from mmtk.process import keep_freed_memory

keep_freed_memory()  # as the `mmtk` command does; otherwise CPU timings include page faults
DEVICE = choose_device()
DTYPE = get_compute_dtype(DEVICE)
ON_GPU = DEVICE.type == "cuda"
_CALLS_PER_SAMPLE = 10 if ON_GPU else 1


def measure_microseconds(function: Callable[[], object], seconds: float = 0.02 if ON_GPU else 0.3) -> float:
    """The median time of a call. On a GPU the calls replay from a CUDA graph, so that launching them is not counted."""
    measure_seconds = capture_timer(function) if ON_GPU else partial(timeit.timeit, function, number=1)
    measure_seconds()
    samples: list[float] = []
    while len(samples) < 3 or sum(samples) * _CALLS_PER_SAMPLE < seconds:
        samples.append(measure_seconds())
    return statistics.median(samples) * 1e6


def capture_timer(function: Callable[[], object]) -> Callable[[], float]:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            function()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(_CALLS_PER_SAMPLE):
            function()

    def measure_seconds() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()  # keeps the GPU busy while the timed replay is launched
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000 / _CALLS_PER_SAMPLE

    return measure_seconds


def print_header() -> None:
    device_name = torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} {platform.machine()} cores"
    print(f"{device_name}, torch {torch.__version__}\n\n| case | mmtk, us | stock PyTorch, us | speedup |")
    print("| --- | --: | --- | --: |")


def compare(case: str, run_mmtk: Callable[[], object], baselines: Mapping[str, Callable[[], object]]) -> None:
    """Prints a row of the table. A baseline that fails on this device is listed as unsupported."""
    mmtk_time, times, unsupported = measure_microseconds(run_mmtk), {}, []
    for name, baseline in baselines.items():
        try:
            times[name] = measure_microseconds(baseline)
        except RuntimeError:
            unsupported.append(f"{name} cannot run")
    summary = ", ".join([*(f"{name} {time:,.1f}" for name, time in times.items()), *unsupported])
    print(f"| {case} | {mmtk_time:,.1f} | {summary} | {min(times.values()) / mmtk_time:.1f}x |", flush=True)
