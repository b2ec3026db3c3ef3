"""Sequences of different lengths in one flat array, so that a batch of sentences needs no Python object for each."""

import itertools
from collections.abc import Sequence
from typing import Self

import numpy as np


class RaggedArray:
    def __init__(self, values: np.ndarray, lengths: np.ndarray) -> None:
        """values: [lengths.sum(), ...], the sequences end to end; lengths: [sequence_count]."""
        self.values, self.lengths = values.view(np.ndarray), lengths.astype(np.int64, copy=False)
        self.starts = self.lengths.cumsum() - self.lengths

    @classmethod
    def from_lists(cls, sequences: Sequence[Sequence[int]]) -> Self:
        lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        return cls(np.fromiter(itertools.chain.from_iterable(sequences), np.int32, lengths.sum()), lengths)

    @classmethod
    def concatenate(cls, arrays: Sequence[Self]) -> Self:
        if len(arrays) <= 1:
            return arrays[0] if arrays else cls.from_lists([])
        return cls(np.concatenate([array.values for array in arrays]), np.concatenate([a.lengths for a in arrays]))

    def __len__(self) -> int:
        return len(self.lengths)

    def gather(self, indices: np.ndarray) -> np.ndarray:
        """The values of the sequences at `indices`, end to end."""
        lengths = self.lengths[indices]
        shifts = self.starts[indices] - (lengths.cumsum() - lengths)
        return self.values[np.repeat(shifts, lengths) + np.arange(lengths.sum())]

    def select(self, indices: np.ndarray) -> Self:
        return type(self)(self.gather(indices), self.lengths[indices])

    def append_to_each(self, value: int) -> Self:
        return type(self)(np.insert(self.values, self.starts + self.lengths, value), self.lengths + 1)

    def drop_last_of_each(self) -> Self:
        """No sequence may be empty."""
        return type(self)(np.delete(self.values, self.starts + self.lengths - 1), self.lengths - 1)

    def to_lists(self) -> list[list[int]]:
        values = self.values.tolist()
        return [values[start:end] for start, end in itertools.pairwise([*self.starts.tolist(), len(values)])]
