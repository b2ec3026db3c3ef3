"""Attention for one step of a beam of 5, against PyTorch baselines: python bench/kernels/decode_attention.py"""

from collections.abc import Callable

import torch
from timing import DEVICE, ON_GPU, compare, print_header
from torch import Tensor
from torch.nn import functional

from mmtk.ops.decode_attention import decode_cross_attention, decode_self_attention

BEAM, KEYS = 5, 16
ROWS, DTYPE = (5000, torch.float16) if ON_GPU else (400, torch.float32)


def make_random(*shape: int) -> Tensor:
    return torch.randn(shape, device=DEVICE, dtype=DTYPE)


def attend_with_matmul(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return (queries @ keys.mT * keys.shape[-1] ** -0.5).softmax(-1) @ values


BASELINES: dict[str, Callable[..., Tensor]] = {
    "SDPA": functional.scaled_dot_product_attention,
    "matmul": attend_with_matmul,
}


def benchmark_self_attention(num_heads: int, head_dim: int) -> None:
    hidden_size, first_beams = num_heads * head_dim, torch.arange(ROWS, device=DEVICE) // BEAM * BEAM
    parents = first_beams + torch.randint_like(first_beams, BEAM)
    # Beams share no ancestors here, which is the worst case for cache indirection.
    cache_indirection = torch.arange(ROWS, device=DEVICE, dtype=torch.int32)[:, None].repeat(1, KEYS)
    qkv, kv_cache = make_random(ROWS, 3 * hidden_size), make_random(KEYS, ROWS, 2 * hidden_size)
    position = torch.tensor([KEYS - 1], device=DEVICE)
    queries, baseline_cache = make_random(ROWS, num_heads, 1, head_dim), make_random(2, ROWS, num_heads, KEYS, head_dim)

    def run_mmtk() -> Tensor:
        return decode_self_attention(qkv, kv_cache, cache_indirection, position, num_heads)

    case = f"self-attention, {ROWS} rows, {num_heads} heads of {head_dim}, {KEYS} keys"
    compare(
        f"{case}, beams reordered",
        lambda: (cache_indirection.index_select(0, parents), run_mmtk()),
        {
            name: lambda baseline=baseline: baseline(queries, *baseline_cache.index_select(1, parents))
            for name, baseline in BASELINES.items()
        },
    )
    compare(
        f"{case}, no reordering",
        run_mmtk,
        {name: lambda baseline=baseline: baseline(queries, *baseline_cache) for name, baseline in BASELINES.items()},
    )


def benchmark_cross_attention(num_heads: int, head_dim: int) -> None:
    hidden_size, sentences = num_heads * head_dim, ROWS // BEAM
    starts = torch.arange(sentences, device=DEVICE, dtype=torch.int32) * KEYS
    arguments = (
        make_random(ROWS, hidden_size),
        make_random(sentences * KEYS, 2 * hidden_size),
        torch.stack([starts, starts + KEYS], 1),
        num_heads,
    )
    # The baselines also share the keys, by using a sentence's beams as its queries, and need no mask here.
    baseline_inputs = (
        make_random(sentences, num_heads, BEAM, head_dim),
        *make_random(2, sentences, num_heads, KEYS, head_dim),
    )
    compare(
        f"source, {ROWS} rows, {num_heads} heads of {head_dim}, {KEYS} keys",
        lambda: decode_cross_attention(*arguments),
        {name: lambda baseline=baseline: baseline(*baseline_inputs) for name, baseline in BASELINES.items()},
    )


if __name__ == "__main__":
    print_header()
    with torch.inference_mode():
        for shape in ((4, 32), (8, 64)):
            benchmark_self_attention(*shape)
            benchmark_cross_attention(*shape)
