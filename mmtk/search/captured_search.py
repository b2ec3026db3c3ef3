"""The search as CUDA graphs, captured once for each bucket of batch shapes and reused across batches and calls."""

import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mmtk.models.seq2seq.packed_sequences import EncoderInput
from mmtk.ops.beam_step import DONE, Beams
from mmtk.ops.cuda_graph import CudaGraphPool
from mmtk.ops.packed_attention import SequenceOffsets
from mmtk.ops.static_inputs import StaticInputs, get_signature
from mmtk.search.beam_search import (
    IncrementalDecoder,
    Search,
    SearchConstraints,
    SearchInputs,
    SearchResult,
    beam_search,
    download_results,
)
from mmtk.search.config import Decoding

_MIN_LENGTH_BUCKET = 32  # tokens or steps
# Below this many rows a step's time is all launch latency, so compaction gains nothing.
_MIN_COMPACTED_ROWS = 256
_MAX_BUCKETS, _MAX_INPUT_BYTES = 32, 4 << 30


def round_up_to_bucket(size: int) -> int:
    """The buckets are 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    power = 1 << (size - 1).bit_length()
    return power * 3 // 4 if size <= power * 3 // 4 else power


def round_down_to_bucket(size: int) -> int:
    power = 1 << size.bit_length() - 1
    return power * 3 // 2 if size >= power * 3 // 2 else power


def pad_to_bucket(
    sources: list[EncoderInput], constraints: SearchConstraints
) -> tuple[list[EncoderInput], SearchConstraints]:
    """Pads a batch on the host. The added sentences have one token, and end at the first step."""
    padding = round_up_to_bucket(len(constraints.max_lengths)) - len(constraints.max_lengths)

    def pad_packed(packed: Any) -> Any:
        """`packed` is a named tuple of tensors with a row for each token, followed by their `SequenceOffsets`."""
        if packed is None:
            return None
        *tensors, (offsets, max_length) = packed
        ends = offsets.numpy()
        ends = np.concatenate([ends, ends[-1] + np.arange(1, padding + 1, dtype=np.int32)])
        row_count = round_up_length(int(ends[-1]))
        padded = (
            functional.pad(tensor, (0, 0) * (tensor.ndim - 1) + (0, row_count - len(tensor))) for tensor in tensors
        )
        return type(packed)(*padded, SequenceOffsets(torch.from_numpy(ends), round_up_length(max_length)))

    def pad_table(table: np.ndarray | None, value: int) -> np.ndarray | None:
        if table is None:
            return None
        return np.pad(table, ((0, padding), (0, _count_steps(constraints) - table.shape[1])), constant_values=value)

    max_lengths = np.concatenate([constraints.max_lengths, np.ones(padding, constraints.max_lengths.dtype)])
    return (
        [EncoderInput(*map(pad_packed, source)) for source in sources],
        SearchConstraints(max_lengths, pad_table(constraints.prefixes, -1), pad_table(constraints.uniform_samples, 0)),
    )


class SearchGraphCache:
    """Captured searches for one set of networks, by bucket. All buckets share one GPU memory pool."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._lock = device, threading.Lock()
        self._pool: CudaGraphPool | None = None
        self._searches: dict[Hashable, _CapturedSearch] = {}
        self._is_warm = False

    def search(
        self, model: IncrementalDecoder, source: Any, constraints: SearchConstraints, decoding: Decoding
    ) -> SearchResult:
        """Like `beam_search`. The first batch runs eagerly, since a capture does not pay if it is the only one."""
        with self._lock:
            if not self._is_warm:
                results = beam_search(model, source, constraints, decoding, self._device)
                self._is_warm = True
                return results
            inputs, steps = SearchInputs.from_constraints(source, constraints), _count_steps(constraints)
            key = get_signature(inputs), steps, _get_captured_settings(decoding)
            if key not in self._searches:
                input_bytes = sum(search.input_bytes for search in self._searches.values())
                if len(self._searches) == _MAX_BUCKETS or input_bytes > _MAX_INPUT_BYTES:
                    self._searches, self._pool = {}, None
                self._pool = self._pool or CudaGraphPool(self._device)
                static = StaticInputs(inputs, self._device)
                static.load(inputs)
                self._searches[key] = _CapturedSearch(model, static, steps, decoding, self._pool)
            return self._searches[key].run(inputs, int(constraints.max_lengths.max()))

    def clear(self) -> None:
        """Frees the graphs and their memory pool."""
        with self._lock:
            self._searches, self._pool = {}, None


class _Level(NamedTuple):
    """The graphs for a batch that has been compacted to `sentence_count` sentences."""

    sentence_count: int
    enter: torch.cuda.CUDAGraph  # encodes and takes the first step, or compacts the previous level
    step: torch.cuda.CUDAGraph


class _CapturedSearch:
    """The graphs of one bucket. Holds no reference to the decoder state, so other buckets reuse that memory."""

    def __init__(
        self,
        model: IncrementalDecoder,
        inputs: StaticInputs[SearchInputs],
        steps: int,
        decoding: Decoding,
        pool: CudaGraphPool,
    ) -> None:
        self._inputs, self.input_bytes = inputs, inputs.nbytes

        def build_levels(capture: Callable[..., tuple[Any, Any]]) -> tuple[Beams, list[_Level]]:
            enter, search = capture(partial(Search, model, inputs.value, steps, decoding))
            count = len(search.active_indices)
            levels = [_Level(count, enter, capture(search.run_step)[0])]
            while (count := count // 2) * search.beam_size >= _MIN_COMPACTED_ROWS:
                levels.append(_Level(count, capture(partial(search.compact_to, count))[0], capture(search.run_step)[0]))
            return search.beams, levels

        # Once eagerly: cuBLAS and cuDNN cannot create a thread's handles or a shape's plans during a capture.
        build_levels(lambda function: (None, pool.run(function)))
        torch.cuda.empty_cache()  # a graph cannot use the memory that eager steps left cached
        self._beams, self._levels = build_levels(pool.capture)

    def run(self, inputs: SearchInputs, max_steps: int) -> SearchResult:
        self._inputs.load(inputs)
        level, *smaller_levels = self._levels
        level.enter.replay()
        # The host reads each step's status while the next step runs, so the GPU never waits for it.
        previous: _StatusDownload | None = None
        for _ in range(1, max_steps):
            level.step.replay()
            download = _StatusDownload(self._beams.status)
            if previous:
                if not (unfinished_count := previous.count_unfinished()):
                    break
                while smaller_levels and unfinished_count <= smaller_levels[0].sentence_count:
                    level = smaller_levels.pop(0)
                    level.enter.replay()
            previous = download
        return download_results(self._beams)


class _StatusDownload:
    def __init__(self, status: Tensor) -> None:
        self._status, self._event = status.to("cpu", non_blocking=True, copy=True), torch.cuda.Event()
        self._event.record()

    def count_unfinished(self) -> int:
        self._event.synchronize()
        return len(self._status) - int(np.count_nonzero(self._status.numpy()[:, DONE]))


def round_up_length(length: int) -> int:
    return round_up_to_bucket(max(length, _MIN_LENGTH_BUCKET))


def _count_steps(constraints: SearchConstraints) -> int:
    return round_up_length(int(constraints.max_lengths.max()))


def _get_captured_settings(decoding: Decoding) -> Hashable:
    """The fields that a graph holds as constants. The others act on the host, or through its inputs."""
    names = ("beam", "nbest", "length_penalty", "no_repeat_ngram", "sample", "temperature", "top_k", "top_p")
    return tuple(getattr(decoding, name) for name in names)
