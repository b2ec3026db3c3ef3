"""The generator's upsample block: nearest-neighbor 2x upsampling, a 3x3 convolution, batch norm and GLU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmtk.ops.batch_norm import GATED, batch_norm


def upsample_block_reference(features: Tensor, weight: Tensor, norm: nn.BatchNorm2d) -> Tensor:
    return F.glu(norm(F.conv2d(F.interpolate(features, scale_factor=2), weight, padding=1)), 1)


def upsample_block(features: Tensor, weight: Tensor, norm: nn.BatchNorm2d) -> Tensor:
    """[batch, channels, h, w] and a weight of [2 * out_channels, channels, 3, 3], to [batch, out_channels, 2h, 2w]."""
    return batch_norm(upsample_2x_convolution(features, fold_upsample_2x(weight)), norm, GATED)


def fold_upsample_2x(weight: Tensor) -> Tensor:
    """The 4x4 weight for `upsample_2x_convolution`: [output, in, 3, 3] to [in, output, 4, 4].

    After upsampling, two of the three taps along an axis fall on copies of one pixel. Adding them first leaves
    four 2x2 convolutions of the small input: 4/9 of the arithmetic, and no enlarged copy.
    """
    taps = weight.transpose(0, 1).contiguous(memory_format=torch.channels_last).flip(2, 3)
    # Sums adjacent taps. Padded explicitly: on a GPU, torch 2.11 shifts the gradient of a padded channels-last pooling.
    return F.avg_pool2d(F.pad(taps, (1, 1, 1, 1)), 2, stride=1, divisor_override=1)


def upsample_2x_convolution(features: Tensor, folded_weight: Tensor) -> Tensor:
    return F.conv_transpose2d(features, folded_weight, stride=2, padding=1)
