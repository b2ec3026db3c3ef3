"""Maps images to region and global features in the text encoders' space, for the matching loss.

Separate from the translator's image encoder: the generator reads the translation, and would learn to leak it.
"""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F

from mmtk.models.gan.config import GanConfig
from mmtk.models.gan.discriminator import DownsampleBlocks
from mmtk.models.vision.imagenet import create_inception, fold_inception_trunk, load_pretrained


class ImageFeatures(NamedTuple):
    regions: Tensor  # [batch, num_regions, text_dim]
    global_features: Tensor  # [batch, text_dim]


class DamsmImageEncoder(nn.Module):
    def __init__(self, config: GanConfig, pretrained: str | None = None) -> None:
        """`pretrained` is "inception" or a directory with its weights. With None, the caller loads the weights."""
        super().__init__()
        self.trunk = _SmallTrunk() if config.matching_encoder == "small" else _InceptionTrunk(pretrained)
        self.to_regions = nn.Linear(self.trunk.region_dim, config.text_dim, bias=False)
        self.to_global = nn.Linear(self.trunk.global_dim, config.text_dim)

    def forward(self, images: Tensor) -> ImageFeatures:
        """images: [batch, 3, size, size] in [-1, 1]."""
        regions, global_features = self.trunk(images)
        return ImageFeatures(self.to_regions(regions.flatten(2).mT), self.to_global(global_features))


class _InceptionTrunk(nn.Module):
    """Inception v3, frozen, with batch norm folded in. Gradients pass through it to the image."""

    region_dim, global_dim = 768, 2048

    def __init__(self, pretrained: str | None) -> None:
        super().__init__()
        network = create_inception()
        if pretrained:
            load_pretrained(network, "inception", pretrained, "--matching-encoder")
        layers = fold_inception_trunk(network)
        for layer in layers:
            if hasattr(layer, "branch_pool"):
                layer.register_forward_pre_hook(_to_channels_first_on_gpu)
        split_index = layers.index(network.Mixed_7a)
        self.early, self.late = nn.Sequential(*layers[:split_index]), nn.Sequential(*layers[split_index:])
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        regions = self.early(F.interpolate(images, (299, 299), mode="bilinear"))  # 17 x 17
        return regions, self.late(regions).mean((2, 3))


def _to_channels_first_on_gpu(_block: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """On a GPU, torch 2.11 shifts the gradient of a padded channels-last average pooling by a pixel."""
    return inputs[0].contiguous() if inputs[0].is_cuda else inputs[0]


class _SmallTrunk(nn.Module):
    """Trained from scratch with the text encoders, so it needs no download."""

    region_dim, global_dim = 64, 4 * 4 * 64

    def __init__(self) -> None:
        super().__init__()
        self.blocks = DownsampleBlocks([16, 32, 64, self.region_dim])

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        regions = self.blocks(images)
        # The global features keep a coarse layout, which words such as "left" or "above" need.
        return regions, F.adaptive_avg_pool2d(regions, 4).flatten(1)
