"""Corrupt or untrusted files in a resumed run and in a translator's stored BERT."""

import shutil

import pytest
import torch

from mmtk import Translator
from mmtk.models.storage.model_directory import read_tensors
from mmtk.models.translation_model import TranslationModel

from .test_model_directories import assert_rejected, edit_json, edit_tensor, truncate_file


@pytest.fixture
def fused_model(fixture_paths, tmp_path):
    return shutil.copytree(fixture_paths["fused"], tmp_path / "fused")


@pytest.mark.parametrize(
    ("name", "file"),
    [
        *(("train-nmt", file) for file in ("resume/run.json", "resume/settings.json", "model.safetensors")),
        *(("train-t2i", file) for file in ("resume/preset.json", "model.safetensors")),
    ],
)
def test_resume_rejects_corrupt_run(run_case, get_baseline_run, tmp_path, name, file):
    truncate_file(shutil.copytree(get_baseline_run(name)[1], tmp_path / "out") / file)
    assert_rejected(tmp_path / "out", lambda: run_case(name))


def test_resume_rejects_corrupt_log(run_case, get_baseline_run, tmp_path):
    (shutil.copytree(get_baseline_run("train-nmt")[1], tmp_path / "out") / "log.jsonl").write_text("{\n")
    assert_rejected(tmp_path / "out", lambda: run_case("train-nmt", "--max-steps", 2))


@pytest.mark.parametrize("name", ["train-nmt", "train-t2i"])
def test_resume_does_not_overwrite_newer_model(run_case, get_baseline_run, tmp_path, name):
    output_directory = shutil.copytree(get_baseline_run(name)[1], tmp_path / "out")
    edit_json(output_directory / "config.json", lambda config: config.update(format_version=99))
    assert_rejected(output_directory, lambda: run_case(name, "--max-steps", 2), "upgrade mmtk")


def test_bt_iterate_rejects_corrupt_loss_networks_before_training(run_case, fixture_paths, tmp_path):
    truncate_file(shutil.copytree(fixture_paths["run"], tmp_path / "run") / "initial/generator/critics.safetensors")
    assert_rejected(tmp_path / "run", lambda: run_case("bt-iterate", run=tmp_path / "run"))
    assert not (tmp_path / "out").exists()


def test_bert_load_rejects_missing_weight(fused_model):
    edit_tensor(fused_model / "bert" / "model.safetensors", lambda _: None)
    assert_rejected(fused_model, lambda: TranslationModel.load(fused_model))


@pytest.mark.parametrize("layers", [2, 300])
def test_bert_load_rejects_more_layers_than_stored(fused_model, layers):
    edit_json(fused_model / "bert" / "config.json", lambda config: config.update(num_hidden_layers=layers))
    assert_rejected(
        fused_model, lambda: TranslationModel.load(fused_model), "larger network" if layers > 2 else "corrupt"
    )


@pytest.mark.parametrize("file", ["pytorch_model.bin", "adapter_model.bin"])
def test_bert_load_rejects_any_pickle(fused_model, file):
    weights_path = fused_model / "bert" / "model.safetensors"
    torch.save(read_tensors(weights_path), fused_model / "bert" / file)
    if file == "pytorch_model.bin":
        weights_path.unlink()
    else:
        edit_json(fused_model / "bert" / "config.json", lambda config: config.update(transformers_weights=file))
    assert_rejected(fused_model, lambda: TranslationModel.load(fused_model))


def test_bert_load_ignores_attn_implementation(fixture_paths, fused_model):
    """With the `kernels` package installed, a hub name in `attn_implementation` would be downloaded and run."""
    edit_json(fused_model / "bert" / "config.json", lambda config: config.update(attn_implementation="custom"))
    actual, expected = (
        Translator(path).score(["one two."], ["eins"]) for path in (fused_model, fixture_paths["fused"])
    )
    assert actual == expected
