"""The generator's convolution blocks. Each has an inference variant with batch norm folded in."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmtk.models.vision.fused_convolution import FusedConvolution
from mmtk.models.vision.imagenet import fold_batch_norm
from mmtk.ops.batch_norm import GATED, PLAIN, add_bias, batch_norm
from mmtk.ops.upsample import fold_upsample_2x, upsample_2x_convolution, upsample_block


def to_channels_last[Module: nn.Module](network: Module, device: torch.device) -> Module:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def build_convolution_3x3(in_channels: int, out_channels: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)


def initialize_weights(network: nn.Module) -> None:
    """AttnGAN's initialization."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.orthogonal_(layer.weight)
        elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            nn.init.normal_(layer.weight, 1, 0.02)


class GatedConvolution(nn.Module):
    """A 3x3 convolution, batch norm and GLU, after 2x upsampling if `upsample` is set."""

    def __init__(self, in_channels: int, out_channels: int, upsample: bool = False) -> None:
        super().__init__()
        self.convolution = build_convolution_3x3(in_channels, 2 * out_channels)
        self.norm, self.upsample = nn.BatchNorm2d(2 * out_channels), upsample

    def forward(self, features: Tensor) -> Tensor:
        if self.upsample:
            return upsample_block(features, self.convolution.weight, self.norm)
        return batch_norm(self.convolution(features), self.norm, GATED)


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gated = GatedConvolution(channels, channels)
        self.convolution, self.norm = build_convolution_3x3(channels, channels), nn.BatchNorm2d(channels)

    def forward(self, features: Tensor) -> Tensor:
        return batch_norm(self.convolution(self.gated(features)), self.norm, PLAIN, shortcut=features)


def fold_for_inference(network: nn.Module, dtype: torch.dtype) -> None:
    """Replaces each block with a folded equivalent of its eval mode. `network` must already be on its device."""
    for name, child in network.named_children():
        if isinstance(child, GatedConvolution):
            setattr(network, name, _FoldedGated(child, dtype))
        elif isinstance(child, ResidualBlock):
            setattr(network, name, _FoldedResidual(child, dtype))
        else:
            fold_for_inference(child, dtype)


class _FoldedGated(nn.Module):
    def __init__(self, block: GatedConvolution, dtype: torch.dtype) -> None:
        super().__init__()
        weight, self._bias = (tensor.detach() for tensor in fold_batch_norm(block.convolution, block.norm))
        self._upsample = block.upsample
        self._weight = (fold_upsample_2x(weight) if block.upsample else weight).to(dtype)

    def forward(self, features: Tensor) -> Tensor:
        if self._upsample:
            return add_bias(upsample_2x_convolution(features, self._weight), self._bias, GATED)
        return add_bias(F.conv2d(features, self._weight, padding=1), self._bias, GATED)


class _FoldedResidual(nn.Module):
    def __init__(self, block: ResidualBlock, dtype: torch.dtype) -> None:
        super().__init__()
        weight, bias = (tensor.detach().to(dtype) for tensor in fold_batch_norm(block.convolution, block.norm))
        self.gated, self.convolution = _FoldedGated(block.gated, dtype), FusedConvolution(weight, bias, relu=False)

    def forward(self, features: Tensor) -> Tensor:
        return self.convolution(self.gated(features), features)
