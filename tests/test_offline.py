"""Local weights cause no network access, and an unreachable network is reported without retries."""

import errno
import shutil
import socket

import pytest
import torch

from mmtk import MmtkError, Translator
from mmtk.models.bert_encoder import BertEncoder
from mmtk.models.storage.model_directory import WEIGHTS, write_tensors
from mmtk.models.vision.imagenet import load_pretrained


@pytest.fixture(autouse=True)
def connection_attempts(monkeypatch, tmp_path):
    """Makes every connection fail without setting HF_HUB_OFFLINE, and gives the hub's client an empty cache."""
    attempts = []

    def raise_unreachable(*arguments, **_):
        attempts.append(arguments)
        raise OSError(errno.ENETUNREACH, "Network is unreachable")

    monkeypatch.setattr(socket, "getaddrinfo", raise_unreachable)
    monkeypatch.setattr(socket.socket, "connect", raise_unreachable)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return attempts


def create_hub_cache_entry(tmp_path, repository):
    """Returns the snapshot directory of `repository` in the hub's cache."""
    root = tmp_path / "hub" / f"models--{repository.replace('/', '--')}"
    (root / "refs").mkdir(parents=True)
    (root / "refs/main").write_text("0" * 40)
    return root / "snapshots" / ("0" * 40)


@pytest.mark.parametrize("location", ["directory", "cache"])
def test_local_image_encoder_weights_need_no_network(connection_attempts, tmp_path, location):
    directory = (
        tmp_path / "my weights"
        if location == "directory"
        else create_hub_cache_entry(tmp_path, "timm/resnet50.tv_in1k")
    )
    stored, network = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    write_tensors(directory / WEIGHTS, stored.state_dict())
    load_pretrained(network, "resnet50", str(directory) if location == "directory" else "resnet50", "--picture-encoder")
    assert torch.equal(network.weight, stored.weight)
    assert connection_attempts == []


def test_model_loads_after_bert_directory_is_deleted(
    connection_attempts, toy_bert, train_tiny_model, toy_pairs, tmp_path
):
    bert = shutil.copytree(toy_bert, tmp_path / "my bert")
    model = train_tiny_model(
        toy_pairs(40), tmp_path / "model", 1, bert=str(bert), preset=None, layers=1, hidden_size=32
    )
    shutil.rmtree(bert)
    assert len(Translator(model, device="cpu").translate(["one two."])) == 1
    assert connection_attempts == []


@pytest.mark.parametrize("is_offline", [False, True])
def test_missing_weights_are_reported_without_retry(connection_attempts, monkeypatch, capfd, is_offline):
    sleep_calls = []
    monkeypatch.setattr("time.sleep", sleep_calls.append)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", is_offline)
    with pytest.raises(MmtkError, match="go online, or give --judge a directory"):
        load_pretrained(torch.nn.Linear(2, 2), "inception", "inception", "--judge")
    assert (sleep_calls, capfd.readouterr().err, bool(connection_attempts)) == ([], "", not is_offline)


def test_cached_bert_needs_no_network_and_missing_bert_is_not_retried(
    connection_attempts, toy_bert, tmp_path, monkeypatch
):
    sleep_calls = []
    monkeypatch.setattr("time.sleep", sleep_calls.append)
    shutil.copytree(toy_bert, create_hub_cache_entry(tmp_path, "some/bert"))
    assert BertEncoder.fetch("some/bert").tokenize("one.") == ["[CLS]", "one", ".", "[SEP]"]
    assert connection_attempts == []
    with pytest.raises(MmtkError, match="or a directory"):
        BertEncoder.fetch("other/bert")
    assert connection_attempts and not sleep_calls
