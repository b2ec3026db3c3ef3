"""Discriminator for one image size, with an unconditional (real) head and a conditional (match) head.

Real and fake images share a batch, as `groups` with separate batch norm statistics. The result equals one pass per
group, but the weights, which are larger than the features in the last layers, are cast and read once.
"""

from itertools import pairwise
from typing import cast

from torch import Tensor, nn
from torch.nn import functional as F

from mmtk.models.gan.blocks import build_convolution_3x3
from mmtk.models.gan.config import GanConfig, count_upsample_steps
from mmtk.ops.batch_norm import BatchNormEpilogue, batch_norm

_NEGATIVE_SLOPE = 0.2


class DownsampleBlocks(nn.ModuleList):
    """One stride-2 convolution for each of `channels`."""

    def __init__(self, channels: list[int]) -> None:
        blocks = (_NormalizedConvolution(_build_downsample(*pair)) for pair in pairwise(channels))
        super().__init__([_build_downsample(3, channels[0]), nn.LeakyReLU(_NEGATIVE_SLOPE, inplace=True), *blocks])

    def forward(self, images: Tensor, groups: int = 1) -> Tensor:
        first, activation, *blocks = self
        features = activation(first(images))
        for block in blocks:
            features = block(features, groups)
        return features


class Discriminator(nn.Module):
    def __init__(self, config: GanConfig, size: int) -> None:
        super().__init__()
        channel_counts = [config.discriminator_channels << step for step in range(count_upsample_steps(size))]
        # Larger images are downsampled more often, then reduced to the smallest size's final channel count.
        reduced_counts = channel_counts[count_upsample_steps(config.first_size) - 1 :][::-1]
        channels = reduced_counts[-1]
        downsample = DownsampleBlocks(channel_counts)
        reductions = [_NormalizedConvolution(build_convolution_3x3(*pair)) for pair in pairwise(reduced_counts)]
        self.body = nn.ModuleList([downsample, *reductions])
        self.joint = _NormalizedConvolution(build_convolution_3x3(channels + config.sentence_dim, channels))
        # Each is a 4x4 convolution of the whole 4 x 4 map.
        self.real_head, self.match_head = nn.Linear(4 * 4 * channels, 1), nn.Linear(4 * 4 * channels, 1)

    def forward(self, images: Tensor, groups: int = 1) -> Tensor:
        """Maps [batch, 3, size, size] in [-1, 1] to both heads' input, [batch, 4, 4, channels]."""
        features = images
        for block in self.body:
            features = block(features, groups)
        return features.movedim(1, 3)

    def compute_real_logits(self, features: Tensor) -> Tensor:
        return _compute_logits(self.real_head, features)

    def compute_match_terms(self, features: Tensor, sentences: Tensor) -> tuple[Tensor, Tensor]:
        """The image and caption terms of the joint convolution. sentences: [batch, languages, text_dim].

        Convolving the concatenation equals summing the terms, so an input used in several pairs is convolved once.
        """
        tiled = sentences.flatten(1).to(features.dtype)[:, None, None].expand(-1, 4, 4, -1).contiguous()
        weights = cast(nn.Conv2d, self.joint[0]).weight.split([features.shape[3], tiled.shape[3]], 1)
        image_terms, caption_terms = (
            F.conv2d(maps.movedim(3, 1), weight, padding=1).movedim(1, 3)
            for maps, weight in zip((features, tiled), weights, strict=True)
        )
        return image_terms, caption_terms

    def compute_match_logits(self, summed_terms: Tensor, groups: int = 1) -> Tensor:
        return _compute_logits(self.match_head, self.joint.activate(summed_terms.movedim(3, 1), groups).movedim(1, 3))


class _NormalizedConvolution(nn.ModuleList):
    """A convolution, batch norm and LeakyReLU. Stored tensor names refer to the first two by index."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__([convolution, nn.BatchNorm2d(convolution.out_channels)])

    def forward(self, features: Tensor, groups: int) -> Tensor:
        return self.activate(self[0](features), groups)

    def activate(self, convolved: Tensor, groups: int) -> Tensor:
        epilogue = BatchNormEpilogue(negative_slope=_NEGATIVE_SLOPE, groups=groups)
        return batch_norm(convolved, cast(nn.BatchNorm2d, self[1]), epilogue)


def _compute_logits(head: nn.Linear, features: Tensor) -> Tensor:
    return head(features.flatten(1))[:, 0].float()


def _build_downsample(in_channels: int, out_channels: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 4, stride=2, padding=1, bias=False)
