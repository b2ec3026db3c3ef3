"""Process group helpers for torchrun. With a single process they are no-ops."""

import atexit
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from mmtk.errors import MmtkError

# The other ranks block while rank 0 encodes a corpus, validates or translates every caption.
_TIMEOUT = timedelta(hours=24)


def get_world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def get_rank() -> int:
    return int(os.environ.get("RANK", 0)) if get_world_size() > 1 else 0


def is_main_process() -> bool:
    """Only the main process writes files and logs messages."""
    return get_rank() == 0


def init_process_group() -> None:
    if get_world_size() > 1 and not distributed.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        distributed.init_process_group(backend, timeout=_TIMEOUT)
        atexit.register(distributed.destroy_process_group)  # gloo's threads abort if they outlive the interpreter


def run_on_main_process[T](function: Callable[[], T]) -> T:
    """Calls `function` on rank 0 and broadcasts its result or its error to every process."""
    if get_world_size() == 1:
        return function()
    init_process_group()
    outcome: list[Any] = [None, None]
    if is_main_process():
        try:
            outcome[0] = function()
        except (MmtkError, OSError) as error:
            outcome[1] = error
    distributed.broadcast_object_list(outcome, device=torch.device("cpu"))
    if outcome[1]:
        raise outcome[1]
    return outcome[0]
