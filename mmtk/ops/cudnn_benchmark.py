"""Enables cuDNN's benchmark mode, which selects the fastest algorithm for each convolution shape."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def enable_cudnn_benchmark() -> Iterator[None]:
    """Each new shape triggers a benchmark, so the caller must use few distinct shapes."""
    was_enabled, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = was_enabled
