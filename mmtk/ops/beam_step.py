"""One step of beam search: log-softmax, top-k and the beam update, without synchronizing with the device.

Candidates are selected in descending order until the beam is full. An EOS candidate is stored if it ranks in the top
`beam_size`, with its score divided by length ** length_penalty. A sentence is done once no unfinished beam can outscore
the finished ones; or once `beam_size` hypotheses have finished, one of them as the top candidate of its step.
"""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from mmtk.ops.native import Kernel
from mmtk.ops.self_check import CheckInputs
from mmtk.text.subword_tokenizer import EOS, PAD

LENGTH, MAX_LENGTH, FINISHED_COUNT, TOP_BEAM_FINISHED, DONE = range(5)


class Beams(NamedTuple):
    status: Tensor  # [sentence_count, 5] int32; the maximum length includes EOS, which is forced there
    scores: Tensor  # [sentence_count, beam_size]: log probabilities, minus infinity for an inactive beam
    sequences: Tensor  # [sentence_count, beam_size, max_steps] int32
    finished_scores: Tensor  # [sentence_count, num_return_sequences], in no order
    finished_sequences: Tensor  # [sentence_count, num_return_sequences, max_steps] int32: tokens, EOS, then PAD

    @classmethod
    def initialize(cls, max_lengths: Tensor, max_steps: int, beam_size: int, num_return_sequences: int) -> Self:
        sentence_count, device = len(max_lengths), max_lengths.device
        status = torch.zeros(sentence_count, 5, dtype=torch.int32, device=device)
        status[:, MAX_LENGTH] = max_lengths
        scores = torch.full((sentence_count, beam_size), -torch.inf, device=device)
        scores[:, 0] = 0
        return cls(
            status,
            scores,
            status.new_zeros(sentence_count, beam_size, max_steps),
            scores.new_full((sentence_count, num_return_sequences), -torch.inf),
            status.new_zeros(sentence_count, num_return_sequences, max_steps),
        )


def _fake_forward(
    _logits: Tensor, active_indices: Tensor, _forced_tokens: Any, _status: Tensor, scores: Tensor, *_: Any
) -> Any:
    return tuple(active_indices.new_empty(active_indices.shape[0] * scores.shape[1]) for _ in range(2))


KERNEL = Kernel(
    "beam_step(Tensor logits, Tensor active_indices, Tensor? forced_tokens, Tensor(a!) status,"
    " Tensor(b!) scores, Tensor(c!) sequences, Tensor(d!) finished_scores, Tensor(e!) finished_sequences,"
    " float length_penalty, int no_repeat_ngram_size) -> (Tensor, Tensor)",
    _fake_forward,
)


def beam_step(
    logits: Tensor,
    active_indices: Tensor,
    forced_tokens: Tensor | None,
    beams: Beams,
    length_penalty: float,
    no_repeat_ngram_size: int,
) -> tuple[Tensor, Tensor]:
    """Updates `beams`. Returns each beam's new token and its parent row in `logits`, both [active * beam_size].

    logits: [active * beam_size, vocab_size], or [active, vocab_size] on the first step
    active_indices: [active] int64, the distinct sentences that `logits` covers
    forced_tokens: [active] int64, the only token allowed for each sentence, or -1
    no_repeat_ngram_size: n-grams of this size may occur only once; 0 disables the constraint
    """
    if KERNEL.is_available_for(logits):
        return KERNEL.op(logits, active_indices, forced_tokens, *beams, length_penalty, no_repeat_ngram_size)
    return beam_step_reference(logits, active_indices, forced_tokens, beams, length_penalty, no_repeat_ngram_size)


def get_banned_token_mask(sequences: Tensor, lengths: Tensor, vocab_size: int, no_repeat_ngram_size: int) -> Tensor:
    """[rows, vocab_size] bool: special tokens, EOS on the first step, and tokens that would repeat an n-gram."""
    banned = torch.zeros(len(sequences), vocab_size, dtype=torch.bool, device=sequences.device)
    if 0 < no_repeat_ngram_size <= sequences.shape[1]:
        ngrams = sequences.long().unfold(1, no_repeat_ngram_size, 1)  # [rows, positions, n]
        indices = torch.arange(sequences.shape[1], device=sequences.device)
        suffix_indices = lengths[:, None] - no_repeat_ngram_size + 1 + indices[: no_repeat_ngram_size - 1]
        suffix = sequences.gather(1, suffix_indices.clamp(0, len(indices) - 1))
        is_generated = indices[: ngrams.shape[1]] + no_repeat_ngram_size <= lengths[:, None]
        repeats = (ngrams[..., :-1] == suffix[:, None]).all(2) & is_generated
        banned.scatter_(1, ngrams[..., -1].where(repeats, PAD), True)
    banned[:, :EOS] = True
    banned[:, EOS] = lengths == 0
    return banned


def beam_step_reference(
    logits: Tensor,
    active_indices: Tensor,
    forced_tokens: Tensor | None,
    beams: Beams,
    length_penalty: float,
    no_repeat_ngram_size: int,
) -> tuple[Tensor, Tensor]:
    status, scores, sequences, finished_scores, finished_sequences = (tensor[active_indices] for tensor in beams)
    beam_size, beams_per_sentence, vocab_size = scores.shape[1], len(logits) // len(active_indices), logits.shape[1]
    lengths, max_lengths, was_done = status[:, LENGTH].long(), status[:, MAX_LENGTH], status[:, DONE] > 0

    banned = get_banned_token_mask(
        sequences[:, :beams_per_sentence].flatten(0, 1),
        lengths.repeat_interleave(beams_per_sentence),
        vocab_size,
        no_repeat_ngram_size,
    ).unflatten(0, (-1, beams_per_sentence))
    required_tokens = torch.where(lengths + 1 >= max_lengths, EOS, -1 if forced_tokens is None else forced_tokens)
    is_other_token = torch.arange(vocab_size, device=active_indices.device) != required_tokens[:, None, None]
    banned = torch.where(required_tokens[:, None, None] < 0, banned, is_other_token)
    total_scores = scores[:, :beams_per_sentence, None] + logits.float().log_softmax(1).view_as(banned)
    total_scores = total_scores.masked_fill(banned | was_done[:, None, None], -torch.inf).flatten(1)
    padding = max(0, 2 * beam_size - total_scores.shape[1])
    total_scores = torch.nn.functional.pad(total_scores, (0, padding), value=-torch.inf)
    top_scores, indices = total_scores.topk(2 * beam_size)  # at most `beam_size` of them end the sentence
    indices = indices.where(top_scores > -torch.inf, PAD)
    parents, tokens = indices // vocab_size, indices % vocab_size
    is_next = torch.arange(sequences.shape[2], device=active_indices.device) == lengths[:, None, None]
    extended = sequences.take_along_dim(parents[..., None], 1).where(~is_next, tokens[..., None].int())

    is_eos = tokens == EOS
    eos_scores = (top_scores / (lengths[:, None] + 1) ** length_penalty).where(is_eos, -torch.inf)[:, :beam_size]
    finished_scores, order = torch.cat([finished_scores, eos_scores], 1).sort(dim=1, descending=True, stable=True)
    num_return_sequences = finished_sequences.shape[1]
    finished_scores, order = finished_scores[:, :num_return_sequences], order[:, :num_return_sequences, None]
    finished_sequences = torch.cat([finished_sequences, extended[:, :beam_size]], 1).take_along_dim(order, 1)

    unfinished_indices = is_eos.int().argsort(dim=1, stable=True)[:, :beam_size]
    scores = top_scores.gather(1, unfinished_indices)
    status[:, LENGTH] += ~was_done
    status[:, FINISHED_COUNT] += is_eos[:, :beam_size].sum(1)
    status[:, TOP_BEAM_FINISHED] |= is_eos[:, 0]
    has_enough = (status[:, FINISHED_COUNT] >= beam_size) & (status[:, TOP_BEAM_FINISHED] > 0)
    status[:, DONE] = has_enough | (scores[:, 0] / max_lengths**length_penalty <= finished_scores[:, -1])
    sequences = extended.take_along_dim(unfinished_indices[..., None], 1)
    for tensor, update in zip(beams, (status, scores, sequences, finished_scores, finished_sequences), strict=True):
        tensor[active_indices] = update
    first_rows = torch.arange(len(active_indices), device=active_indices.device)[:, None] * beams_per_sentence
    parent_rows = first_rows + parents.gather(1, unfinished_indices)
    return tokens.gather(1, unfinished_indices).flatten(), parent_rows.flatten()


@KERNEL.register_check()
def _check_beam_step(case: CheckInputs) -> list[Tensor]:
    beams, active_indices = case.upload(Beams.initialize(torch.tensor([3, 3]), 3, 2, 1)), case.upload(torch.arange(2))
    for row_count in (2, 4, 4):
        logits = case.draw(row_count, 264).detach()
        if case.is_kernel:
            KERNEL.op(logits, active_indices, None, *beams, 1.0, 0)
        else:
            beam_step_reference(logits, active_indices, None, beams, 1.0, 0)
    return [beams.status, beams.finished_scores, beams.finished_sequences]
