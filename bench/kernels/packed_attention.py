"""Training attention, forward and backward, against each SDPA backend: python bench/kernels/packed_attention.py

Sentence lengths are sampled to resemble Multi30k's. SDPA gets them padded and masked, and also all of the mean length
with no mask, which is less work than a real batch.
"""

from collections.abc import Callable

import numpy as np
import torch
from timing import DEVICE, DTYPE, ON_GPU, compare, print_header
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from mmtk.models.seq2seq.packed_sequences import compute_sequence_offsets, to_device
from mmtk.ops.packed_attention import packed_attention

LENGTHS = np.random.default_rng(0).gamma(10, 1.45, 256).round().astype(int).clip(4)
BACKENDS = ["FLASH_ATTENTION", *(["EFFICIENT_ATTENTION", "CUDNN_ATTENTION"] if ON_GPU else ["MATH"])]


def make_leaf(*shape: int) -> Tensor:
    return torch.randn(shape, device=DEVICE, dtype=DTYPE, requires_grad=True)


def forward_backward(
    forward: Callable[[], Tensor], leaves: list[Tensor], shape: tuple[int, ...]
) -> Callable[[], object]:
    gradient = make_leaf(*shape).detach()
    return lambda: torch.autograd.grad(forward(), leaves, gradient)


def make_baseline(
    backend: str, num_heads: int, head_dim: int, queries: int, keys: np.ndarray, causal: bool
) -> Callable[[], object]:
    leaves = [make_leaf(len(keys), num_heads, rows, head_dim) for rows in (queries, keys.max(), keys.max())]
    # Padding comes last, so a causal mask hides it already.
    is_ragged = keys.min() < keys.max() and not causal
    mask = torch.from_numpy(np.arange(keys.max()) < keys[:, None]).to(DEVICE)[:, None, None] if is_ragged else None

    def forward() -> Tensor:
        with sdpa_kernel(getattr(SDPBackend, backend)):
            return functional.scaled_dot_product_attention(*leaves, mask, is_causal=causal)

    return forward_backward(forward, leaves, leaves[0].shape)


def benchmark_attention(kind: str, num_heads: int, head_dim: int) -> None:
    hidden_size, rows, causal = num_heads * head_dim, int(LENGTHS.sum()), kind == "causal"
    keys = {"source": LENGTHS[::-1], "image": np.full_like(LENGTHS, 49)}.get(kind, LENGTHS)
    sequence_offsets = [to_device(compute_sequence_offsets(lengths), DEVICE) for lengths in (LENGTHS, keys)]
    leaves = (
        [make_leaf(rows, 3 * hidden_size)]
        if kind in ("self", "causal")
        else [make_leaf(rows, hidden_size), make_leaf(keys.sum(), 2 * hidden_size)]
    )
    queries, key_values = [*leaves, None][:2]
    run_mmtk = forward_backward(
        lambda: packed_attention(queries, key_values, *sequence_offsets, num_heads, causal), leaves, (rows, hidden_size)
    )
    layouts = {
        "padded": (LENGTHS.max(), keys),
        "even": (round(LENGTHS.mean()), np.full_like(keys, keys.mean().round())),
    }
    for layout, sizes in layouts.items():
        baselines = {
            name.split("_")[0].lower(): make_baseline(name, num_heads, head_dim, *sizes, causal) for name in BACKENDS
        }
        compare(f"{kind}, {num_heads} heads of {head_dim}; SDPA {layout}", run_mmtk, baselines)


if __name__ == "__main__":
    print_header()
    for shape in ((4, 32), (8, 64)):
        for kind in ("self", "causal", "source", "image"):
            benchmark_attention(kind, *shape)
