"""Inverse-CDF token sampling from precomputed uniform samples, so that results do not depend on batching."""

import torch
from torch import Tensor

from mmtk.search.config import Decoding


def sample_tokens(logits: Tensor, uniform_samples: Tensor, decoding: Decoding) -> Tensor:
    """logits: [rows, vocabulary_size]; uniform_samples: [rows] in [0, 1). Applies temperature, top-k, then top-p."""
    candidates = None
    if decoding.top_k or decoding.top_p < 1:
        logits, candidates = logits.topk(min(decoding.top_k or logits.shape[1], logits.shape[1]))
    cumulative = (logits.float() / decoding.temperature).softmax(1).cumsum(1)
    total = cumulative[:, -1:]
    if decoding.top_p < 1:  # the smallest set of tokens with that probability mass
        total = cumulative.gather(1, _find_threshold_index(cumulative, total * decoding.top_p))
    # The threshold is in (0, total], so a token with zero probability is never selected.
    sampled = _find_threshold_index(cumulative, (1 - uniform_samples[:, None]) * total)
    return (sampled if candidates is None else candidates.gather(1, sampled)).squeeze(1)


def _find_threshold_index(cumulative: Tensor, threshold: Tensor) -> Tensor:
    """The first index at which `cumulative` reaches `threshold`. Clamped, since a row of NaNs has none."""
    return torch.searchsorted(cumulative, threshold).clamp(max=cumulative.shape[1] - 1)
