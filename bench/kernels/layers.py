"""The other fused ops of the tiny Transformer, against PyTorch baselines: python bench/kernels/layers.py"""

from collections.abc import Callable
from typing import Any

import torch
from timing import DEVICE, DTYPE, ON_GPU, compare, print_header
from torch.nn import functional

from mmtk.ops.add_norm import add_norm, add_norm_reference
from mmtk.ops.int8_linear import int8_linear, pack_weight
from mmtk.ops.linear_cross_entropy import linear_cross_entropy, linear_cross_entropy_reference

TOKENS, HIDDEN_SIZE, VOCAB_SIZE = 4096, 128, 10_000


def make_leaf(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE, dtype=dtype, requires_grad=True)


def benchmark_add_norm() -> None:
    leaves = (
        make_leaf(TOKENS, HIDDEN_SIZE, dtype=DTYPE),
        make_leaf(TOKENS, HIDDEN_SIZE),
        make_leaf(HIDDEN_SIZE),
        make_leaf(HIDDEN_SIZE),
    )
    gradients = leaves[1].detach(), leaves[0].detach()

    def forward_backward(op: Callable[..., Any]) -> Callable[[], object]:
        return lambda: torch.autograd.grad(op(*leaves, 0.2), leaves, gradients)

    compare(
        f"dropout, residual and norm, {TOKENS} rows, forward and backward",
        forward_backward(add_norm),
        {"eager": forward_backward(add_norm_reference)},
    )


def benchmark_loss(rdrop: float) -> None:
    leaves = (
        make_leaf(TOKENS, 2 if rdrop else 1, HIDDEN_SIZE, dtype=DTYPE),
        (make_leaf(VOCAB_SIZE, HIDDEN_SIZE) / HIDDEN_SIZE**0.5).detach().requires_grad_(),
    )
    labels = torch.randint(1, VOCAB_SIZE, (TOKENS,), device=DEVICE)

    def forward_backward(op: Callable[..., Any]) -> Callable[[], object]:
        return lambda: torch.autograd.grad(op(*leaves, labels, 0.1, rdrop)[0], leaves)

    def cross_entropy(hidden_states: torch.Tensor, weight: torch.Tensor, *_: Any) -> list[torch.Tensor]:
        return [
            functional.cross_entropy((hidden_states[:, 0] @ weight.to(DTYPE).T).float(), labels, label_smoothing=0.1)
        ]

    baselines = {"eager": forward_backward(linear_cross_entropy_reference)} | (
        {} if rdrop else {"cross_entropy": forward_backward(cross_entropy)}
    )
    compare(
        f"projection and loss{' with R-Drop' * bool(rdrop)}, {TOKENS} tokens, forward and backward",
        forward_backward(linear_cross_entropy),
        baselines,
    )


@torch.inference_mode()
def benchmark_int8_linear(rows: int, in_features: int, out_features: int) -> None:
    inputs, weight = torch.randn(rows, in_features), torch.randn(out_features, in_features)
    packed = pack_weight(weight)
    operands = {"fp32": (inputs, weight), "bf16": (inputs.bfloat16(), weight.bfloat16())}
    baselines = {name: lambda pair=pair: functional.linear(*pair) for name, pair in operands.items()}
    compare(f"int8 product, {rows} x {in_features} x {out_features}", lambda: int8_linear(inputs, packed), baselines)


if __name__ == "__main__":
    print_header()
    benchmark_add_norm()
    benchmark_loss(rdrop=0.0)
    benchmark_loss(rdrop=3.0)
    for sizes in [] if ON_GPU else [(400, HIDDEN_SIZE, VOCAB_SIZE), (400, 256, 1024), (5, HIDDEN_SIZE, VOCAB_SIZE)]:
        benchmark_int8_linear(*sizes)
