import pytest
import torch
from torch.nn import functional

from mmtk.ops import decode_attention as ops

KERNEL = ops.SELF_ATTENTION_KERNEL
SHAPES = [(1, 1, 8), (7, 4, 32), (5, 3, 24), (3, 8, 64), (33, 2, 40)]  # rows, heads, head_dim


def make_self_attention_inputs(rows, num_heads, head_dim, step, dtype, device, steps=21):
    hidden_size, slots = num_heads * head_dim, rows + 2
    return (
        torch.randn(rows, 3 * hidden_size, device=device).to(dtype),
        torch.randn(steps, slots, 2 * hidden_size, device=device).to(dtype),
        torch.randint(slots, (rows, steps), dtype=torch.int32, device=device),
        torch.tensor([step], device=device),
        num_heads,
    )


def make_cross_attention_inputs(rows, num_heads, head_dim, dtype, device, beams=1):
    starts = torch.randint(10, (rows,))
    encoder_ranges = torch.stack([starts, starts + torch.randint(1, 50, (rows,))], 1).int().to(device)
    encoder_ranges[rows // 2, 1] = encoder_ranges[rows // 2, 0] + (rows == 1)  # an empty range
    hidden_size = num_heads * head_dim
    return (
        torch.randn(rows * beams, hidden_size, device=device).to(dtype),
        torch.randn(60, 2 * hidden_size, device=device).to(dtype),
        encoder_ranges,
        num_heads,
    )


@pytest.mark.parametrize("step", [0, 3, 16, 20])
@pytest.mark.parametrize("shape", SHAPES)
def test_self_attention_matches_reference(device, dtype, assert_near, shape, step):
    inputs = make_self_attention_inputs(*shape, step, dtype, device)
    copies = [tensor.clone() for tensor in inputs[:4]]
    assert_near(KERNEL.op(*inputs), ops.decode_self_attention_reference(*copies, inputs[4]), dtype)
    assert torch.equal(inputs[1], copies[1])
    assert torch.equal(inputs[2], copies[2])


@pytest.mark.parametrize(("shape", "beams"), list(zip(SHAPES, [1, 5, 19, 16, 1], strict=True)))
def test_cross_attention_matches_reference(device, dtype, assert_near, shape, beams):
    inputs = make_cross_attention_inputs(*shape, dtype, device, beams)
    assert_near(ops.CROSS_ATTENTION_KERNEL.op(*inputs), ops.decode_cross_attention_reference(*inputs), dtype)


def test_cache_indirection_matches_reordered_cache(device):
    rows, num_heads, hidden_size = 4, 2, 16
    kv_cache = torch.zeros(6, rows, 2 * hidden_size, device=device)
    cache_indirection = torch.zeros(rows, 6, dtype=torch.int32, device=device)
    reordered_cache = torch.zeros(rows, 0, 2 * hidden_size, device=device)
    for step in range(6):
        qkv = torch.randn(rows, 3 * hidden_size, device=device)
        reordered_cache = torch.cat([reordered_cache, qkv[:, None, hidden_size:]], 1)
        parts = (qkv[:, None, :hidden_size], *reordered_cache.chunk(2, 2))
        expected = functional.scaled_dot_product_attention(
            *(p.unflatten(2, (num_heads, -1)).transpose(1, 2) for p in parts)
        )
        actual = ops.decode_self_attention(
            qkv, kv_cache, cache_indirection, torch.tensor([step], device=device), num_heads
        )
        torch.testing.assert_close(actual, expected.flatten(1), atol=1e-5, rtol=0)
        parents = torch.randint(rows, (rows,), device=device)
        cache_indirection, reordered_cache = cache_indirection[parents], reordered_cache[parents]


def test_cross_attention_falls_back_for_unsupported_head_dim(device):
    inputs = make_cross_attention_inputs(3, 2, 5, torch.float32, device)
    assert torch.equal(ops.decode_cross_attention(*inputs), ops.decode_cross_attention_reference(*inputs))
    with pytest.raises(RuntimeError, match="multiple of 8"):
        ops.CROSS_ATTENTION_KERNEL.op(*inputs)


def test_self_attention_clamps_out_of_range_indices(device):
    qkv, kv_cache, cache_indirection, position, num_heads = make_self_attention_inputs(
        3, 2, 8, 10**6, torch.float32, device
    )
    assert KERNEL.op(qkv, kv_cache, cache_indirection * 10**6 - 5, position, num_heads).isfinite().all()


def test_self_attention_rejects_invalid_arguments(device):
    qkv, kv_cache, cache_indirection, position, num_heads = make_self_attention_inputs(
        3, 2, 8, 1, torch.float32, device
    )
    for message, arguments in {
        "expected cache_indirection of dtype Int, got Long": (qkv, kv_cache, cache_indirection.long(), position),
        r"expected kv_cache of shape \[\*, \*, 32\], got \[21, 5, 8\]": (
            qkv,
            kv_cache[..., :8].contiguous(),
            cache_indirection,
            position,
        ),
        "expected contiguous kv_cache": (qkv, kv_cache[:, 1:], cache_indirection, position),
        r"at least 3, \*\], got \[21, 2, 32\]": (qkv, kv_cache[:, :2].contiguous(), cache_indirection, position),
    }.items():
        with pytest.raises(RuntimeError, match=message):
            KERNEL.op(*arguments, num_heads)


def test_decode_attention_passes_opcheck(device):
    torch.library.opcheck(KERNEL.op, make_self_attention_inputs(3, 2, 8, 4, torch.float32, device))
    torch.library.opcheck(ops.CROSS_ATTENTION_KERNEL.op, make_cross_attention_inputs(3, 2, 8, torch.float32, device))
