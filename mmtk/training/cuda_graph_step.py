"""Captures a whole training step, optimizer included, as one CUDA graph per batch shape."""

from collections.abc import Callable, Hashable
from typing import Any

import torch

from mmtk.models.seq2seq.packed_sequences import to_device
from mmtk.ops.cuda_graph import CudaGraphPool, CudaGraphRunner
from mmtk.ops.static_inputs import StaticInputs, get_signature
from mmtk.training.train_state import Losses

_WARMUP_STEPS = 2  # the optimizer allocates its state in the first
_MAX_GRAPHS = 16


class CudaGraphStep:
    def __init__(self, step: Callable[[list[Any]], Losses], device: torch.device) -> None:
        self._step, self._device, self._pool = step, device, CudaGraphPool(device)
        self._graphs: dict[Hashable, tuple[StaticInputs[list[Any]], CudaGraphRunner[Losses]]] = {}

    def __call__(self, batches: list[Any]) -> Losses:
        """`batches` are nested named tuples, on any device. The next call overwrites the returned losses."""
        signature = get_signature(batches)
        if signature not in self._graphs:
            if len(self._graphs) == _MAX_GRAPHS:
                return self._step(to_device(batches, self._device))
            step, inputs = self._step, StaticInputs(batches, self._device)
            self._graphs[signature] = inputs, CudaGraphRunner(lambda: step(inputs.value), _WARMUP_STEPS, self._pool)
        graph_inputs, runner = self._graphs[signature]
        graph_inputs.load(batches)
        return runner()
