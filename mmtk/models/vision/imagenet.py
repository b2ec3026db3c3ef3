"""ImageNet classifiers from the Hugging Face hub or a local directory, and the input that they expect."""

import functools
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from mmtk.devices import is_out_of_memory
from mmtk.errors import MmtkError
from mmtk.models.storage.hub import download_file
from mmtk.models.storage.model_directory import WEIGHTS, read_tensors

_REPOSITORIES = {"resnet50": "timm/resnet50.tv_in1k", "inception": "timm/inception_v3.tv_in1k"}
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_pretrained(network: nn.Module, architecture: str, name: str, option: str) -> None:
    """Loads weights into a torchvision `network`. `name`, the value of `option`, is `architecture` or a directory."""
    repository = _REPOSITORIES[architecture]
    hint = f"give {option} a directory that contains {WEIGHTS} from huggingface.co/{repository}"
    path = download_file(repository, WEIGHTS, hint) if name == architecture else Path(name, WEIGHTS)
    if not path.is_file():
        raise MmtkError(f"{option} {name}: there is no {path}; choose {architecture} or small, or {hint}")
    try:
        weights = read_tensors(path)
    except safetensors.SafetensorError as error:
        if is_out_of_memory(error):
            raise
        raise MmtkError(f"{path}: not the weights of {architecture} ({error}); {hint}") from error
    expected = network.state_dict()
    # Batch norm's step counts are the only part that a published file may lack.
    weights = {key: torch.tensor(0) for key in expected if key.endswith("num_batches_tracked")} | weights
    for key, tensor in expected.items():
        actual = weights.get(key)
        if actual is None or actual.shape != tensor.shape or actual.is_floating_point() != tensor.is_floating_point():
            raise MmtkError(f"{path}: not the weights of {architecture} ({key} is missing or differs); {hint}")
    network.load_state_dict({key: weights[key] for key in expected}, assign=True)
    network.float().requires_grad_(False).eval()


def fold_batch_norm(convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> tuple[nn.Parameter, nn.Parameter]:
    """The weight and bias of a single convolution that equals `convolution` followed by `norm`."""
    assert norm.running_mean is not None and norm.running_var is not None
    return fuse_conv_bn_weights(
        convolution.weight, convolution.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )


def create_inception(device: str | None = None) -> Any:
    """torchvision's Inception v3, without its auxiliary classifier."""
    from torchvision.models.inception import Inception3  # slow to import

    with torch.device(device or torch.get_default_device()):
        return Inception3(aux_logits=False, init_weights=False)


def fold_inception_trunk(network: Any) -> list[nn.Module]:
    """Folds batch norm into the convolutions, in place, and returns the layers before the global pooling."""
    for unit in [layer for layer in network.modules() if hasattr(layer, "bn")]:
        unit.conv.weight, unit.conv.bias = fold_batch_norm(unit.conv, unit.bn)
        unit.bn = nn.Identity()
    layers = list(network.children())
    return layers[: layers.index(network.avgpool)]


def normalize_images(images: Tensor) -> Tensor:
    """Normalizes [batch, 3, height, width] in [0, 1] with ImageNet's mean and standard deviation."""
    mean, std = _get_mean_and_std(images.device, images.dtype)
    return (images - mean) / std


@functools.cache
@torch.inference_mode(False)
def _get_mean_and_std(device: torch.device, dtype: torch.dtype) -> Tensor:
    """Cached, since an upload synchronizes with the GPU."""
    return torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=device, dtype=dtype).view(2, 3, 1, 1)
