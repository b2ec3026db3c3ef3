"""A matrix product in 8-bit integers, for decoding on a CPU.

Each weight row and each input row has its own scale, so a row's result does not depend on the rest of its batch.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mmtk.ops.native import Kernel

KERNEL = Kernel(
    "int8_linear(Tensor inputs, Tensor weights, Tensor scales, Tensor sums, int out_features, bool relu) -> Tensor",
    lambda inputs, _weights, _scales, _sums, out_features, _relu: inputs.new_empty(inputs.shape[0], out_features),
)
_PANEL_SIZE, _QUAD_SIZE = 64, 4  # as in csrc/linear/int8_linear.h


class PackedWeight(NamedTuple):
    weights: Tensor  # [panels, quads, 64, 4] int8, in the order that the kernel reads them
    scales: Tensor
    sums: Tensor
    out_features: int


def pack_weight(weight: Tensor) -> PackedWeight:
    """weight: [out_features, in_features] float32"""
    out_features, in_features = weight.shape
    integers, scales = _quantize(
        functional.pad(weight.detach(), (0, -in_features % _QUAD_SIZE, 0, -out_features % _PANEL_SIZE))
    )
    panels = integers.to(torch.int8).unflatten(1, (-1, _QUAD_SIZE)).unflatten(0, (-1, _PANEL_SIZE)).transpose(1, 2)
    return PackedWeight(panels.contiguous(), scales.flatten(), integers.sum(1).int(), out_features)


def int8_linear(inputs: Tensor, packed: PackedWeight, relu: bool = False) -> Tensor:
    """[rows, in_features] to [rows, out_features], of the same dtype"""
    if KERNEL.is_available_for(inputs):
        return KERNEL.op(inputs, *packed, relu)
    return int8_linear_reference(inputs, packed, relu)


def int8_linear_reference(inputs: Tensor, packed: PackedWeight, relu: bool = False) -> Tensor:
    integers, scales = _quantize(inputs.float())
    weights = packed.weights.transpose(1, 2).flatten(2).flatten(0, 1)[: packed.out_features, : inputs.shape[1]]
    output = integers @ weights.float().T * packed.scales[: packed.out_features] * scales
    return (output.relu() if relu else output).to(inputs.dtype)


def _quantize(rows: Tensor) -> tuple[Tensor, Tensor]:
    max_abs = rows.abs().amax(1, keepdim=True).clamp(min=1e-20)
    return (rows * (127 / max_abs)).round(), max_abs / 127
