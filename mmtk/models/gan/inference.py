"""Image generation with a trained GAN."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mmtk.devices import autocast, get_compute_dtype
from mmtk.errors import MmtkError
from mmtk.models.gan.blocks import fold_for_inference, to_channels_last
from mmtk.models.gan.model import TextToImageModel
from mmtk.models.gan.text_encoder import TextFeatures, tokenize_captions
from mmtk.ops.cudnn_benchmark import enable_cudnn_benchmark

# Per forward pass. A CPU is fastest while the feature maps fit in its cache.
_MAX_BATCH_PIXELS = {"cpu": 16 * 64**2, "cuda": 32 * 256**2}
_MAX_BATCH_SIZE = 128
# On a GPU, an LSTM takes hundreds of kernel launches at any batch size.
_TEXT_BATCH_SIZE = {"cpu": 1, "cuda": 256}


class ImageGenerator:
    def __init__(self, model: TextToImageModel, device: torch.device, dtype: torch.dtype) -> None:
        """Modifies `model` in place: it cannot be trained or saved afterwards."""
        self.device, self.dtype = device, dtype
        self.bilingual, self.size = model.config.languages == 2, model.config.sizes[-1]
        self._model = to_channels_last(model, device).requires_grad_(False).eval()
        fold_for_inference(model.generator, dtype)
        self._batch_size = min(max(1, _MAX_BATCH_PIXELS[device.type] // self.size**2), _MAX_BATCH_SIZE)
        self._text_batch_size = self._batch_size * max(1, _TEXT_BATCH_SIZE[device.type] // self._batch_size)

    @classmethod
    def load(cls, model_directory: Path, device: torch.device) -> Self:
        with torch.random.fork_rng(devices=[]):  # weight initialization consumes random numbers
            return cls(TextToImageModel.load(model_directory), device, get_compute_dtype(device))

    @torch.no_grad()
    def generate_images(self, sources: Sequence[str], targets: Sequence[str] | None, seeds: Sequence[int]) -> Tensor:
        """Returns [batch, 3, size, size] in [0, 1]. Each image depends only on its captions and seed.

        A monolingual generator ignores `targets`.
        """
        model, captions = self._model, [sources]
        if self.bilingual:
            if targets is None:
                raise MmtkError('this generator is bilingual; add a "tgt" key to each record')
            captions.append(targets)
        if any(len(lines) != len(seeds) for lines in captions):
            raise ValueError("expected one caption per language for each seed")
        images = torch.empty(len(seeds), self.size, self.size, 3, dtype=self.dtype, device=self.device).movedim(3, 1)
        if not len(seeds):
            return images
        # The last batch is padded with repeats: with a fixed shape, even rounding is independent of the batch.
        indices = np.arange(len(seeds) + -len(seeds) % self._text_batch_size) % len(seeds)
        token_ids = tokenize_captions(model.subwords, captions, model.config.max_tokens)
        texts = self._encode_text(self._upload(token_ids[indices]))
        noises = self._upload(np.stack([self._sample_noise(seed) for seed in seeds])[indices]).split(self._batch_size)
        with autocast(self.device, self.dtype), enable_cudnn_benchmark():
            for batch, text, noise in zip(images.split(self._batch_size), texts, noises, strict=False):
                batch.copy_(model.generator(text, noise, only_last=True).images[-1][: len(batch)])
        return images.add_(1).div_(2)

    def _sample_noise(self, seed: int) -> np.ndarray:
        return np.random.default_rng(int(seed) % 2**64).standard_normal(self._model.generator.noise_dim, np.float32)

    def _encode_text(self, token_ids: Tensor) -> Iterator[TextFeatures]:
        """Yields the text features of each generator batch."""
        for batch in token_ids.split(self._text_batch_size):
            text = self._model.text_encoders(batch)
            yield from map(TextFeatures, *(tensor.split(self._batch_size) for tensor in text))

    def _upload(self, array: np.ndarray) -> Tensor:
        """Copies from pinned memory, so that the host does not synchronize with the GPU."""
        tensor = torch.from_numpy(array)
        return tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor


def convert_to_uint8(images: Tensor) -> np.ndarray:
    """Maps [batch, 3, size, size] in [0, 1] to uint8 [batch, size, size, 3]."""
    return images.float().mul(255).round().byte().movedim(1, 3).cpu().numpy()
