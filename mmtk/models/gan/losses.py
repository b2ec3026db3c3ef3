"""AttnGAN's losses. `negative_mask`, [batch, batch], marks the caption-image pairs that are true negatives."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mmtk.models.gan.damsm_image_encoder import ImageFeatures
from mmtk.models.gan.discriminator import Discriminator
from mmtk.models.gan.text_encoder import TextFeatures

_GAMMA_1, _GAMMA_2, _GAMMA_3 = 4.0, 5.0, 10.0


def compute_discriminator_loss(
    discriminator: Discriminator, real: Tensor, fake: Tensor, text: TextFeatures, negative_mask: Tensor
) -> Tensor:
    """Two positive terms and three negative ones; the last pairs a real image with the previous example's captions."""
    features = discriminator(torch.cat([real.to(fake.dtype), fake]), groups=2)
    image_terms, caption_terms = discriminator.compute_match_terms(features, text.sentences)
    real_terms, fake_terms = image_terms.chunk(2)
    pairs = torch.cat([real_terms + caption_terms, fake_terms + caption_terms, real_terms + caption_terms.roll(1, 0)])
    real_logits, fake_logits = discriminator.compute_real_logits(features).chunk(2)
    real_matches, fake_matches, shifted_matches = discriminator.compute_match_logits(pairs, groups=3).chunk(3)
    is_negative = negative_mask.roll(1, 1).diagonal()
    mismatched = (F.softplus(shifted_matches) * is_negative).sum() / is_negative.sum().clamp(min=1)
    return _compute_bce(real_logits, real_matches) / 2 + (_compute_bce(-fake_logits, -fake_matches) + mismatched) / 3


def compute_adversarial_loss(discriminator: Discriminator, fake: Tensor, text: TextFeatures) -> Tensor:
    features = discriminator(fake)
    image_terms, caption_terms = discriminator.compute_match_terms(features, text.sentences)
    real_logits = discriminator.compute_real_logits(features)
    return _compute_bce(real_logits, discriminator.compute_match_logits(image_terms + caption_terms))


def _compute_bce(real_logits: Tensor, match_logits: Tensor) -> Tensor:
    """The sum of both heads' binary cross-entropies against the label 1."""
    return F.softplus(-torch.stack([real_logits, match_logits])).mean(1).sum()


def compute_matching_loss(image: ImageFeatures, text: TextFeatures, negative_mask: Tensor) -> Tensor:
    """DAMSM: a contrastive loss between captions and images, in both directions, at word and sentence level.

    Averaged over languages, so that its scale is the same for one or two.
    """
    with torch.autocast(negative_mask.device.type, enabled=False):
        sentence_scores = F.normalize(text.sentences, dim=2) @ F.normalize(image.global_features.float(), dim=1).T
        scores = torch.stack([sentence_scores, _compute_word_scores(image.regions.float(), text)])
        scores = _GAMMA_3 * scores.transpose(1, 2)  # [2, languages, captions, images]
        candidate_mask = negative_mask | torch.eye(len(negative_mask), dtype=torch.bool, device=negative_mask.device)
        scores = scores.masked_fill(~candidate_mask, -torch.inf)
        log_probabilities = (scores.log_softmax(2) + scores.log_softmax(3)).diagonal(dim1=2, dim2=3)
        return -log_probabilities.mean((1, 2)).sum()


def _compute_word_scores(regions: Tensor, text: TextFeatures) -> Tensor:
    """Returns [captions, languages, images]: a smooth maximum of each word's cosine with its attention context."""
    words = text.words.movedim(2, 0)  # [tokens, captions, languages, dim]; long last axes speed up softmax
    padding = torch.zeros_like(words[..., 0]).masked_fill_(~text.attention_mask.movedim(2, 0), -torch.inf)
    dots = (regions @ words.flatten(0, 2).T).unflatten(2, (len(words), -1))  # [images, regions, tokens, captions]
    attention = (_GAMMA_1 * (dots + padding.flatten(1)).softmax(2)).softmax(1).flatten(2)
    # The context vectors are never materialized: their norms follow from the regions' Gram matrix.
    squared_norms = (attention * (regions @ regions.mT @ attention)).sum(1) * words.square().sum(3).flatten()
    cosines = (attention * dots.flatten(2)).sum(1) * squared_norms.clamp(min=1e-12).rsqrt()
    return (_GAMMA_2 * cosines.unflatten(1, padding.shape) + padding).logsumexp(1).movedim(0, 2)
