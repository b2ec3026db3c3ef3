"""Packed batches: sentences concatenated without padding, the input format of the translation networks."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from mmtk.ops.packed_attention import SequenceOffsets
from mmtk.ops.static_inputs import map_tensors
from mmtk.text.ragged_array import RaggedArray
from mmtk.text.subword_tokenizer import BOS


class PackedSequences(NamedTuple):
    tokens: Tensor  # [num_tokens] int64
    positions: Tensor  # [num_tokens] int64, within each sentence
    offsets: SequenceOffsets

    @classmethod
    def pack(
        cls, tokens: np.ndarray, lengths: np.ndarray, num_tokens: int | None = None, max_seqlen: int | None = None
    ) -> Self:
        """`tokens` holds the concatenated sentences, and is zero-padded to `num_tokens`."""
        offsets = compute_sequence_offsets(lengths, max_seqlen)
        padded = np.zeros((2, num_tokens or len(tokens)), np.int64)
        padded[0, : len(tokens)] = tokens
        padded[1, : len(tokens)] = np.arange(len(tokens)) - np.repeat(offsets.cu_seqlens.numpy()[:-1], lengths)
        return cls(torch.from_numpy(padded[0]), torch.from_numpy(padded[1]), offsets)

    @classmethod
    def from_lists(cls, sentences: Sequence[Sequence[int]]) -> Self:
        ragged = RaggedArray.from_lists(sentences)
        return cls.pack(ragged.values, ragged.lengths)

    def shift_right(self) -> Self:
        """The decoder input for these labels: BOS, then all but the last token of each sentence."""
        return self._replace(tokens=self.tokens.roll(1).masked_fill(self.positions == 0, BOS))


class PackedFeatures(NamedTuple):
    """Cross-attention input: image features or hidden states. A sentence without an image has an empty sequence."""

    features: Tensor  # [num_tokens or total regions, feature_dim]
    offsets: SequenceOffsets

    @classmethod
    def from_images(cls, features: Tensor, has_image: np.ndarray) -> Self:
        """features: [images, num_regions, feature_dim], in sentence order. Any extra images are padding."""
        return cls(features.flatten(0, 1), compute_sequence_offsets(has_image * features.shape[1], features.shape[1]))


class EncoderInput(NamedTuple):
    source_tokens: PackedSequences
    image_features: PackedFeatures | None = None
    bert_features: PackedFeatures | None = None


def compute_sequence_offsets(lengths: np.ndarray, max_seqlen: int | None = None) -> SequenceOffsets:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return SequenceOffsets(torch.from_numpy(offsets), max_seqlen or int(lengths.max()))


def to_device[Nested](batch: Nested, device: torch.device) -> Nested:
    """Moves every tensor in nested named tuples and lists."""
    return map_tensors(lambda tensor: tensor.to(device, non_blocking=True), batch)
