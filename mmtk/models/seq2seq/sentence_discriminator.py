"""The discriminator of adversarial translation: an LSTM that classifies sentences as reference or generated."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmtk.models.seq2seq.lstm import Lstm
from mmtk.models.seq2seq.packed_sequences import PackedSequences
from mmtk.ops.packed_attention import unpack_sequences


class SentenceDiscriminator(nn.Module):
    def __init__(self, vocabulary_size: int, layers: int, hidden_size: int, bound: float, dtype: torch.dtype) -> None:
        super().__init__()
        self.embeddings = nn.Parameter(torch.randn(vocabulary_size, hidden_size))
        self.lstm, self.classifier = Lstm(hidden_size, hidden_size, layers), nn.Linear(hidden_size, 1)
        self._dtype = dtype
        self.lstm.initialize(bound)

    def forward(self, sentences: PackedSequences, scales: Tensor | None = None) -> Tensor:
        """Returns the logits of the reference class, [batch]. `scales`, [num_tokens], multiplies the embeddings."""
        embedded = functional.embedding(sentences.tokens, self.embeddings)
        embedded = embedded if scales is None else embedded * scales[:, None]
        inputs, _ = unpack_sequences(embedded.to(self._dtype), sentences.offsets)
        _, final_state = self.lstm.encode_padded(inputs, sentences.offsets.cu_seqlens.diff())
        return self.classifier(final_state.hidden[-1].float()).squeeze(1)
