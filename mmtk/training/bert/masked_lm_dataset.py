"""BERT's pre-training examples: sentence pairs for next-sentence prediction, with masked tokens."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmtk.errors import MmtkError
from mmtk.text.sentence_processor import clean_source
from mmtk.training.record_dataset import RecordDataset

_MAX_PAIR_LENGTH, _LENGTH_MULTIPLE = 128, 8  # tokens
_SORT_POOL_BATCHES = 64
_PREDICTED_FRACTION, _MASK_PROBABILITY, _REPLACE_PROBABILITY = 0.15, 0.8, 0.1


class BertBatch(NamedTuple):
    inputs: dict[str, Tensor]  # each [pairs, tokens]
    masked_indices: Tensor  # of the tokens to predict, in the flattened batch
    labels: Tensor
    is_unrelated: Tensor  # the label convention of BERT's next-sentence head
    truncated_count: int  # of the pairs that were over the length limit


class MaskedLmDataset:
    def __init__(self, data: RecordDataset, tokenizer: Any, max_positions: int, batch_size: int) -> None:
        """A document ends at an empty line, or where `doc` changes."""
        self._tokenizer, self._batch_size, self._texts = tokenizer, batch_size, []
        self.max_pair_length = min(_MAX_PAIR_LENGTH, max_positions) // _LENGTH_MULTIPLE * _LENGTH_MULTIPLE
        continues_document, previous_document = [], None
        for record in data:
            text, document = clean_source(record["src"]), [record.get("doc")]
            if text:
                self._texts.append(text)
                continues_document.append(document == previous_document)
            previous_document = document if text else None
        self._has_next = np.array([*continues_document[1:], False])
        self._lengths = np.array(list(map(len, self._texts)))
        if len(self._texts) < 3 or not self._has_next.any():
            raise MmtkError(f"{data.name}: next-sentence prediction needs running text, one sentence per line")

    def __len__(self) -> int:
        return len(self._texts)

    def sample_epoch(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Batches of sentence indices [pairs, 2], grouped by length: otherwise half of a batch would be padding."""
        first_indices, batch_size = rng.permutation(len(self)), self._batch_size
        is_next = self._has_next[first_indices] & (rng.random(len(self)) < 0.5)
        offsets = np.where(is_next, 1, rng.integers(2, len(self), len(self)))
        second_indices = (first_indices + offsets) % len(self)
        pools = np.arange(len(self)) // (batch_size * _SORT_POOL_BATCHES)
        order = np.lexsort((self._lengths[first_indices] + self._lengths[second_indices], pools))
        batches = np.array_split(np.stack([first_indices, second_indices], 1)[order], max(1, len(self) // batch_size))
        return [batches[index] for index in rng.permutation(len(batches))]

    def load_batch(self, examples: np.ndarray, rng: np.random.Generator) -> BertBatch:
        is_next = examples[:, 1] == examples[:, 0] + 1
        texts = [[self._texts[index] for index in side_indices] for side_indices in examples.T]
        full_token_ids = self._tokenizer(*texts, verbose=False)["input_ids"]
        truncated_count = sum(len(token_ids) > self.max_pair_length for token_ids in full_token_ids)
        inputs = self._tokenizer(
            *texts,
            truncation=True,
            max_length=self.max_pair_length,
            padding=True,
            pad_to_multiple_of=_LENGTH_MULTIPLE,
            return_special_tokens_mask=True,
            return_tensors="np",
        )
        tokens = inputs["input_ids"].reshape(-1)
        candidates = np.flatnonzero(inputs.pop("special_tokens_mask") == 0)
        masked_indices = rng.permutation(candidates)[: max(1, round(_PREDICTED_FRACTION * len(candidates)))]
        targets, samples = tokens[masked_indices], rng.random(len(masked_indices))
        random_ids = rng.integers(len(self._tokenizer), size=len(masked_indices))
        replacements = np.where(samples > 1 - _REPLACE_PROBABILITY, random_ids, targets)
        tokens[masked_indices] = np.where(samples < _MASK_PROBABILITY, self._tokenizer.mask_token_id, replacements)
        tensors = {name: torch.from_numpy(values) for name, values in inputs.items()}
        indices, labels, is_unrelated = (
            torch.from_numpy(array).long() for array in (masked_indices, targets, ~is_next)
        )
        return BertBatch(tensors, indices, labels, is_unrelated, truncated_count)
