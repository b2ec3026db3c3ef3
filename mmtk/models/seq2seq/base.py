"""The interface of a translation network, for training and search."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from mmtk.models.seq2seq.layers import FastModule, Linear
from mmtk.models.seq2seq.packed_sequences import EncoderInput, PackedSequences

MAX_POSITIONS = 1024


@dataclass
class AttentionMaps:
    """Each layer's attention weights: [target tokens, source length] and [source tokens, num_regions]."""

    source_tokens: list[Tensor] = field(default_factory=list)
    image_regions: list[Tensor] = field(default_factory=list)


class Seq2SeqModel[Encoded](nn.Module, ABC):
    """Teacher forcing uses `encode` and `decode`; search uses `init_decoder_state` and `decode_step`."""

    config: Any  # the dataclass that the network was built from
    lm_head: Linear  # from the decoder's states to logits
    activation_dtype = torch.float32
    uses_bert_as_input = False  # whether BERT's hidden states replace the source embeddings

    def forward(
        self, source: EncoderInput, decoder_input: PackedSequences, maps: AttentionMaps | None = None
    ) -> Tensor:
        return self.decode(self.encode(source, maps), decoder_input, maps)

    @abstractmethod
    def encode(self, source: EncoderInput, maps: AttentionMaps | None = None) -> Encoded: ...

    @abstractmethod
    def decode(self, encoded: Encoded, decoder_input: PackedSequences, maps: AttentionMaps | None = None) -> Tensor:
        """Returns the input of `lm_head`, one row per token of `decoder_input`."""

    @abstractmethod
    def get_final_states(self, encoded: Encoded) -> Tensor:
        """The encoder's last hidden state of each sentence, [batch, hidden_size]."""

    @abstractmethod
    def init_decoder_state(self, source: EncoderInput, max_steps: int, max_hypotheses: int) -> Any:
        """Starts with one hypothesis per sentence, and allocates for `max_hypotheses` over `max_steps`."""

    @abstractmethod
    def decode_step(self, tokens: Tensor, state: Any) -> Tensor:
        """Maps one token per hypothesis to the next token's logits, [num_hypotheses, vocabulary_size]."""

    @abstractmethod
    def supports_graph_capture(self) -> bool: ...

    @abstractmethod
    def get_cache_elements_per_token(self) -> int:
        """Tensor elements per hypothesis and step, from which search derives its batch size."""

    def get_image_parameters(self) -> list[nn.Parameter]:
        return []

    def prepare_for_inference(self, dtype: torch.dtype) -> Self:
        self.activation_dtype = self.get_int8_activation_dtype() if dtype == torch.int8 else dtype
        for module in self.modules():
            if isinstance(module, FastModule):
                module.prepare_for_inference(dtype)
        return self.eval()

    def get_int8_activation_dtype(self) -> torch.dtype:
        return torch.float32
