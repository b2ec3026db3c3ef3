"""Captions to word and sentence vectors: a bidirectional LSTM for each language."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mmtk.models.gan.config import GanConfig
from mmtk.text.sentence_processor import clean_source
from mmtk.text.subword_tokenizer import EOS, PAD, SubwordTokenizer


class TextFeatures(NamedTuple):
    words: Tensor  # [batch, languages, tokens, text_dim]
    attention_mask: Tensor  # [batch, languages, tokens]; false on padding
    sentences: Tensor  # [batch, languages, text_dim]


def normalize_caption(caption: str) -> str:
    """Case and whitespace are irrelevant to the image."""
    return clean_source(caption).lower()


def tokenize_captions(subwords: SubwordTokenizer, captions: Sequence[Sequence[str]], max_tokens: int) -> np.ndarray:
    """Maps one list of captions per language to token ids, [batch, languages, max_tokens]. Each ends with EOS."""
    token_ids = np.full((len(captions[0]), len(captions), max_tokens), PAD, np.int32)
    for language, lines in enumerate(captions):
        for row, ids in zip(token_ids, subwords.encode([normalize_caption(line) for line in lines]), strict=True):
            truncated = [*ids[: max_tokens - 1], EOS]
            row[language, : len(truncated)] = truncated
    return token_ids


class TextEncoders(nn.Module):
    def __init__(self, config: GanConfig) -> None:
        super().__init__()
        self.languages = nn.ModuleList(_Encoder(config) for _ in range(config.languages))

    def forward(self, token_ids: Tensor) -> TextFeatures:
        """token_ids: [batch, languages, tokens]. Runs in float32, since a recurrence accumulates rounding errors."""
        with torch.autocast(token_ids.device.type, enabled=False):
            encoded = [encoder(token_ids[:, language]) for language, encoder in enumerate(self.languages)]
        words, sentences = (torch.stack(tensors, 1) for tensors in zip(*encoded, strict=True))
        return TextFeatures(words, token_ids != PAD, sentences)


class _Encoder(nn.Module):
    """Two LSTMs that both read the padding last. torch's PackedSequence would disable the fast CPU path."""

    def __init__(self, config: GanConfig) -> None:
        super().__init__()
        self.embedding = nn.Embedding(config.vocabulary_size, config.embedding_dim)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.dropout = nn.Dropout(config.text_dropout)
        self.forward_lstm = nn.LSTM(config.embedding_dim, config.text_dim // 2, batch_first=True)
        self.backward_lstm = nn.LSTM(config.embedding_dim, config.text_dim // 2, batch_first=True)

    def forward(self, token_ids: Tensor) -> tuple[Tensor, Tensor]:
        last_index = (token_ids != PAD).sum(1, keepdim=True) - 1
        reversed_indices = (last_index - torch.arange(token_ids.shape[1], device=token_ids.device)) % token_ids.shape[1]
        embedded = self.dropout(self.embedding(token_ids))
        forward_states = self.forward_lstm(embedded)[0]
        reversed_states = self.backward_lstm(_gather_steps(embedded, reversed_indices))[0]
        backward_states = _gather_steps(reversed_states, reversed_indices)
        sentences = torch.cat([_gather_steps(forward_states, last_index)[:, 0], backward_states[:, 0]], 1)
        return torch.cat([forward_states, backward_states], 2), sentences


def _gather_steps(states: Tensor, indices: Tensor) -> Tensor:
    return states.gather(1, indices[:, :, None].expand(-1, -1, states.shape[2]))
