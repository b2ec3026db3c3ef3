"""The GAN's architecture config. This module does not import torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GanConfig:
    """The defaults are the thesis's."""

    languages: int = 2
    vocabulary_size: int = 16_000  # in a preset, the upper limit
    max_tokens: int = 48  # longer captions are truncated
    embedding_dim: int = 300
    text_dim: int = 256  # per language, for both LSTM directions together
    text_dropout: float = 0.5
    noise_dim: int = 100
    condition_dim: int = 100
    generator_channels: int = 48
    discriminator_channels: int = 96
    residual_blocks: int = 3
    first_size: int = 64  # in pixels; each later stage doubles it
    stages: int = 3
    matching_encoder: str = "inception"  # or "small"

    @property
    def sizes(self) -> list[int]:
        return [self.first_size << stage for stage in range(self.stages)]

    @property
    def sentence_dim(self) -> int:
        return self.languages * self.text_dim


def count_upsample_steps(size: int) -> int:
    """From the 4 x 4 feature map, where the generator starts and a discriminator ends, to `size` pixels."""
    return (size // 4).bit_length() - 1
