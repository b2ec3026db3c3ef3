"""The Transformer, with optional cross-attention to image features (encoder) and to BERT (all layers)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmtk.devices import cpu_supports_simd
from mmtk.models.seq2seq.base import MAX_POSITIONS, AttentionMaps, Seq2SeqModel
from mmtk.models.seq2seq.layers import (
    AddLayerNorm,
    Attend,
    BertFusionAttention,
    CrossAttention,
    FastModule,
    FeedForward,
    Linear,
    ResidualState,
    SelfAttention,
    build_sinusoidal_positions,
)
from mmtk.models.seq2seq.packed_sequences import EncoderInput, PackedFeatures, PackedSequences
from mmtk.ops.decode_attention import (
    CROSS_ATTENTION_KERNEL,
    SELF_ATTENTION_KERNEL,
    decode_cross_attention,
    decode_self_attention,
    supports_head_dim,
)
from mmtk.ops.packed_attention import SequenceOffsets, compute_attention_weights, packed_attention


@dataclass(frozen=True)
class TransformerConfig:
    vocabulary_size: int
    layers: int  # in the encoder, and again in the decoder
    hidden_size: int
    feed_forward_size: int
    heads: int
    post_norm: bool = False
    image_feature_dim: int = 0  # 0 for a text-only model
    bert_feature_dim: int = 0  # 0 without BERT fusion


class TransformerLayer(FastModule):
    """Self-attention, optional cross-attention (to the source in a decoder, an image in an encoder), feed-forward.

    BERT is fused with the attention to the source: self-attention in an encoder, cross-attention in a decoder.
    """

    def __init__(
        self, config: TransformerConfig, norm: Callable[[], AddLayerNorm], drop_net: float, is_decoder: bool
    ) -> None:
        super().__init__()
        hidden_size, bert_dim, self._is_decoder = config.hidden_size, config.bert_feature_dim, is_decoder
        self.self_attention = SelfAttention(norm(), hidden_size)
        self.cross_attention = CrossAttention(norm(), hidden_size) if is_decoder or config.image_feature_dim else None
        self.feed_forward = FeedForward(norm(), hidden_size, config.feed_forward_size)
        self.bert = BertFusionAttention(hidden_size, bert_dim, drop_net) if bert_dim else None

    def forward(
        self, stream: ResidualState, to_self: Attend, to_context: Attend | None, to_bert: Attend | None
    ) -> ResidualState:
        if to_bert and self.bert and not self._is_decoder:
            stream = self.bert.fuse(self.self_attention, stream, to_self, to_bert)
        else:
            stream = self.self_attention(stream, to_self)
        if to_bert and self.bert and self._is_decoder:
            assert self.cross_attention and to_context
            stream = self.bert.fuse(self.cross_attention, stream, to_context, to_bert)
        elif self.cross_attention:
            # Without keys the sublayer adds zeros; a post-norm model still needs its norm.
            stream = self.cross_attention(stream, to_context or torch.zeros_like)
        return self.feed_forward(stream)

    def project_cross_kv(self, contexts: list[PackedFeatures]) -> list[Tensor]:
        pairs = zip((self.cross_attention, self.bert), contexts, strict=False)
        return [attention.kv_proj(context.features) for attention, context in pairs if attention]


class EncoderOutput(NamedTuple):
    hidden_states: PackedFeatures
    bert_features: PackedFeatures | None


@dataclass
class DecoderState:
    cross_kv: list[list[Tensor]]  # per layer, [num_tokens, 2 * hidden_size] for the source and, if fused, BERT
    kv_cache: list[Tensor]  # per layer, [max_steps, max_hypotheses, 2 * hidden_size]
    encoder_ranges: Tensor  # [1 or 2, batch, 2]: each sentence's row range in each cross_kv tensor
    cache_indirection: Tensor  # [num_hypotheses, max_steps]
    position: Tensor  # [1]

    def reorder_state(self, indices: Tensor, sentence_indices: Tensor | None = None) -> None:
        """Moves only indices; in place if the number of hypotheses is unchanged, for CUDA graph replay."""
        if sentence_indices is not None:
            self.encoder_ranges = self.encoder_ranges.index_select(1, sentence_indices)
        reordered = self.cache_indirection.index_select(0, indices)
        is_same_shape = reordered.shape == self.cache_indirection.shape
        self.cache_indirection = self.cache_indirection.copy_(reordered) if is_same_shape else reordered


class Transformer(Seq2SeqModel[EncoderOutput]):
    positions: Tensor

    def __init__(self, config: TransformerConfig, dropout: float = 0.0, drop_net: float = 0.0) -> None:
        super().__init__()
        self.config = config
        norm = partial(AddLayerNorm, config.hidden_size, dropout, config.post_norm)
        self.lm_head = Linear(config.hidden_size, config.vocabulary_size)  # tied to the embedding of both languages
        self.register_buffer("positions", None, persistent=False)
        self._compute_positions()
        self.register_load_state_dict_post_hook(Transformer._compute_positions)
        self.encoder, self.decoder = (
            nn.ModuleList(TransformerLayer(config, norm, drop_net, is_decoder) for _ in range(config.layers))
            for is_decoder in (False, True)
        )
        self.encoder_norm, self.decoder_norm = norm(), norm()
        if config.image_feature_dim:
            self.image_proj, self.image_norm = Linear(config.image_feature_dim, config.hidden_size), norm()

    def initialize(self) -> Self:
        """Separate from `__init__`, so that loading a model skips it."""
        for module in self.modules():
            if isinstance(module, Linear):
                nn.init.xavier_uniform_(module.weight, gain=0.7)
        nn.init.normal_(self.lm_head.weight, std=self.config.hidden_size**-0.5)
        for layer in _get_layers(self.encoder):
            if layer.cross_attention:  # zero output, so adding images preserves a text-only model's results
                nn.init.zeros_(layer.cross_attention.out_proj.weight)
        return self

    def get_image_parameters(self) -> list[nn.Parameter]:
        if not self.config.image_feature_dim:
            return []
        modules = [self.image_proj, self.image_norm, *(layer.cross_attention for layer in _get_layers(self.encoder))]
        return [weight for module in modules if module for weight in module.parameters()]

    def get_int8_activation_dtype(self) -> torch.dtype:
        """float16 adds no error to int8's, and halves the memory traffic of the keys and logits."""
        return torch.float16 if cpu_supports_simd() else torch.float32

    def encode(self, source: EncoderInput, maps: AttentionMaps | None = None) -> EncoderOutput:
        (tokens, positions, offsets), image, bert = source
        stream, to_self = self._embed(tokens, positions), self._bind_self_attention(offsets, causal=False)
        if image:
            projected = self.image_norm(ResidualState(self.image_proj(image.features.to(self.activation_dtype))))[0]
            image = image._replace(features=projected)
        bert = bert and bert._replace(features=bert.features.to(self.activation_dtype))
        image_maps = maps.image_regions if maps else None
        for layer in _get_layers(self.encoder):
            to_image = self._bind_cross_attention(offsets, layer.cross_attention, image, image_maps)
            stream = layer(stream, to_self, to_image, self._bind_cross_attention(offsets, layer.bert, bert))
        return EncoderOutput(PackedFeatures(self.encoder_norm(stream)[0], offsets), bert)

    def decode(
        self, encoded: EncoderOutput, decoder_input: PackedSequences, maps: AttentionMaps | None = None
    ) -> Tensor:
        tokens, positions, offsets = decoder_input
        stream, to_self = self._embed(tokens, positions), self._bind_self_attention(offsets, causal=True)
        source_maps = maps.source_tokens if maps else None
        for layer in _get_layers(self.decoder):
            to_source = self._bind_cross_attention(offsets, layer.cross_attention, encoded.hidden_states, source_maps)
            to_bert = self._bind_cross_attention(offsets, layer.bert, encoded.bert_features)
            stream = layer(stream, to_self, to_source, to_bert)
        return self.decoder_norm(stream)[0]

    def get_final_states(self, encoded: EncoderOutput) -> Tensor:
        return encoded.hidden_states.features.index_select(0, encoded.hidden_states.offsets.cu_seqlens[1:] - 1)

    def init_decoder_state(self, source: EncoderInput, max_steps: int, max_hypotheses: int) -> DecoderState:
        contexts = list(filter(None, self.encode(source)))
        offsets = torch.stack([context.offsets.cu_seqlens for context in contexts])
        cache_shape = (max_steps, max_hypotheses, 2 * self.config.hidden_size)
        return DecoderState(
            cross_kv=[layer.project_cross_kv(contexts) for layer in _get_layers(self.decoder)],
            kv_cache=[contexts[0].features.new_empty(cache_shape) for _ in self.decoder],
            encoder_ranges=torch.stack([offsets[:, :-1], offsets[:, 1:]], 2),
            cache_indirection=offsets.new_zeros(offsets.shape[1] - 1, max_steps),
            position=offsets.new_zeros(1, dtype=torch.int64),
        )

    def decode_step(self, tokens: Tensor, state: DecoderState) -> Tensor:
        stream, heads, ranges = self._embed(tokens, state.position), self.config.heads, state.encoder_ranges.unbind()
        attend_to_cache = partial(
            decode_self_attention, cache_indirection=state.cache_indirection, position=state.position, num_heads=heads
        )
        attend_to_keys = partial(decode_cross_attention, num_heads=heads)
        for layer, cache, cross_kv in zip(self.decoder, state.kv_cache, state.cross_kv, strict=True):
            to_self = partial(attend_to_cache, kv_cache=cache)
            to_source = partial(attend_to_keys, key_values=cross_kv[0], encoder_ranges=ranges[0])
            to_bert = partial(attend_to_keys, key_values=cross_kv[1], encoder_ranges=ranges[1]) if ranges[1:] else None
            stream = layer(stream, to_self, to_source, to_bert)
        state.position += 1
        return self.lm_head(self.decoder_norm(stream)[0])

    def supports_graph_capture(self) -> bool:
        """The attention references synchronize with the device."""
        kernels = (SELF_ATTENTION_KERNEL, CROSS_ATTENTION_KERNEL)
        has_kernels = all(kernel.is_available_for(self.positions) for kernel in kernels)
        return has_kernels and supports_head_dim(self.config.hidden_size, self.config.heads)

    def get_cache_elements_per_token(self) -> int:
        """Each layer's key and value, plus a fraction of the logits, activations and BERT features."""
        config = self.config
        return 2 * config.hidden_size * config.layers + (config.vocabulary_size + config.bert_feature_dim) // 4

    def _compute_positions(self, *_: object) -> None:
        """`positions` is not stored, so a network that is built on the meta device computes it once it is loaded."""
        if self.positions is None and not self.lm_head.weight.is_meta:
            self.positions = build_sinusoidal_positions(MAX_POSITIONS, self.config.hidden_size)

    def _embed(self, tokens: Tensor, positions: Tensor) -> ResidualState:
        token_embeddings = functional.embedding(tokens, self.lm_head.weight)
        embedded = self.positions.index_select(0, positions).add(token_embeddings, alpha=self.config.hidden_size**0.5)
        return ResidualState(embedded.to(self.activation_dtype))

    def _bind_self_attention(self, offsets: SequenceOffsets, causal: bool) -> Attend:
        return lambda projected: packed_attention(projected, None, offsets, offsets, self.config.heads, causal)

    def _bind_cross_attention(
        self,
        offsets: SequenceOffsets,
        attention: CrossAttention | None,
        context: PackedFeatures | None,
        maps: list[Tensor] | None = None,
    ) -> Attend | None:
        if not (attention and context):
            return None

        def attend(queries: Tensor) -> Tensor:
            key_values = attention.kv_proj(context.features)  # computed lazily, since drop-net may skip this branch
            if maps is not None:
                maps.append(compute_attention_weights(queries, key_values, offsets, context.offsets, self.config.heads))
            return packed_attention(queries, key_values, offsets, context.offsets, self.config.heads)

        return attend


def _get_layers(stack: nn.ModuleList) -> list[TransformerLayer]:
    return list(stack)  # type: ignore[arg-type]
