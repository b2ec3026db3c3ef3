"""Measures a process's time and memory from start to exit."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

MMTK = (sys.executable, "-m", "mmtk")


class ResourceUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float  # at least the parent process's peak, so keep that low


def run_process(command: Sequence[Any], **options: Any) -> ResourceUsage:
    """Discards the command's stdout, and prints its stderr only if it fails."""
    with tempfile.TemporaryFile("w+") as stderr_file:
        start = time.perf_counter()
        process = subprocess.Popen(command, **{"stdout": subprocess.DEVNULL, "stderr": stderr_file} | options)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if process.returncode:
            stderr_file.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{stderr_file.read()}")
    return ResourceUsage(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
