"""Attention over sentences that are packed end to end, so that padding costs no computation."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mmtk.ops.decode_attention import supports_head_dim
from mmtk.ops.native import Kernel
from mmtk.ops.self_check import CheckInputs

# The kernels are tuned for short sequences. Above this mean key length, SDPA is used.
_MAX_MEAN_LENGTH = 128


class SequenceOffsets(NamedTuple):
    """Sequence s occupies rows cu_seqlens[s] to cu_seqlens[s + 1]. Rows after the last offset are padding."""

    cu_seqlens: Tensor  # [sentences + 1] int32, from 0
    max_seqlen: int  # an upper bound on the sequence lengths


def _fake_forward(
    queries: Tensor, key_values: Tensor | None, _q: Tensor, _k: Tensor, num_heads: int, _causal: bool
) -> Any:
    rows, hidden_size = queries.shape[0], _get_hidden_size(queries, key_values)
    return queries.new_empty(rows, hidden_size), queries.new_empty(rows, num_heads, dtype=torch.float32)


def _fake_backward(
    _grad_output: Tensor, output: Tensor, _: Tensor, queries: Tensor, key_values: Tensor | None, *_rest: Any
) -> Any:
    key_rows = 0 if key_values is None else key_values.shape[0]
    return torch.empty_like(queries), output.new_empty(key_rows, 2 * output.shape[1])


_INPUTS = (
    "Tensor queries, Tensor? key_values, Tensor query_cu_seqlens, Tensor key_cu_seqlens, int num_heads, bool causal"
)
KERNEL = Kernel(f"packed_attention({_INPUTS}) -> (Tensor, Tensor)", _fake_forward)
_BACKWARD = Kernel(
    f"packed_attention_backward(Tensor grad_output, Tensor output, Tensor logsumexp, {_INPUTS}) -> (Tensor, Tensor)",
    _fake_backward,
)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:4])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.settings, ctx.has_key_values = inputs[4:], inputs[1] is not None


def _backward(ctx: Any, grad_output: Tensor, _: None) -> tuple[Tensor | None, ...]:
    grad_queries, grad_key_values = _BACKWARD.op(grad_output.contiguous(), *ctx.saved_tensors, *ctx.settings)
    return grad_queries, grad_key_values if ctx.has_key_values else None, None, None, None, None


KERNEL.register_backward(_backward, _setup_context)


def packed_attention(
    queries: Tensor,
    key_values: Tensor | None,
    query_offsets: SequenceOffsets,
    key_offsets: SequenceOffsets,
    num_heads: int,
    causal: bool = False,
) -> Tensor:
    """Each sentence's queries attend to its keys. Padding, and a sentence with no keys, gives zeros.

    queries: [rows, hidden_size], with key_values: [key rows, 2 * hidden_size] of keys and values;
    or [rows, 3 * hidden_size] holding queries, keys and values, with key_values=None.
    """
    key_rows = len(queries if key_values is None else key_values)
    is_short = key_rows <= _MAX_MEAN_LENGTH * (len(key_offsets.cu_seqlens) - 1)
    is_supported_dtype = not queries.is_cuda or queries.dtype != torch.float32  # tensor cores multiply 16-bit numbers
    is_supported = is_supported_dtype and supports_head_dim(_get_hidden_size(queries, key_values), num_heads)
    if KERNEL.is_available_for(queries) and is_short and is_supported:
        return KERNEL.op(queries, key_values, query_offsets.cu_seqlens, key_offsets.cu_seqlens, num_heads, causal)[0]
    return packed_attention_reference(queries, key_values, query_offsets, key_offsets, num_heads, causal)


def packed_attention_reference(
    queries: Tensor,
    key_values: Tensor | None,
    query_offsets: SequenceOffsets,
    key_offsets: SequenceOffsets,
    num_heads: int,
    causal: bool = False,
) -> Tensor:
    padded_queries, keys, values, attention_mask = _pad_inputs(
        queries, key_values, query_offsets, key_offsets, num_heads, causal
    )
    has_keys = attention_mask.any(-1, keepdim=True)
    context = functional.scaled_dot_product_attention(padded_queries, keys, values, attention_mask | ~has_keys)
    return pack_sequences((context * has_keys).transpose(1, 2).flatten(2), query_offsets, len(queries))


def compute_attention_weights(
    queries: Tensor, key_values: Tensor, query_offsets: SequenceOffsets, key_offsets: SequenceOffsets, num_heads: int
) -> Tensor:
    """[rows, key_offsets.max_seqlen], as the mean over the heads."""
    padded_queries, keys, _, attention_mask = _pad_inputs(
        queries.float(), key_values.float(), query_offsets, key_offsets, num_heads, False
    )
    scores = (padded_queries @ keys.mT * keys.shape[-1] ** -0.5).masked_fill(~attention_mask, -torch.inf)
    return pack_sequences(scores.softmax(-1).masked_fill(~attention_mask, 0).mean(1), query_offsets, len(queries))


def _get_hidden_size(queries: Tensor, key_values: Tensor | None) -> int:
    return queries.shape[1] // (3 if key_values is None else 1)


def _pad_inputs(
    queries: Tensor,
    key_values: Tensor | None,
    query_offsets: SequenceOffsets,
    key_offsets: SequenceOffsets,
    num_heads: int,
    causal: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Queries, keys and values as [sentences, num_heads, max_seqlen, head_dim], and the attention mask."""

    def unpack_heads(rows: Tensor, sequence_offsets: SequenceOffsets) -> tuple[Tensor, Tensor]:
        padded, valid_mask = unpack_sequences(rows, sequence_offsets)
        return padded.unflatten(2, (num_heads, -1)).transpose(1, 2), valid_mask

    query_rows, keys, values = queries.chunk(3, 1) if key_values is None else (queries, *key_values.chunk(2, 1))
    keys, key_mask = unpack_heads(keys, key_offsets)
    attention_mask = key_mask[:, None, None].expand(-1, 1, query_offsets.max_seqlen, -1)
    padded_queries, values = unpack_heads(query_rows, query_offsets)[0], unpack_heads(values, key_offsets)[0]
    return padded_queries, keys, values, attention_mask.tril() if causal else attention_mask


def unpack_sequences(rows: Tensor, sequence_offsets: SequenceOffsets) -> tuple[Tensor, Tensor]:
    """[rows, columns] to zero-padded [sentences, max_seqlen, columns], and the mask [sentences, max_seqlen]."""
    indices = sequence_offsets.cu_seqlens[:-1, None] + torch.arange(sequence_offsets.max_seqlen, device=rows.device)
    valid_mask = indices < sequence_offsets.cu_seqlens[1:, None]
    padded = rows.index_select(0, indices.clamp(max=len(rows) - 1).flatten()).unflatten(0, indices.shape)
    return padded * valid_mask[..., None], valid_mask


def pack_sequences(padded: Tensor, sequence_offsets: SequenceOffsets, row_count: int) -> Tensor:
    """[sentences, max_seqlen, columns] to [row_count, columns], without synchronizing with the device."""
    rows = torch.arange(row_count, device=padded.device, dtype=torch.int32)
    sentence = (torch.searchsorted(sequence_offsets.cu_seqlens, rows, right=True) - 1).clamp(max=len(padded) - 1)
    positions = (rows - sequence_offsets.cu_seqlens[sentence]).clamp(max=sequence_offsets.max_seqlen - 1)
    selected = padded.flatten(0, 1).index_select(0, sentence * padded.shape[1] + positions)
    return selected * (rows < sequence_offsets.cu_seqlens[-1])[:, None]


@KERNEL.register_check(needs_16_bits=True)
def _check_packed_attention(case: CheckInputs) -> list[Tensor]:
    outputs = []
    sequence_offsets = case.upload(SequenceOffsets(torch.tensor([0, 5, 26], dtype=torch.int32), 21))
    for head_dim in (32, 64):
        qkv = case.draw(30, 3 * 2 * head_dim)
        if case.is_kernel:
            output = KERNEL.op(qkv, None, sequence_offsets.cu_seqlens, sequence_offsets.cu_seqlens, 2, True)[0]
        else:
            output = packed_attention_reference(qkv, None, sequence_offsets, sequence_offsets, 2, True)
        outputs += case.add_gradients([output], [qkv])
    return outputs
