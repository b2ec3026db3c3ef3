"""Fused dropout, residual addition and layer norm, as applied between two sublayers."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mmtk.ops.native import Kernel
from mmtk.ops.self_check import CheckInputs

_ROWS_PER_CHUNK = 16  # as in csrc/norm/add_norm.h


def _fake_backward(
    grad_normalized: Tensor, _: Tensor | None, residual_sum: Tensor, *_rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    chunk_count = (residual_sum.shape[0] + _ROWS_PER_CHUNK - 1) // _ROWS_PER_CHUNK
    partial_sums = residual_sum.new_empty(chunk_count, 2, residual_sum.shape[1])
    return torch.empty_like(grad_normalized), torch.empty_like(residual_sum), partial_sums


KERNEL = Kernel(
    "add_norm(Tensor branch, Tensor? residual, Tensor weight, Tensor bias, float dropout, Tensor? seed)"
    " -> (Tensor, Tensor)",
    lambda branch, *_: (torch.empty_like(branch, dtype=torch.float32), torch.empty_like(branch)),
)
_BACKWARD = Kernel(
    "add_norm_backward(Tensor grad_normalized, Tensor? grad_sum, Tensor sum, Tensor weight, float dropout,"
    " Tensor? seed) -> (Tensor, Tensor, Tensor)",
    _fake_backward,
)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    branch, residual, weight, _, ctx.dropout, seed = inputs
    ctx.save_for_backward(output[0], weight, seed)
    ctx.set_materialize_grads(False)
    ctx.has_residual, ctx.dtype = residual is not None, branch.dtype


def _backward(ctx: Any, grad_sum: Tensor | None, grad_normalized: Tensor | None) -> tuple[Tensor | None, ...]:
    residual_sum, weight, seed = ctx.saved_tensors
    grad_normalized = (
        torch.zeros_like(residual_sum, dtype=ctx.dtype) if grad_normalized is None else grad_normalized.contiguous()
    )
    grad_sum = None if grad_sum is None else grad_sum.contiguous()
    grad_branch, grad_residual, partial_sums = _BACKWARD.op(
        grad_normalized, grad_sum, residual_sum, weight, ctx.dropout, seed
    )
    return grad_branch, grad_residual if ctx.has_residual else None, *partial_sums.sum(0), None, None


KERNEL.register_backward(_backward, _setup_context)


def add_norm(
    branch: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor, dropout: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Returns residual + dropout(branch) in float32, and its layer norm in the branch's dtype.

    branch: [rows, hidden_size]; residual: [rows, hidden_size] float32; weight and bias: [hidden_size] float32
    """
    if KERNEL.is_available_for(branch):
        seed = torch.randint(1 << 62, (1,), device=branch.device) if dropout else None
        return KERNEL.op(branch, residual, weight, bias, dropout, seed)
    return add_norm_reference(branch, residual, weight, bias, dropout)


def add_norm_reference(
    branch: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor, dropout: float = 0.0
) -> tuple[Tensor, Tensor]:
    dropped = functional.dropout(branch.float(), dropout)
    residual_sum = dropped if residual is None else residual + dropped
    return residual_sum, functional.layer_norm(residual_sum, weight.shape, weight, bias).to(branch.dtype)


@KERNEL.register_check()
def _check_add_norm(case: CheckInputs) -> list[Tensor]:
    inputs = [case.draw(19, 128), *(case.draw(*shape, dtype=torch.float32) for shape in [(19, 128), (128,), (128,)])]
    branch, residual, weight, bias = inputs
    outputs = KERNEL.op(*inputs, 0.0, None) if case.is_kernel else add_norm_reference(branch, residual, weight, bias)
    return case.add_gradients(outputs, inputs)
