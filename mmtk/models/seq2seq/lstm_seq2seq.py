"""The LSTM encoder-decoder, with Luong's global dot attention or Bahdanau's additive one."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmtk.models.seq2seq.base import AttentionMaps, Seq2SeqModel
from mmtk.models.seq2seq.layers import Linear, cache_weight_casts
from mmtk.models.seq2seq.lstm import Lstm, LstmState
from mmtk.models.seq2seq.packed_sequences import EncoderInput, PackedSequences
from mmtk.ops.packed_attention import pack_sequences, unpack_sequences

_PADDING_SCORE = -1e4  # within float16's range
# The output bias is stored as the weights of constant features, so that the loss and int8 need only a matrix.
_BIAS_FEATURES = 8


@dataclass(frozen=True)
class LstmConfig:
    vocabulary_size: int
    layers: int  # in the encoder, and again in the decoder
    hidden_size: int
    attention: Literal["dot", "additive"]
    bidirectional: bool = False  # adds the states of a second encoder that reads in the opposite direction
    reverse_source: bool = False
    bert_feature_dim: int = 0  # if not 0, BERT's states are the source's embeddings


class _EncoderOutput(NamedTuple):
    keys: Tensor  # [batch, max_seqlen, hidden_size]
    values: Tensor
    attention_bias: Tensor  # [batch, 1, max_seqlen], added to the scores


class Encoded(NamedTuple):
    output: _EncoderOutput
    final_state: LstmState


@dataclass
class LstmDecoderState:
    """A sentence's hypotheses are adjacent and share its `encoder_output`, which changes only on compaction."""

    encoder_output: _EncoderOutput
    lstm: LstmState

    def reorder_state(self, indices: Tensor, sentence_indices: Tensor | None = None) -> None:
        if sentence_indices is not None:
            selected = (tensor.index_select(0, sentence_indices) for tensor in self.encoder_output)
            self.encoder_output = _EncoderOutput(*selected)
        if len(indices) == self.lstm.hidden.shape[1]:  # in place, for CUDA graph replay
            for tensor in self.lstm:
                tensor.copy_(tensor.index_select(1, indices))
        else:
            self.lstm = LstmState(*(tensor.index_select(1, indices) for tensor in self.lstm))


class LstmSeq2Seq(Seq2SeqModel[Encoded]):
    """Dot attention runs after each decoder step. Additive attention runs before it, and its context is an input."""

    def __init__(self, config: LstmConfig, dropout: float = 0.0) -> None:
        super().__init__()
        self.config, self.dropout, self.uses_bert_as_input = config, dropout, config.bert_feature_dim > 0
        size, self._is_additive = config.hidden_size, config.attention == "additive"
        self.embeddings = nn.Parameter(torch.empty(config.vocabulary_size, size))  # shared by both languages
        self.encoders = nn.ModuleList(Lstm(size, size, config.layers, dropout) for _ in range(1 + config.bidirectional))
        self.decoder = Lstm(size * (1 + self._is_additive), size, config.layers, dropout)
        self.combine, self.lm_head = Linear(2 * size, size), Linear(size + _BIAS_FEATURES, config.vocabulary_size)
        if config.bert_feature_dim:
            self.bert_proj = Linear(config.bert_feature_dim, size)
        if self._is_additive:
            self.key_proj, self.query_proj = Linear(size, size), Linear(size, size)
            self.energy = nn.Parameter(torch.empty(size))

    def initialize(self, bound: float, token_counts: Tensor) -> Self:
        """LSTM weights are uniform in [-bound, bound]. The output bias is the log of the target `token_counts`.

        Without that prior, the network learns it by saturating its last tanh, and recovers slowly.
        """
        for module in self.children():
            if isinstance(module, Linear):
                nn.init.xavier_uniform_(module.weight)
        for module in self.modules():
            if isinstance(module, Lstm):
                module.initialize(bound)
        nn.init.normal_(self.embeddings)
        prior = (token_counts + 1.0).log()
        self.lm_head.weight.data[:, -_BIAS_FEATURES:] = (prior - prior.mean())[:, None] / _BIAS_FEATURES
        if self._is_additive:
            nn.init.normal_(self.energy, std=self.config.hidden_size**-0.5)
        return self

    def encode(self, source: EncoderInput, maps: AttentionMaps | None = None) -> Encoded:
        if source.bert_features and self.uses_bert_as_input:
            embedded = self._apply_dropout(self.bert_proj(source.bert_features.features.to(self.activation_dtype)))
            offsets = source.bert_features.offsets
        else:
            embedded, offsets = self._embed(source.source_tokens.tokens), source.source_tokens.offsets
        inputs, valid_mask = unpack_sequences(embedded, offsets)
        lengths = offsets.cu_seqlens.diff()
        outputs = [
            encoder.encode_padded(inputs, lengths, backwards=self.config.reverse_source != bool(index))
            for index, encoder in enumerate(cast(list[Lstm], self.encoders))
        ]
        values, state = outputs[0]
        for other_values, other_state in outputs[1:]:
            values, state = values + other_values, LstmState(*map(torch.add, state, other_state))
        keys = self.key_proj(values.flatten(0, 1)).view_as(values) if self._is_additive else values
        return Encoded(_EncoderOutput(keys, values, (~valid_mask[:, None] * _PADDING_SCORE).to(values.dtype)), state)

    def decode(self, encoded: Encoded, decoder_input: PackedSequences, maps: AttentionMaps | None = None) -> Tensor:
        tokens, _, offsets = decoder_input
        inputs = unpack_sequences(self._embed(tokens), offsets)[0]
        if self._is_additive:
            state, step_outputs = encoded.final_state, []
            with cache_weight_casts(self, inputs.dtype):
                for step_inputs in inputs.unbind(1):
                    state, context, weights = self._run_step(step_inputs, state, encoded.output)
                    step_outputs.append((state.hidden[-1], context, weights))
            hidden, context, weights = (torch.stack(tensors, 1) for tensors in zip(*step_outputs, strict=True))
        else:
            hidden, _ = self.decoder(inputs, encoded.final_state)
            context, weights = self._attend(hidden.flatten(0, 1), encoded.output)
            context, weights = context.view_as(hidden), weights.unflatten(0, hidden.shape[:2])
        if maps is not None:
            maps.source_tokens.append(pack_sequences(weights.float(), offsets, len(tokens)))
        return self._compute_output(pack_sequences(torch.cat([hidden, context], 2), offsets, len(tokens)))

    def get_final_states(self, encoded: Encoded) -> Tensor:
        return encoded.final_state.hidden[-1]

    def init_decoder_state(self, source: EncoderInput, max_steps: int, max_hypotheses: int) -> LstmDecoderState:
        return LstmDecoderState(*self.encode(source))

    def decode_step(self, tokens: Tensor, state: LstmDecoderState) -> Tensor:
        next_state, context, _ = self._run_step(self._embed(tokens), state.lstm, state.encoder_output)
        for tensor, updated in zip(state.lstm, next_state, strict=True):
            tensor.copy_(updated)
        return self.lm_head(self._compute_output(torch.cat([next_state.hidden[-1], context], 1)))

    def supports_graph_capture(self) -> bool:
        return True

    def get_cache_elements_per_token(self) -> int:
        return 2 * self.config.hidden_size + self.config.vocabulary_size // 4

    def _run_step(self, embedded: Tensor, state: LstmState, source: _EncoderOutput) -> tuple[LstmState, Tensor, Tensor]:
        if self._is_additive:
            context, weights = self._attend(state.hidden[-1], source)
            return self.decoder.step(torch.cat([embedded, context], 1), state), context, weights
        state = self.decoder.step(embedded, state)
        return state, *self._attend(state.hidden[-1], source)

    def _attend(self, hidden: Tensor, source: _EncoderOutput) -> tuple[Tensor, Tensor]:
        """Returns the context and the weights, [rows, max_seqlen]. `hidden` has equally many rows per sentence."""
        batch_shape = (len(source.keys), -1)
        if self._is_additive:
            queries = self.query_proj(hidden).unflatten(0, batch_shape)
            scores = (queries[:, :, None] + source.keys[:, None]).tanh_() @ self.energy.to(hidden.dtype)
        else:
            scores = hidden.unflatten(0, batch_shape) @ source.keys.mT
        weights = (scores + source.attention_bias).softmax(2)
        return (weights @ source.values).flatten(0, 1), weights.flatten(0, 1)

    def _embed(self, tokens: Tensor) -> Tensor:
        return self._apply_dropout(functional.embedding(tokens, self.embeddings).to(self.activation_dtype))

    def _compute_output(self, hidden_and_context: Tensor) -> Tensor:
        combined = self._apply_dropout(self.combine(hidden_and_context).tanh())
        return functional.pad(combined, (0, _BIAS_FEATURES), value=1.0)

    def _apply_dropout(self, states: Tensor) -> Tensor:
        return functional.dropout(states, self.dropout, self.training)
