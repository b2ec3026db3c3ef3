"""The number of available CPUs."""

import os


def get_cpu_count() -> int:
    """Respects the affinity mask, which `taskset` or a job scheduler may restrict."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
