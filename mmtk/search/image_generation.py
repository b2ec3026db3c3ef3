"""Generates an image for each segment that has none. Imported on demand, as it loads the GAN."""

import zlib
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import numpy as np
from torch import Tensor

from mmtk.models.gan.inference import ImageGenerator
from mmtk.search.engine import InferenceEngine, SourceBatch

_BATCH_SIZE = 128


class MissingImageGenerator:
    def __init__(self, model_directory: Path, engine: InferenceEngine) -> None:
        self._generator, self._engine = ImageGenerator.load(model_directory, engine.device), engine

    def add_images(self, sources: SourceBatch, texts: Sequence[str], drafts: Sequence[str], seed: int) -> SourceBatch:
        """`texts` are the preprocessed sources, and `drafts` their translations without an image."""

        def generate_batch(indices: Sequence[int]) -> Tensor:
            batch_texts = [texts[index] for index in indices]
            seeds = [seed << 32 | zlib.crc32(text.encode()) for text in batch_texts]
            return self._generator.generate_images(batch_texts, [drafts[index] for index in indices], seeds)

        batches = batched(np.flatnonzero(sources.image_indices < 0).tolist(), _BATCH_SIZE)
        return self._engine.add_images(sources, map(generate_batch, batches))
