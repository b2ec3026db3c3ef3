"""A generator's frozen DAMSM encoders, which map images and captions to a joint embedding space."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from mmtk.devices import autocast, get_compute_dtype
from mmtk.image_metrics.inception import read_image_batch
from mmtk.models.gan.model import GanLossNetworks, TextToImageModel
from mmtk.models.gan.text_encoder import normalize_caption, tokenize_captions
from mmtk.models.storage.model_directory import hash_weights

_CAPTION_BATCH_SIZE, _IMAGE_BATCH_SIZE = 1024, 32


class DamsmEncoder:
    """Returns embeddings on the CPU. The dot product of a caption's and an image's is their cosine similarity."""

    def __init__(self, model_directory: Path, device: torch.device) -> None:
        model, loss_networks = TextToImageModel.load(model_directory), GanLossNetworks.load(model_directory)
        self._config, self._tokenizer, self._device = model.config, model.subwords, device
        self._encode_text = model.text_encoders.to(device).eval()
        self._encode_image = loss_networks.matching_encoder.to(device).eval()
        self.signature = f"matcher:{hash_weights(model_directory)}"

    @torch.no_grad()
    def encode_captions(self, captions: Sequence[Sequence[str]]) -> Tensor:
        """Returns [captions, feature_dim]: the mean of each caption's unit vectors over its languages."""
        token_ids = tokenize_captions(self._tokenizer, list(zip(*captions, strict=True)), self._config.max_tokens)
        batches = torch.from_numpy(token_ids).to(self._device).split(_CAPTION_BATCH_SIZE)
        return torch.cat([F.normalize(self._encode_text(batch).sentences, dim=2).mean(1) for batch in batches]).cpu()

    def count_truncated(self, captions: Sequence[Sequence[str]]) -> int:
        """Counts the captions that, with EOS, exceed `max_tokens`."""
        token_ids = self._tokenizer.encode([normalize_caption(text) for texts in captions for text in texts])
        return sum(len(ids) >= self._config.max_tokens for ids in token_ids)

    @torch.no_grad()
    def encode_images(self, paths: Sequence[str]) -> Tensor:
        """Returns [images, feature_dim], computed at the generator's output resolution."""
        batches = read_image_batch(paths, self._config.sizes[-1], self._device).split(_IMAGE_BATCH_SIZE)
        with autocast(self._device, get_compute_dtype(self._device)):
            features = torch.cat([self._encode_image(batch).global_features for batch in batches])
        return F.normalize(features.float(), dim=1).cpu()
