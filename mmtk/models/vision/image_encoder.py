"""Frozen image encoder: maps images to features of shape [batch, num_regions, feature_dim]."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmtk.corpus.images import read_images
from mmtk.models.storage.model_directory import hash_tensors, read_tensors, wrap_load_errors, write_tensors
from mmtk.models.vision.backbones import RandomFilters, ResNet50, Weights
from mmtk.models.vision.imagenet import normalize_images

IMAGE_ENCODER_WEIGHTS = "pictures.safetensors"
_NETWORKS: dict[str, type[ResNet50] | type[RandomFilters]] = {"resnet50": ResNet50, "small": RandomFilters}
# Per forward pass. A CPU is fastest while the feature maps fit in its cache.
_MAX_BATCH_PIXELS = {"cpu": 8 * 224**2, "cuda": 256 * 224**2}


class ImageEncoder(nn.Module):
    def __init__(self, architecture: str, size: int, weights: Weights) -> None:
        super().__init__()
        self.architecture, self.size = architecture, size
        self.feature_dim = _NETWORKS[architecture].feature_dim
        self.num_regions = _NETWORKS[architecture].count_regions(size)
        self.resize_size = round(size * 256 / 224)
        # Rounded to the stored dtype now, so that saving and loading changes no feature.
        self._weights = {name: weights[name].detach().half().contiguous() for name in sorted(weights)}
        self.to_device(torch.device("cpu"), torch.float32)

    @classmethod
    def create(cls, name: str, size: int) -> Self:
        """`name` is resnet50, a directory with its model.safetensors, or small."""
        architecture = cls.get_architecture(name)
        return cls(architecture, size, _NETWORKS[architecture].load_initial_weights(name))

    @staticmethod
    def get_architecture(name: str) -> str:
        return "small" if name == "small" else "resnet50"

    @classmethod
    def load(cls, model_directory: Path, architecture: str, size: int) -> Self:
        with wrap_load_errors(model_directory, IMAGE_ENCODER_WEIGHTS):
            return cls(architecture, size, read_tensors(model_directory / IMAGE_ENCODER_WEIGHTS))

    def save(self, model_directory: Path) -> None:
        write_tensors(model_directory / IMAGE_ENCODER_WEIGHTS, self._weights)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for encoders that compute the same features."""
        return f"{self.architecture}-{self.size}-{hash_tensors(self._weights.values())}"

    def to_device(self, device: torch.device, dtype: torch.dtype) -> Self:
        self.device, self.dtype = device, dtype
        self._batch_size = max(1, _MAX_BATCH_PIXELS[device.type] // self.size**2)
        weights = {name: weight.to(device, dtype) for name, weight in self._weights.items()}
        self.network = _NETWORKS[self.architecture](weights)
        return self.eval()

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        """images: [batch, 3, height, width] in [0, 1]."""
        if not len(images):
            return torch.empty(0, self.num_regions, self.feature_dim, device=self.device, dtype=self.dtype)
        with torch.autocast(self.device.type, enabled=False):
            return torch.cat([self.network(self._preprocess(batch)) for batch in images.split(self._batch_size)])

    def encode_files(self, paths: Sequence[str | Path]) -> Tensor:
        features = torch.empty(len(paths), self.num_regions, self.feature_dim, device=self.device, dtype=self.dtype)
        for start in range(0, len(paths), self._batch_size):
            pixels = torch.from_numpy(read_images(paths[start : start + self._batch_size], self.resize_size))
            features[start : start + len(pixels)] = self(pixels.to(self.device).permute(0, 3, 1, 2) / 255)
        return features

    def _preprocess(self, images: Tensor) -> Tensor:
        images, size = images.to(self.device, torch.float32), self.resize_size
        if images.shape[2:] != (size, size):
            images = F.interpolate(images, (size, size), mode="bilinear", antialias=max(images.shape[2:]) > size)
        margin = (size - self.size) // 2
        crop = images[:, :, margin : margin + self.size, margin : margin + self.size]
        return normalize_images(crop).to(self.dtype).contiguous(memory_format=torch.channels_last)
