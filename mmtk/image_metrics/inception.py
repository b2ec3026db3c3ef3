"""Inception v3 features and logits for the Inception score and FID."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmtk.corpus.images import read_images
from mmtk.devices import get_compute_dtype
from mmtk.errors import MmtkError
from mmtk.image_metrics.config import INCEPTION_SIZE
from mmtk.models.storage.model_directory import WEIGHTS, hash_tensors
from mmtk.models.vision.imagenet import create_inception, fold_inception_trunk, load_pretrained

# A CPU is fastest while the feature maps stay in its cache.
_BATCH_SIZES = {"cpu": 4, "cuda": 128}


class Inception:
    def __init__(self, weights: str, device: torch.device, size: int) -> None:
        """`weights` is "inception" or a directory. Images are resized to `size`, then interpolated to 299."""
        if weights != "inception" and not Path(weights, WEIGHTS).is_file():
            raise MmtkError(f"--judge {weights}: expected a directory with Inception v3's {WEIGHTS}; fix or omit it")
        network = create_inception("meta")
        load_pretrained(network, "inception", weights, "--judge")
        self._device, self._dtype, self._size = device, get_compute_dtype(device), size
        digest = hash_tensors(network.state_dict().values())
        self.signature = (
            f"judge:torchvision-inception-v3|weights:{'tv_in1k@' * (weights == 'inception')}{digest}"
            f"|size:{size}|precision:{str(self._dtype).removeprefix('torch.')}"
        )
        self._classifier = network.fc
        trunk: Any = nn.Sequential(*fold_inception_trunk(network))
        self._trunk = trunk.to(device, self._dtype, memory_format=torch.channels_last)

    @torch.no_grad()
    def extract_features(self, paths: Sequence[str]) -> Tensor:
        """Returns [images, feature_dim] on the CPU."""
        features = []
        for batch in read_image_batch(paths, self._size, self._device).split(_BATCH_SIZES[self._device.type]):
            images = F.interpolate(batch, (INCEPTION_SIZE, INCEPTION_SIZE), mode="bilinear").to(self._dtype)
            features.append(self._trunk(images).mean((2, 3), dtype=torch.float32))
        return torch.cat(features).cpu()

    def compute_logits(self, features: Tensor) -> Tensor:
        """Maps [images, feature_dim] to [images, classes]."""
        return self._classifier(features)


def read_image_batch(paths: Sequence[str], size: int, device: torch.device) -> Tensor:
    """Returns [images, 3, size, size] in [-1, 1], the input range of Inception and the DAMSM encoders."""
    return torch.from_numpy(read_images(paths, size)).to(device).movedim(3, 1) / 127.5 - 1
