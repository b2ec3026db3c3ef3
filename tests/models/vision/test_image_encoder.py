import os

import pytest
import torch
from PIL import Image
from torch import nn

from mmtk.errors import MmtkError
from mmtk.models.storage.model_directory import write_tensors
from mmtk.models.vision.feature_cache import ImageFeatureCache
from mmtk.models.vision.image_encoder import ImageEncoder
from mmtk.models.vision.imagenet import normalize_images

CPU = torch.device("cpu")


@pytest.fixture
def image_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("MMTK_CACHE", str(tmp_path / "cache"))
    paths = [tmp_path / f"{color}.png" for color in ("red", "green", "blue")]
    for path in paths:
        Image.new("RGB", (50, 30), path.stem).save(path)
    return paths


def test_resnet_matches_torchvision_on_the_center_crop(tmp_path):
    from torchvision.models import resnet50

    torch.manual_seed(0)
    network = resnet50().eval()
    for norm in (layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)):
        nn.init.uniform_(norm.weight, 0.3, 1)
        nn.init.normal_(norm.running_mean, std=0.2)
    write_tensors(tmp_path / "model.safetensors", network.state_dict())
    images = torch.rand(2, 3, 80, 80)
    with torch.no_grad():
        expected = (
            nn.Sequential(*list(network.children())[:-2])(normalize_images(images[..., 5:75, 5:75])).flatten(2).mT
        )
    encoder = ImageEncoder.create(str(tmp_path), 70)
    assert expected.shape[1:] == (encoder.num_regions, encoder.feature_dim)
    for dtype, tolerance in [(torch.float32, 3e-3), (torch.bfloat16, 3e-2)]:
        assert (encoder.to_device(CPU, dtype)(images) - expected).norm() < tolerance * expected.norm()


def test_save_and_load_preserve_features(tmp_path):
    encoder, images = ImageEncoder.create("small", 64), torch.rand(3, 3, 50, 50)
    expected = encoder(images)
    encoder.to_device(CPU, torch.bfloat16).save(tmp_path)
    loaded = ImageEncoder.load(tmp_path, "small", 64)
    assert torch.equal(loaded(images), expected)
    assert loaded.fingerprint == encoder.fingerprint != ImageEncoder.create("small", 32).fingerprint


def test_small_encoder_features_encode_color_and_position():
    images = torch.full((3, 3, 73, 73), 0.5)
    images[1, 0, 8:16, 8:16] = images[2, 2, 8:16, 8:16] = 1
    plain, red, blue = ImageEncoder.create("small", 64)(images)
    assert [int((first - second).norm(dim=1).argmax()) for first, second in [(red, plain), (red, blue)]] == [0, 0]
    assert torch.pdist(plain).min() > 1


def test_create_reports_unavailable_weights_with_a_hint(tmp_path, monkeypatch):
    def raise_connection_error(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("mmtk.models.storage.hub.probe_file", raise_connection_error)
    write_tensors(tmp_path / "model.safetensors", {"conv1.weight": torch.zeros(1)})
    for name, message in [("resnet50", "cannot download"), ("resnet5", "there is no"), (tmp_path, "not the weights")]:
        with pytest.raises(MmtkError, match=f"{message}.*give --picture-encoder a directory"):
            ImageEncoder.create(str(name), 64)


def test_cache_computes_each_image_once_until_it_changes(image_paths, monkeypatch):
    encoder, computed = ImageEncoder.create("small", 32), []
    encode = encoder.encode_files
    monkeypatch.setattr(encoder, "encode_files", lambda paths: computed.extend(paths) or encode(paths))
    ImageFeatureCache(encoder).fill(image_paths + image_paths)
    cache = ImageFeatureCache(encoder)
    cache.fill(image_paths)
    assert torch.equal(cache.read(image_paths[::-1]), encode(image_paths).bfloat16().flip(0))
    assert computed == image_paths
    Image.new("RGB", (50, 30), "white").save(image_paths[1])
    os.utime(image_paths[1], ns=(1, 1))
    assert torch.equal(cache.read(image_paths)[1], encode(image_paths[1:2])[0].bfloat16())
    assert computed == [*image_paths, image_paths[1]]


def test_cache_replaces_a_truncated_entry(image_paths, tmp_path):
    cache = ImageFeatureCache(ImageEncoder.create("small", 32))
    expected = cache.read(image_paths[:1])
    (entry,) = (path for path in (tmp_path / "cache").rglob("*") if path.is_file())
    entry.write_bytes(b"cut")
    assert torch.equal(cache.read(image_paths[:1]), expected)


def test_cache_reports_unreadable_images_before_encoding(image_paths, tmp_path):
    cache = ImageFeatureCache(ImageEncoder.create("small", 32))
    with pytest.raises(MmtkError, match=r"one\.jpg.*two\.jpg"):
        cache.fill([*image_paths, tmp_path / "one.jpg", tmp_path / "two.jpg"])
    assert not (tmp_path / "cache").exists()
