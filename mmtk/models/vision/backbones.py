"""The two frozen backbones, which map normalized images to [batch, num_regions, feature_dim]."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmtk.models.vision.fused_convolution import FusedConvolution
from mmtk.models.vision.imagenet import fold_batch_norm, load_pretrained
from mmtk.ops.cudnn_benchmark import enable_cudnn_benchmark

Weights = Mapping[str, Tensor]
_GPU_BATCH_MULTIPLE = 32  # cuDNN benchmarks each new batch size, and a translator's batch sizes vary


def _build_convolution(weights: Weights, name: str, stride: int = 1, relu: bool = True) -> FusedConvolution:
    return FusedConvolution(weights[f"{name}.weight"], weights[f"{name}.bias"], stride, relu)


class ResNet50(nn.Module):
    """ResNet-50 up to its last feature map. `weights` has torchvision's names, with batch norm folded in."""

    feature_dim = 2048

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.stem = _build_convolution(weights, "conv1", stride=2)
        self.blocks = nn.Sequential()
        for stage, blocks in enumerate((3, 4, 6, 3), 1):
            for block in range(blocks):
                self.blocks.append(_Bottleneck(weights, f"layer{stage}.{block}", 2 if stage > 1 and not block else 1))

    @staticmethod
    def load_initial_weights(name: str) -> Weights:
        from torchvision.models import resnet50  # slow to import, and not needed to load a model

        with torch.device("meta"):
            network = resnet50()
        load_pretrained(network, "resnet50", name, "--picture-encoder")
        weights = {}
        for (key, layer), (_, next_layer) in pairwise(network.named_modules()):
            if isinstance(layer, nn.Conv2d):
                weights[f"{key}.weight"], weights[f"{key}.bias"] = fold_batch_norm(layer, next_layer)
        return weights

    @staticmethod
    def count_regions(size: int) -> int:
        return (-(-size // 32)) ** 2

    def forward(self, images: Tensor) -> Tensor:
        batch_size = len(images)
        if images.is_cuda and (padding := -batch_size % _GPU_BATCH_MULTIPLE):
            images = F.pad(images.movedim(1, 3), (0, 0, 0, 0, 0, 0, 0, padding)).movedim(3, 1)
        with enable_cudnn_benchmark():
            return self.blocks(F.max_pool2d(self.stem(images), 3, 2, 1))[:batch_size].flatten(2).mT


class _Bottleneck(nn.Module):
    def __init__(self, weights: Weights, name: str, stride: int) -> None:
        super().__init__()
        self.conv1 = _build_convolution(weights, f"{name}.conv1")
        self.conv2 = _build_convolution(weights, f"{name}.conv2", stride)
        self.conv3 = _build_convolution(weights, f"{name}.conv3")
        self.shortcut: nn.Module = nn.Identity()
        if name.endswith(".0"):
            self.shortcut = _build_convolution(weights, f"{name}.downsample.0", stride, relu=False)

    def forward(self, features: Tensor) -> Tensor:
        return self.conv3(self.conv2(self.conv1(features)), self.shortcut(features))


class RandomFilters(nn.Module):
    """Untrained filters. The features of each cell in a 4 x 4 grid encode its edges, colors and position."""

    _GRID_SIZE, _EDGE_CHANNELS, _COLOR_CHANNELS = 4, 64, 48
    feature_dim = _EDGE_CHANNELS + _COLOR_CHANNELS + _GRID_SIZE**2

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.edges = nn.Sequential(*(_build_convolution(weights, f"edges.{layer}", stride=2) for layer in range(3)))
        self.colors = _build_convolution(weights, "colors")

    @classmethod
    def load_initial_weights(cls, name: str) -> Weights:
        rng = torch.Generator().manual_seed(0)
        shapes = {"edges.0": (16, 3, 3, 3), "edges.1": (32, 16, 3, 3), "edges.2": (cls._EDGE_CHANNELS, 32, 3, 3)}
        weights = {}
        for key, shape in (shapes | {"colors": (cls._COLOR_CHANNELS, 3, 1, 1)}).items():
            weight = torch.randn(shape, generator=rng)
            weights[f"{key}.weight"] = weight * (2 / weight[0].numel()) ** 0.5
            weights[f"{key}.bias"] = torch.zeros(len(weight))
        # Zero-sum filters ignore uniform color. Negative biases make each color filter selective.
        weights["edges.0.weight"] -= weights["edges.0.weight"].mean((2, 3), keepdim=True)
        weights["colors.bias"] -= 2 * torch.rand(cls._COLOR_CHANNELS, generator=rng)
        return weights

    @classmethod
    def count_regions(cls, size: int) -> int:
        return cls._GRID_SIZE**2

    def forward(self, images: Tensor) -> Tensor:
        feature_maps = self.edges(images), self.colors(F.avg_pool2d(images, 4))
        edges, colors = (F.adaptive_avg_pool2d(tensor, self._GRID_SIZE).flatten(2).mT for tensor in feature_maps)
        edges = F.rms_norm(edges, edges.shape[1:], eps=1e-3)  # contrast normalization
        positions = self._GRID_SIZE * torch.eye(self._GRID_SIZE**2, dtype=edges.dtype, device=edges.device)
        return torch.cat([edges, colors, positions.expand(len(images), -1, -1)], 2)
