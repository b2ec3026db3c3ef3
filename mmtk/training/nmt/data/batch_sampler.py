"""Samplers of packed batches. A Transformer's batches have a fixed shape, with no sorting and little padding.

A fixed shape allows CUDA graph replay, and avoids recompiling each matrix multiplication on a CPU.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmtk.models.seq2seq.packed_sequences import PackedSequences
from mmtk.training.nmt.data.tokenized_corpus import TokenizedCorpus

_ROW_MULTIPLE = 64
_SORT_POOL_BATCHES = 64


class PairBatch(NamedTuple):
    source: PackedSequences
    target: PackedSequences
    decoder_input: PackedSequences  # the target, shifted right
    labels: Tensor  # [target rows per pass]
    label_rows: Tensor  # [target rows per pass, pass_count]: the row at which each pass predicts the label


class PackedBatchSampler:
    def __init__(
        self, corpus: TokenizedCorpus, batch_tokens: int, batch_sentences: int | None, pass_count: int
    ) -> None:
        """Batches hold `batch_sentences` if set, else `batch_tokens` target tokens, repeated `pass_count` times."""
        self._sides, self._pass_count = (corpus.source, corpus.target), pass_count
        self._length_ratio, self._batch_tokens = corpus.length_ratio, None if batch_sentences else batch_tokens
        mean_count = min(batch_sentences or batch_tokens / corpus.target.lengths.mean(), len(corpus))
        # The other limits get enough slack that they seldom end a batch early.
        self.sentence_count = min(batch_sentences or math.ceil(mean_count * 1.2 + 8), len(corpus))
        slack = 3 if batch_sentences else 0  # in standard deviations
        self._row_counts: list[int] = []
        for side, deviations in zip(self._sides, (slack + 1, slack), strict=True):
            token_count = side.lengths.mean() * mean_count + deviations * side.lengths.std() * mean_count**0.5
            self._row_counts.append(_round_up(max(token_count, float(side.lengths.max()))))

    def sample_epoch(self, rng: np.random.Generator) -> list[np.ndarray]:
        order = rng.permutation(len(self._sides[0].lengths))
        cumulative_lengths = [np.concatenate([[0], side.lengths[order].cumsum()]) for side in self._sides]
        batches, start = [], 0
        while start < len(order):
            max_ends = (
                cumulative.searchsorted(cumulative[start] + row_count, "right") - 1
                for cumulative, row_count in zip(cumulative_lengths, self._row_counts, strict=True)
            )
            end = min(start + self.sentence_count, *max_ends)
            batches.append(order[start:end])
            start = end
        # Drop a small final batch: its gradient would weigh as much as a full batch's. Other epochs cover it.
        return batches[:-1] if len(batches[-1]) < len(batches[0]) / 2 else batches

    def build_batch(self, examples: np.ndarray, source_tokens: np.ndarray | None = None) -> PairBatch:
        """`source_tokens`, if given, replace the corpus's source token ids."""
        source_side, target_side = self._sides
        tokens = source_side.gather(examples) if source_tokens is None else source_tokens, target_side.gather(examples)
        max_seqlens = self.round_up_lengths([int(side.lengths[examples].max()) for side in self._sides])
        row_counts, packed = self._get_row_counts(examples), []
        for token_ids, side, row_count, max_seqlen in zip(tokens, self._sides, row_counts, max_seqlens, strict=True):
            repeated, lengths = np.tile(token_ids, self._pass_count), self.expand_to_batch(side.lengths[examples])
            packed.append(PackedSequences.pack(repeated, lengths, row_count * self._pass_count, max_seqlen))
        return self._build_pair_batch(*packed)

    def swap_direction(self, batch: PairBatch) -> PairBatch:
        return self._build_pair_batch(batch.target, batch.source)

    def round_up_lengths(self, max_lengths: list[int]) -> list[int]:
        """An upper bound on each side's length: a power of two, since each distinct bound is another shape."""
        return [max(64, 1 << (max(max_lengths) - 1).bit_length())] * len(max_lengths)

    def expand_to_batch(self, values: np.ndarray) -> np.ndarray:
        """Repeats the per-example `values` once per pass, and pads with zeros to the batch's sentence count."""
        return np.pad(np.tile(values, self._pass_count), (0, (self.sentence_count - len(values)) * self._pass_count))

    def _get_row_counts(self, examples: np.ndarray) -> list[int]:
        return self._row_counts

    def _build_pair_batch(self, source: PackedSequences, target: PackedSequences) -> PairBatch:
        indices = torch.arange(len(target.tokens) // self._pass_count)
        token_count = int(target.offsets.cu_seqlens[-1]) // self._pass_count
        labels = target.tokens[: len(indices)] * (indices < token_count)
        label_rows = indices[:, None] + token_count * torch.arange(self._pass_count)
        return PairBatch(source, target, target.shift_right(), labels, label_rows)


class BucketBatchSampler(PackedBatchSampler):
    """Groups sentences by length, since an LSTM runs as many steps as the longest. `batch_tokens` includes padding."""

    def sample_epoch(self, rng: np.random.Generator) -> list[np.ndarray]:
        source, target = self._sides
        lengths = np.maximum(source.lengths * self._length_ratio, target.lengths)  # the longer side, in target tokens
        order, batches = rng.permutation(len(lengths)), []
        pool_size = self.sentence_count * _SORT_POOL_BATCHES
        for start in range(0, len(order), pool_size):
            pending = order[start : start + pool_size]
            pending = pending[np.argsort(-lengths[pending], kind="stable")]
            while len(pending):
                size = self.sentence_count
                if self._batch_tokens:
                    size = max(1, int(self._batch_tokens / lengths[pending[0]]))
                size = len(pending) if len(pending) < 1.25 * size else size  # avoids a small final batch
                batches.append(pending[:size])
                pending = pending[size:]
        return [batches[index] for index in rng.permutation(len(batches))]

    def expand_to_batch(self, values: np.ndarray) -> np.ndarray:
        return np.tile(values, self._pass_count)

    def round_up_lengths(self, max_lengths: list[int]) -> list[int]:
        return max_lengths

    def _get_row_counts(self, examples: np.ndarray) -> list[int]:
        return [_round_up(side.lengths[examples].sum()) for side in self._sides]


def _round_up(row_count: float) -> int:
    return math.ceil(row_count / _ROW_MULTIPLE) * _ROW_MULTIPLE
