"""Attention for one decoding step. Nothing is copied when beams reorder or sentences leave the batch.

A key is stored beside its value, so a row of `kv_cache` or `key_values` has 2 * hidden_size elements.
"""

import torch
from torch import Tensor

from mmtk.ops.native import Kernel
from mmtk.ops.self_check import CheckInputs

SELF_ATTENTION_KERNEL = Kernel(
    "decode_self_attention(Tensor qkv, Tensor(a!) kv_cache, Tensor(b!) cache_indirection, Tensor position,"
    " int num_heads) -> Tensor",
    lambda qkv, *_: qkv.new_empty(qkv.shape[0], qkv.shape[1] // 3),
)
CROSS_ATTENTION_KERNEL = Kernel(
    "decode_cross_attention(Tensor queries, Tensor key_values, Tensor encoder_ranges, int num_heads) -> Tensor",
    lambda queries, *_: torch.empty_like(queries),
)


def supports_head_dim(hidden_size: int, num_heads: int) -> bool:
    """Whether head_dim is a multiple of 8 and at most 64, as the attention kernels require."""
    return hidden_size % (8 * num_heads) == 0 and hidden_size <= 64 * num_heads


def decode_self_attention(
    qkv: Tensor, kv_cache: Tensor, cache_indirection: Tensor, position: Tensor, num_heads: int
) -> Tensor:
    """Stores each row's new key and value, and attends to them and to those of its ancestors.

    qkv: [rows, 3 * hidden_size], the query, key and value at this step
    kv_cache: [steps, slots, 2 * hidden_size]; row r writes kv_cache[position, r]
    cache_indirection: [rows, steps] int32, the slot of a row's key at each step; column `position` is written
    position: [1] int64, on the device so that the step can be replayed
    """
    if SELF_ATTENTION_KERNEL.is_available_for(qkv) and supports_head_dim(qkv.shape[1] // 3, num_heads):
        return SELF_ATTENTION_KERNEL.op(qkv, kv_cache, cache_indirection, position, num_heads)
    return decode_self_attention_reference(qkv, kv_cache, cache_indirection, position, num_heads)


def decode_cross_attention(queries: Tensor, key_values: Tensor, encoder_ranges: Tensor, num_heads: int) -> Tensor:
    """The adjacent rows of a sentence's beams attend to its key_values[start:end]. An empty range gives zeros.

    queries: [sentences * beams, hidden_size]
    key_values: [keys, 2 * hidden_size]; encoder_ranges: [sentences, 2] int32
    """
    if CROSS_ATTENTION_KERNEL.is_available_for(queries) and supports_head_dim(queries.shape[1], num_heads):
        return CROSS_ATTENTION_KERNEL.op(queries, key_values, encoder_ranges, num_heads)
    return decode_cross_attention_reference(queries, key_values, encoder_ranges, num_heads)


def decode_self_attention_reference(
    qkv: Tensor, kv_cache: Tensor, cache_indirection: Tensor, position: Tensor, num_heads: int
) -> Tensor:
    rows, hidden_size, step = len(qkv), qkv.shape[1] // 3, int(position)
    kv_cache[step, :rows] = qkv[:, hidden_size:]
    cache_indirection[:, step] = torch.arange(rows, device=cache_indirection.device)
    steps = torch.arange(step + 1, device=kv_cache.device)
    key_values = kv_cache[steps, cache_indirection[:, : step + 1]]  # [rows, step + 1, 2 * hidden_size]
    attention_mask = key_values.new_ones(key_values.shape[:2], dtype=torch.bool)
    return _attend(qkv[:, :hidden_size], key_values, attention_mask, num_heads)


def decode_cross_attention_reference(
    queries: Tensor, key_values: Tensor, encoder_ranges: Tensor, num_heads: int
) -> Tensor:
    starts, ends = encoder_ranges.repeat_interleave(len(queries) // len(encoder_ranges), 0).chunk(2, 1)
    keys = starts + torch.arange(int((ends - starts).max()), device=encoder_ranges.device)  # [rows, max_seqlen]
    return _attend(queries, key_values[keys.clamp(max=len(key_values) - 1)], keys < ends, num_heads)


def _attend(queries: Tensor, key_values: Tensor, attention_mask: Tensor, num_heads: int) -> Tensor:
    queries_by_head = queries.float().unflatten(1, (num_heads, -1))
    keys, values = key_values.float().unflatten(2, (2, num_heads, -1)).unbind(2)  # [rows, keys, num_heads, head_dim]
    scores = torch.einsum("rhc,rkhc->rhk", queries_by_head, keys) * queries_by_head.shape[-1] ** -0.5
    is_masked = ~attention_mask[:, None]
    weights = scores.masked_fill(is_masked, -torch.inf).softmax(-1).masked_fill(is_masked, 0)
    return torch.einsum("rhk,rkhc->rhc", weights, values).flatten(1).to(queries.dtype)


@SELF_ATTENTION_KERNEL.register_check()
def _check_self_attention(case: CheckInputs) -> list[Tensor]:
    run = SELF_ATTENTION_KERNEL.op if case.is_kernel else decode_self_attention_reference
    kv_cache = case.draw(12, 6, 128).detach()
    cache_indirection = case.upload(torch.arange(60, dtype=torch.int32).view(5, 12) % 5)
    output = run(case.draw(5, 192).detach(), kv_cache, cache_indirection, case.upload(torch.tensor([9])), 2)
    return [output, kv_cache, cache_indirection]


@CROSS_ATTENTION_KERNEL.register_check()
def _check_cross_attention(case: CheckInputs) -> list[Tensor]:
    run = CROSS_ATTENTION_KERNEL.op if case.is_kernel else decode_cross_attention_reference
    ranges = case.upload(torch.tensor([[0, 19], [19, 22]], dtype=torch.int32))
    return [run(case.draw(4, 128).detach(), case.draw(22, 256).detach(), ranges, 2)]
