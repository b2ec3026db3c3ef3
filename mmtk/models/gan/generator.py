"""The generator: a first stage conditioned on sentence features, then upsampling stages with word attention."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmtk.models.gan.blocks import GatedConvolution, ResidualBlock, build_convolution_3x3
from mmtk.models.gan.config import GanConfig, count_upsample_steps
from mmtk.models.gan.text_encoder import TextFeatures
from mmtk.ops.batch_norm import GATED, batch_norm
from mmtk.ops.word_attention import word_attention


class GeneratorOutput(NamedTuple):
    images: list[Tensor]  # [batch, 3, size, size] in [-1, 1], smallest first
    kl_loss: Tensor  # of the condition from a standard normal


class Generator(nn.Module):
    def __init__(self, config: GanConfig) -> None:
        super().__init__()
        self.noise_dim = config.noise_dim + config.condition_dim
        self.augmentation = nn.Linear(config.sentence_dim, 4 * config.condition_dim)
        self.first_stage = _FirstStage(config)
        self.later_stages = nn.ModuleList(_LaterStage(config) for _ in range(config.stages - 1))
        self.to_rgb = nn.ModuleList(build_convolution_3x3(config.generator_channels, 3) for _ in range(config.stages))

    def forward(self, text: TextFeatures, noise: Tensor, only_last: bool = False) -> GeneratorOutput:
        """`noise` is standard normal, [batch, noise_dim]: the conditioning augmentation's sample, then the latent."""
        condition, kl_loss = self.sample_condition(text, noise)
        feature_maps = [self.first_stage(condition)]
        for stage in self.later_stages:
            feature_maps.append(stage(feature_maps[-1], text))
        outputs = list(zip(self.to_rgb, feature_maps, strict=True))[-1 if only_last else 0 :]
        return GeneratorOutput([to_rgb(features).tanh() for to_rgb, features in outputs], kl_loss)

    def sample_condition(self, text: TextFeatures, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the first stage's input and the KL loss."""
        mean, log_variance = F.glu(self.augmentation(text.sentences.flatten(1)).float()).chunk(2, 1)
        epsilon, latent = noise[:, : mean.shape[1]], noise[:, mean.shape[1] :]
        kl_loss = (mean.square() + log_variance.exp() - log_variance - 1).mean() / 2
        return torch.cat([mean + epsilon * (log_variance / 2).exp(), latent], 1), kl_loss


class _FirstStage(nn.Module):
    def __init__(self, config: GanConfig) -> None:
        super().__init__()
        step_count = count_upsample_steps(config.first_size)
        channels = [config.generator_channels << step for step in range(step_count, 0, -1)]
        self.linear = nn.Linear(config.condition_dim + config.noise_dim, 2 * 4 * 4 * channels[0], bias=False)
        self.norm = nn.BatchNorm1d(self.linear.out_features)
        self.blocks = nn.Sequential(*(GatedConvolution(count, count // 2, upsample=True) for count in channels))

    def forward(self, condition: Tensor) -> Tensor:
        return self.blocks(batch_norm(self.linear(condition), self.norm, GATED).unflatten(1, (4, 4, -1)).movedim(3, 1))


class _LaterStage(nn.Module):
    def __init__(self, config: GanConfig) -> None:
        super().__init__()
        channels, joined_channels = config.generator_channels, (1 + config.languages) * config.generator_channels
        self.word_projections = nn.ModuleList(
            nn.Linear(config.text_dim, channels, bias=False) for _ in range(config.languages)
        )
        self.blocks = nn.Sequential(
            *(ResidualBlock(joined_channels) for _ in range(config.residual_blocks)),
            GatedConvolution(joined_channels, channels, upsample=True),
        )

    def forward(self, features: Tensor, text: TextFeatures) -> Tensor:
        joined = word_attention(features.movedim(1, 3).flatten(1, 2), self.project_words(text), text.attention_mask)
        return self.blocks(joined.unflatten(1, features.shape[2:]).movedim(3, 1))

    def project_words(self, text: TextFeatures) -> Tensor:
        """Returns [batch, languages, tokens, generator_channels]."""
        by_language = zip(self.word_projections, text.words.unbind(1), strict=True)
        return torch.stack([projection(words) for projection, words in by_language], 1)
