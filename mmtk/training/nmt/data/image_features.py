"""Image features of a translation batch: cached for real images, and computed for generated images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmtk.models.gan.inference import ImageGenerator
from mmtk.models.vision.feature_cache import ImageFeatureCache
from mmtk.models.vision.image_encoder import ImageEncoder
from mmtk.text.subword_tokenizer import SubwordTokenizer
from mmtk.training.nmt.data.tokenized_corpus import TokenizedCorpus


class ImageBatchSpec(NamedTuple):
    """The part of a batch's image input that is prepared on the host."""

    has_image: np.ndarray  # [examples] bool
    is_generated: np.ndarray  # [images] bool
    real_features: Tensor  # [real images, num_regions, feature_dim]
    captions: tuple[list[str], list[str]]  # the source and target of each image to generate
    seeds: list[int]


class ImageFeatureProvider:
    def __init__(
        self,
        corpus: TokenizedCorpus,
        image_paths: Sequence[str],
        tokenizer: SubwordTokenizer,
        encoder: ImageEncoder,
        image_generator: ImageGenerator | None,
        dropout: float,
    ) -> None:
        """With `image_generator`, a pair without an image gets a newly generated one each time that it is sampled."""
        self._corpus, self._image_paths, self._tokenizer = corpus, image_paths, tokenizer
        self._encoder, self._cache = encoder, ImageFeatureCache(encoder)
        self._image_generator, self._dropout = image_generator, dropout

    def build_spec(self, examples: np.ndarray, rng: np.random.Generator) -> ImageBatchSpec:
        image_indices = self._corpus.image_indices[examples]
        has_image = ((image_indices >= 0) | bool(self._image_generator)) & (rng.random(len(examples)) >= self._dropout)
        image_indices, examples = image_indices[has_image], examples[has_image]
        is_generated = image_indices < 0
        sources, targets = (
            self._tokenizer.decode(side.select(examples[is_generated]).drop_last_of_each().to_lists())
            for side in (self._corpus.source, self._corpus.target)
        )
        features = self._cache.read([self._image_paths[index] for index in image_indices[~is_generated]])
        seeds = rng.integers(1 << 62, size=len(sources)).tolist()
        return ImageBatchSpec(has_image, is_generated, features, (sources, targets), seeds)

    def compute_features(self, spec: ImageBatchSpec) -> Tensor:
        """[images, num_regions, feature_dim] on the encoder's device. Generated images are never copied to the host."""
        real_features = spec.real_features.to(self._encoder.device, self._encoder.dtype, non_blocking=True)
        if not (self._image_generator and spec.seeds):
            return real_features
        generated_features = self._encoder(self._image_generator.generate_images(*spec.captions, spec.seeds))
        # Indices, because indexing with a boolean mask synchronizes with the GPU.
        indices = torch.from_numpy(spec.is_generated.argsort(kind="stable").argsort())
        features = torch.cat([real_features, generated_features])
        return features.index_select(0, indices.to(features.device, non_blocking=True))
