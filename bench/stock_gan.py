"""Reference implementation of the GAN's passes in plain PyTorch layers, as in the papers, on the same weights.

Tests compare the fused, folded and batched implementations with it, and gan.py uses it as the baseline.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmtk.models.gan.text_encoder import TextFeatures
from mmtk.ops import upsample, word_attention


def generate_images(generator: Any, text: TextFeatures, noise: Tensor, only_last: bool = False) -> list[Tensor]:
    condition, _ = generator.sample_condition(text, noise)
    first = generator.first_stage
    features = F.glu(first.norm(first.linear(condition))).unflatten(1, (4, 4, -1)).movedim(3, 1)
    layout = _get_memory_format(generator.to_rgb[0])
    features = features.contiguous(memory_format=layout)
    for block in first.blocks:
        features = upsample.upsample_block_reference(features, block.convolution.weight, block.norm)
    feature_maps = [features]
    for stage in generator.later_stages:
        words = stage.project_words(text)
        joined = word_attention.word_attention_reference(feature_maps[-1].flatten(2).mT, words, text.attention_mask)
        features = joined.mT.unflatten(2, feature_maps[-1].shape[2:]).contiguous(memory_format=layout)
        *residual, last = stage.blocks
        for block in residual:
            gated = F.glu(block.gated.norm(block.gated.convolution(features)), 1)
            features = features + block.norm(block.convolution(gated))
        feature_maps.append(upsample.upsample_block_reference(features, last.convolution.weight, last.norm))
    outputs = list(zip(generator.to_rgb, feature_maps, strict=True))[-1 if only_last else 0 :]
    return [to_rgb(features).tanh() for to_rgb, features in outputs]


def compute_discriminator_loss(
    discriminator: Any, real: Tensor, fake: Tensor, text: TextFeatures, negative_mask: Tensor
) -> Tensor:
    real, fake = _extract_features(discriminator, real), _extract_features(discriminator, fake)
    real_loss = _compute_head_losses(discriminator, real, text, 1)
    fake_loss = _compute_head_losses(discriminator, fake, text, 0)
    is_negative = negative_mask.roll(1, 1).diagonal()
    shifted_pairs = _fuse_sentences(discriminator, real, text.sentences.roll(1, 0))
    mismatched = _compute_bce(discriminator.match_head, shifted_pairs, 0)
    return real_loss / 2 + (fake_loss + (mismatched * is_negative).sum() / is_negative.sum().clamp(min=1)) / 3


def compute_adversarial_loss(discriminator: Any, fake: Tensor, text: TextFeatures) -> Tensor:
    return _compute_head_losses(discriminator, _extract_features(discriminator, fake), text, 1)


def _compute_head_losses(discriminator: Any, features: Tensor, text: TextFeatures, label: float) -> Tensor:
    matched = _compute_bce(discriminator.match_head, _fuse_sentences(discriminator, features, text.sentences), label)
    return _compute_bce(discriminator.real_head, features, label).mean() + matched.mean()


def _extract_features(discriminator: Any, images: Tensor) -> Tensor:
    (first, activation, *downsampling), *reductions = discriminator.body
    features = activation(first(images))
    for block in (*downsampling, *reductions):
        features = _apply_block(block, features)
    return features


def _fuse_sentences(discriminator: Any, features: Tensor, sentences: Tensor) -> Tensor:
    tiled = sentences.flatten(1).to(features.dtype)[:, :, None, None].expand(-1, -1, 4, 4)
    return _apply_block(discriminator.joint, torch.cat([features, tiled], 1))


def _apply_block(block: Any, features: Tensor) -> Tensor:
    convolution, norm = block
    return F.leaky_relu(norm(convolution(features)), 0.2, inplace=True)


def _compute_bce(head: nn.Linear, features: Tensor, label: float) -> Tensor:
    logits = head(features.movedim(1, 3).flatten(1))[:, 0].float()
    return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label), reduction="none")


def _get_memory_format(convolution: nn.Conv2d) -> torch.memory_format:
    return torch.contiguous_format if convolution.weight.is_contiguous() else torch.channels_last
