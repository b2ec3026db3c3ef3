import os

import numpy as np
import pytest
import torch
from PIL import Image

from mmtk.errors import UsageError
from mmtk.models.vision.feature_cache import ImageFeatureCache
from mmtk.models.vision.image_encoder import ImageEncoder


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MMTK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def images(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(6)]
    for index, path in enumerate(paths):
        Image.fromarray(np.full((32, 32, 3), 40 * index, np.uint8)).save(path)
    return paths


@pytest.fixture
def encoder():
    return ImageEncoder.create("small", 32)


@pytest.fixture
def limit_entries(encoder, monkeypatch):
    return lambda count: monkeypatch.setenv(
        "MMTK_CACHE_GB", str(count * encoder.num_regions * encoder.feature_dim * 2 / 1e9)
    )


def list_entries(cache_directory):
    return set(cache_directory.glob("regions/*/*/*"))


@pytest.mark.parametrize("method", ["fill", "read"])
def test_cache_stays_within_limit_when_images_are_touched(cache_directory, images, encoder, limit_entries, method):
    limit_entries(10.5)
    other_file = cache_directory / "bert" / "notes.txt"
    other_file.parent.mkdir(parents=True)
    other_file.write_text("not an entry")
    for second in range(5):
        for path in images:
            os.utime(path, (second, second))
        getattr(ImageFeatureCache(encoder), method)(images)
        assert 6 <= len(list_entries(cache_directory)) <= 10
    assert other_file.exists()


def test_cache_evicts_least_recently_used_entry(cache_directory, images, encoder, limit_entries):
    limit_entries(3.5)
    cache = ImageFeatureCache(encoder)
    cache.fill(images[:1])
    (first_entry,) = list_entries(cache_directory)
    cache.fill(images[1:3])
    for entry in list_entries(cache_directory):
        os.utime(entry, (0, 1 if entry == first_entry else 2))
    cache.read(images[:1])
    cache.fill(images[3:4])
    assert first_entry in list_entries(cache_directory) and len(list_entries(cache_directory)) == 3


def test_fill_keeps_all_entries_of_one_run(cache_directory, images, encoder, limit_entries):
    limit_entries(2)
    ImageFeatureCache(encoder).fill(images[:3])
    ImageFeatureCache(encoder).fill(images)
    assert len(list_entries(cache_directory)) == 6


def test_invalid_limit_is_usage_error(cache_directory, images, encoder, monkeypatch):
    monkeypatch.setenv("MMTK_CACHE_GB", "5G")
    with pytest.raises(UsageError, match="MMTK_CACHE_GB=5G"):
        ImageFeatureCache(encoder).fill(images)


def test_unwritable_cache_gives_same_features_and_one_message(cache_directory, images, encoder, capsys):
    cache_directory.touch()
    ImageFeatureCache(encoder).fill(images)
    assert torch.equal(ImageFeatureCache(encoder).read(images), encoder.encode_files(images).bfloat16())
    assert capsys.readouterr().err.count("continuing uncached") == 1


def test_unwritable_cache_trains_same_bert_model(train_tiny_model, toy_pairs, toy_bert, tmp_path, monkeypatch):
    (tmp_path / "unwritable").touch()
    weights = []
    for name in ("writable", "unwritable"):
        monkeypatch.setenv("MMTK_CACHE", str(tmp_path / name))
        model = train_tiny_model(
            toy_pairs(20), tmp_path / f"{name}-model", 2, bert=str(toy_bert), layers=1, hidden_size=32
        )
        weights.append((model / "model.safetensors").read_bytes())
    assert weights[0] == weights[1] and any((tmp_path / "writable/bert").iterdir())
