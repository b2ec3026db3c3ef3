"""Batch norm with a fused epilogue, over [batch, channels, ...], fastest when channels-last.

In training these update the norm's running statistics, and save only their input for the backward pass.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmtk.ops.native import Kernel
from mmtk.ops.self_check import CheckInputs

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d


class BatchNormEpilogue(NamedTuple):
    gated: bool = False  # a GLU follows, which halves the channels
    negative_slope: float = 1.0  # of the leaky ReLU that follows; 1 disables it
    groups: int = 1  # equal slices of the batch, each normalized with separate statistics


GATED, PLAIN = BatchNormEpilogue(gated=True), BatchNormEpilogue()


def batch_norm(
    features: Tensor, norm: BatchNorm, epilogue: BatchNormEpilogue, shortcut: Tensor | None = None
) -> Tensor:
    """`shortcut` has the shape of `features` and is added to the norm's output. It excludes a GLU and a ReLU."""
    if norm.training and norm.momentum is not None and KERNEL.is_available_for(features):
        return run_kernel(features, norm, epilogue, shortcut)
    return batch_norm_reference(features, norm, epilogue, shortcut)


def run_kernel(
    features: Tensor, norm: BatchNorm, epilogue: BatchNormEpilogue, shortcut: Tensor | None = None
) -> Tensor:
    return _FusedBatchNorm.apply(features, shortcut, norm.weight, norm.bias, norm, epilogue)


def batch_norm_reference(
    features: Tensor, norm: BatchNorm, epilogue: BatchNormEpilogue, shortcut: Tensor | None = None
) -> Tensor:
    groups = epilogue.groups
    normalized = norm(features) if groups == 1 else torch.cat([norm(group) for group in features.chunk(groups)])
    return _apply_epilogue(normalized, epilogue, shortcut)


def add_bias(features: Tensor, bias: Tensor, epilogue: BatchNormEpilogue, shortcut: Tensor | None = None) -> Tensor:
    """The inference epilogue once the norm is folded into the previous layer. bias: [channels] float32.

    Here a ReLU may follow a shortcut.
    """
    rows, shortcut_rows = _flatten_to_rows(features), None if shortcut is None else _flatten_to_rows(shortcut)
    if ADD_BIAS_KERNEL.is_available_for(rows):
        output = ADD_BIAS_KERNEL.op(rows, shortcut_rows, bias, epilogue.gated, epilogue.negative_slope)
        return _unflatten_rows(output, features)
    return _unflatten_rows(_apply_epilogue(rows + bias.to(rows.dtype), epilogue, shortcut_rows), features)


def _apply_epilogue(normalized: Tensor, epilogue: BatchNormEpilogue, shortcut: Tensor | None) -> Tensor:
    if epilogue.gated:
        return F.glu(normalized, 1)
    summed = normalized if shortcut is None else normalized + shortcut
    return summed if epilogue.negative_slope == 1 else F.leaky_relu(summed, epilogue.negative_slope, inplace=True)


def _flatten_to_rows(features: Tensor) -> Tensor:
    return features.movedim(1, -1).flatten(0, -2).contiguous()


def _unflatten_rows(rows: Tensor, like: Tensor) -> Tensor:
    return rows.unflatten(0, (len(like), *like.shape[2:])).movedim(-1, 1)


class _FusedBatchNorm(torch.autograd.Function):
    """`Kernel.register_backward` rejects ops that mutate their arguments, and this one updates the statistics."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        shortcut: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        norm: BatchNorm,
        epilogue: BatchNormEpilogue,
    ) -> Tensor:
        rows, shortcut_rows = _flatten_to_rows(features), None if shortcut is None else _flatten_to_rows(shortcut)
        running = norm.running_mean, norm.running_var, norm.num_batches_tracked, norm.momentum, norm.eps
        output, statistics = KERNEL.op(rows, shortcut_rows, weight, bias, *epilogue, *running)
        ctx.save_for_backward(rows, weight, bias, statistics)
        ctx.epilogue = epilogue
        return _unflatten_rows(output, features)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        grad_rows, grad_weight, grad_bias = BACKWARD.op(
            _flatten_to_rows(grad_output), *ctx.saved_tensors, *ctx.epilogue
        )
        grad_shortcut = grad_output if ctx.needs_input_grad[1] else None
        return _unflatten_rows(grad_rows, grad_output), grad_shortcut, grad_weight, grad_bias, None, None


def _fake_output(rows: Tensor, gated: bool) -> Tensor:
    return rows.new_empty(rows.shape[0], rows.shape[1] // (1 + gated))


KERNEL = Kernel(
    "batch_norm(Tensor input, Tensor? shortcut, Tensor weight, Tensor bias, bool gated, float negative_slope,"
    " int groups, Tensor(a!) running_mean, Tensor(b!) running_var, Tensor(c!) num_batches_tracked, float momentum,"
    " float eps) -> (Tensor, Tensor)",
    lambda rows, shortcut, weight, bias, gated, negative_slope, groups, *_: (
        _fake_output(rows, gated),
        weight.new_empty(groups, 2, rows.shape[1]),
    ),
)
BACKWARD = Kernel(
    "batch_norm_backward(Tensor grad_output, Tensor input, Tensor weight, Tensor bias, Tensor statistics, bool gated,"
    " float negative_slope, int groups) -> (Tensor, Tensor, Tensor)",
    lambda grad_output, rows, weight, bias, *_: tuple(map(torch.empty_like, (rows, weight, bias))),
)
ADD_BIAS_KERNEL = Kernel(
    "add_bias(Tensor input, Tensor? shortcut, Tensor bias, bool gated, float negative_slope) -> Tensor",
    lambda rows, shortcut, bias, gated, negative_slope: _fake_output(rows, gated),
)


@KERNEL.register_check()
def _check_batch_norm(case: CheckInputs) -> list[Tensor]:
    outputs = []
    for epilogue in (GATED, BatchNormEpilogue(groups=2)):
        features = case.draw(300, 32)
        norm = nn.BatchNorm1d(32).to(features.device)
        output = (run_kernel if case.is_kernel else batch_norm_reference)(features, norm, epilogue)
        outputs += case.add_gradients([output], [features, norm.weight, norm.bias])
    return outputs


@ADD_BIAS_KERNEL.register_check()
def _check_add_bias(case: CheckInputs) -> list[Tensor]:
    rows, bias = case.draw(70, 32).detach(), case.draw(32, dtype=torch.float32).detach()
    return [ADD_BIAS_KERNEL.op(rows, None, bias, True, 1.0) if case.is_kernel else F.glu(rows + bias)]
