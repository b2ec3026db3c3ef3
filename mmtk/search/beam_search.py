"""Beam search, greedy search and sampling for any `IncrementalDecoder`."""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from mmtk.models.seq2seq.packed_sequences import to_device
from mmtk.ops import beam_step as ops
from mmtk.search.config import Decoding
from mmtk.search.sampling import sample_tokens
from mmtk.text.subword_tokenizer import BOS


class DecoderState(Protocol):
    def reorder_state(self, rows: Tensor, sentences: Tensor | None = None) -> None:
        """Row i takes the state of row rows[i]. All sentences have the same number of rows, which are adjacent.

        `sentences` holds the indices of the sentences that remain. If it is None, all remain in their order.
        """


class IncrementalDecoder(Protocol):
    def init_decoder_state(self, source: Any, steps: int, slots: int) -> DecoderState:
        """Starts with one row per sentence. The search uses at most `slots` rows and `steps` steps."""

    def decode_step(self, tokens: Tensor, state: Any) -> Tensor:
        """Maps tokens [rows] to next-token logits [rows, vocabulary_size]."""

    def supports_graph_capture(self) -> bool:
        """Whether no method synchronizes with the device, and `decode_step` and beam reordering work in place."""


class SearchConstraints(NamedTuple):
    max_lengths: np.ndarray  # [sentences]: in tokens, EOS included
    prefixes: np.ndarray | None = None  # [sentences, max_lengths.max()]: the tokens to force, then -1
    uniform_samples: np.ndarray | None = None  # [sentences, max_lengths.max()] in [0, 1), for sampling


class SearchResult(NamedTuple):
    tokens: np.ndarray  # [sentences, num_return_sequences, steps]: best first, each followed by EOS and PAD
    scores: np.ndarray  # [sentences, num_return_sequences]: -inf where too few hypotheses finished


class SearchInputs(NamedTuple):
    source: Any
    max_lengths: Tensor
    prefixes: Tensor | None
    uniform_samples: Tensor | None

    @classmethod
    def from_constraints(cls, source: Any, constraints: SearchConstraints) -> Self:
        prefixes, samples = (None if table is None else torch.from_numpy(table) for table in constraints[1:])
        return cls(source, torch.from_numpy(constraints.max_lengths), prefixes, samples)


def beam_search(
    model: IncrementalDecoder, source: Any, constraints: SearchConstraints, decoding: Decoding, device: torch.device
) -> SearchResult:
    """Runs eagerly, and drops each sentence from the batch as it finishes. `decoding` has its defaults filled in."""
    steps = int(constraints.max_lengths.max())
    search = Search(model, to_device(SearchInputs.from_constraints(source, constraints), device), steps, decoding)
    for _ in range(1, steps):
        unfinished = search.find_finished().logical_not().nonzero().squeeze(1)
        if not len(unfinished):
            break
        if len(unfinished) < len(search.active_indices):
            search.compact_batch(unfinished)
        search.run_step()
    return download_results(search.beams)


def download_results(beams: ops.Beams) -> SearchResult:
    tokens, scores = beams.finished_sequences.cpu().numpy(), beams.finished_scores.cpu().numpy()
    if scores.shape[1] == 1:
        return SearchResult(tokens, scores)
    order = np.argsort(-scores, axis=1, kind="stable")
    return SearchResult(np.take_along_axis(tokens, order[..., None], 1), np.take_along_axis(scores, order, 1))


class Search:
    """The search state on the device. No method synchronizes, so each can be captured as a CUDA graph."""

    def __init__(self, model: IncrementalDecoder, inputs: SearchInputs, steps: int, decoding: Decoding) -> None:
        """Encodes the source and runs the first step, which expands each sentence from one row to `beam_size` rows."""
        assert decoding.beam and decoding.length_penalty is not None
        self._model, self._decoding, self._length_penalty = model, decoding, decoding.length_penalty
        source, max_lengths, self._prefixes, self._uniform_samples = inputs
        self.steps, self.beam_size = steps, decoding.beam
        num_return_sequences = 1 if decoding.sample else decoding.nbest
        self.beams = ops.Beams.initialize(max_lengths, steps, self.beam_size, num_return_sequences)
        self.active_indices = torch.arange(len(max_lengths), device=max_lengths.device)  # sentences still in the batch
        self._is_finished = self.beams.status[:, ops.DONE]
        self._state = model.init_decoder_state(source, steps, len(max_lengths) * self.beam_size)
        self._tokens = torch.full_like(self.active_indices, BOS)
        self.run_step()

    def run_step(self) -> None:
        logits = self._model.decode_step(self._tokens, self._state)
        forced = self._get_forced_tokens(logits)
        tokens, parents = ops.beam_step(
            logits, self.active_indices, forced, self.beams, self._length_penalty, self._decoding.no_repeat_ngram
        )
        self._tokens = self._tokens.copy_(tokens) if tokens.shape == self._tokens.shape else tokens
        if self.beam_size > 1:
            self._state.reorder_state(parents)

    def find_finished(self) -> Tensor:
        """[len(active_indices)] int32: 1 for each finished sentence."""
        return self._is_finished.index_select(0, self.active_indices)

    def compact_batch(self, indices: Tensor) -> None:
        """Keeps the sentences `active_indices[indices]`."""
        rows = (indices[:, None] * self.beam_size + torch.arange(self.beam_size, device=indices.device)).view(-1)
        self.active_indices = self.active_indices.index_select(0, indices)
        self._tokens = self._tokens.index_select(0, rows)
        self._state.reorder_state(rows, indices)

    def compact_to(self, sentence_count: int) -> None:
        """Keeps all unfinished sentences, which must be at most `sentence_count`, and pads with finished ones."""
        self.compact_batch(self.find_finished().argsort(stable=True)[:sentence_count])

    def _get_forced_tokens(self, logits: Tensor) -> Tensor | None:
        """A sampled token is forced like a prefix token, so `beam_step` scores and finishes every kind of search."""
        if self._prefixes is None and self._uniform_samples is None:
            return None
        lengths = self.beams.status[self.active_indices, ops.LENGTH].long().clamp(max=self.steps - 1)
        forced = None if self._prefixes is None else self._prefixes[self.active_indices, lengths]
        if self._uniform_samples is None:
            return forced
        sequences = self.beams.sequences[self.active_indices, 0]
        is_banned = ops.get_banned_token_mask(sequences, lengths, logits.shape[1], self._decoding.no_repeat_ngram)
        uniform_samples = self._uniform_samples[self.active_indices, lengths]
        sampled = sample_tokens(logits.masked_fill(is_banned, -torch.inf), uniform_samples, self._decoding)
        return sampled if forced is None else forced.where(forced >= 0, sampled)
