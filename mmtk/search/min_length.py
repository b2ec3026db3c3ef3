"""Enforces a minimum translation length. A length penalty cannot: it only ranks the finished hypotheses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from mmtk.search.beam_search import DecoderState, IncrementalDecoder, SearchConstraints
from mmtk.text.subword_tokenizer import EOS, PAD


def find_sentence_end_tokens(vocabulary: Sequence[str]) -> list[int]:
    """EOS, and the tokens that end in sentence-final punctuation, after which EOS is almost certain."""
    return [EOS, *(token_id for token_id, token in enumerate(vocabulary) if token[-1] in ".?!。？！")]


@dataclass
class _State:
    inner: DecoderState
    steps_to_wait: Tensor  # [rows, 1]

    def reorder_state(self, rows: Tensor, sentences: Tensor | None = None) -> None:
        self.inner.reorder_state(rows, sentences)
        if len(rows) != len(self.steps_to_wait):  # all rows of a sentence have the same value
            self.steps_to_wait = self.steps_to_wait.index_select(0, rows)


class MinLengthSource(NamedTuple):
    inner: Any
    steps_to_wait: Tensor  # [sentences, 1]

    @classmethod
    def from_lengths(cls, source: Any, constraints: SearchConstraints, min_lengths: np.ndarray) -> Self:
        """`min_lengths` include the final punctuation and EOS. A sentence with a forced prefix has no minimum."""
        steps_to_wait = np.minimum(min_lengths.astype(np.int64), constraints.max_lengths) - 2
        if constraints.prefixes is not None:
            steps_to_wait[constraints.prefixes[:, 0] >= 0] = 0
        return cls(source, torch.from_numpy(steps_to_wait[:, None]))


class MinLengthProcessor:
    """Moves the probability of `end_tokens` to PAD, which is never generated, so no other token's score changes."""

    def __init__(self, model: IncrementalDecoder, end_tokens: Tensor) -> None:
        self._model, self._token_ids = model, torch.cat([end_tokens.new_tensor([PAD]), end_tokens])

    def init_decoder_state(self, source: MinLengthSource, steps: int, slots: int) -> _State:
        return _State(self._model.init_decoder_state(source.inner, steps, slots), source.steps_to_wait.clone())

    def decode_step(self, tokens: Tensor, state: _State) -> Tensor:
        logits = self._model.decode_step(tokens, state.inner)
        original = logits.index_select(1, self._token_ids)
        moved = torch.full_like(original, torch.finfo(original.dtype).min)
        moved[:, 0] = original.float().logsumexp(1)
        logits.index_copy_(1, self._token_ids, moved.where(state.steps_to_wait > 0, original))
        state.steps_to_wait -= 1
        return logits

    def supports_graph_capture(self) -> bool:
        return self._model.supports_graph_capture()
