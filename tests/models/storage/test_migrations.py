"""Formats 1 to 3 are mapped onto format 4 on load, and other libraries' tensor names are not."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from mmtk.models.gan.model import TextToImageModel
from mmtk.models.storage.migrations import migrate_config, migrate_run_settings, migrate_tensor_name
from mmtk.models.storage.model_directory import CONFIG, FORMAT_VERSION, WEIGHTS
from mmtk.models.translation_model import TranslationModel
from mmtk.models.vision.image_encoder import IMAGE_ENCODER_WEIGHTS

GOLDEN_MODELS = Path(__file__).parents[1] / "golden_models"
OLD_MODELS = [
    "format-1/generator",
    "format-1/translator",
    "format-2/bert-input",
    "format-2/fused",
    "format-2/transliterator",
    "format-3/backwards",
]


def read_json(path):
    return json.loads(path.read_bytes())


def save_again(name, output_directory):
    config = read_json(GOLDEN_MODELS / name / CONFIG)
    if config.get("bert"):
        pytest.importorskip("transformers")
    if config["kind"] == "generator":
        TextToImageModel.load(GOLDEN_MODELS / name).save(output_directory, config["preset"])
        return
    model = TranslationModel.load(GOLDEN_MODELS / name)
    model.save(output_directory)
    if model.image_encoder:
        model.image_encoder.save(output_directory)


def find_renamed_tensors(names):
    return [name for name in names if migrate_tensor_name(name) != name]


@pytest.mark.parametrize("name", OLD_MODELS)
def test_saved_old_model_has_new_names_and_the_same_tensors(name, tmp_path):
    save_again(name, tmp_path)
    config = read_json(tmp_path / CONFIG)
    assert config["format_version"] == FORMAT_VERSION
    assert not config.keys() & {"habits", "pictures", "shape", "spelling"}
    assert migrate_config(config) == config
    assert find_renamed_tensors(load_file(GOLDEN_MODELS / name / WEIGHTS))
    for path in (GOLDEN_MODELS / name).glob("*.safetensors"):
        expected = {migrate_tensor_name(key): tensor for key, tensor in load_file(path).items()}
        actual = load_file(tmp_path / path.name)
        assert len(actual) == len(load_file(path)) and not find_renamed_tensors(actual)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_dtype=False)


@pytest.mark.parametrize("kind", ["generator", "translator"])
def test_saved_format_1_model_equals_the_format_4_golden_model(kind, tmp_path):
    save_again(f"format-1/{kind}", tmp_path)
    expected_directory = GOLDEN_MODELS / "format-4" / kind
    assert read_json(tmp_path / CONFIG) == read_json(expected_directory / CONFIG)
    for file_name in [WEIGHTS] if kind == "generator" else [WEIGHTS, IMAGE_ENCODER_WEIGHTS]:
        actual, expected = load_file(tmp_path / file_name), load_file(expected_directory / file_name)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_dtype=False)


def test_migrate_tensor_name_is_idempotent_for_models_and_checkpoints():
    names = {name for path in GOLDEN_MODELS.rglob("*.safetensors") for name in load_file(path)}
    assert find_renamed_tensors(names) and not find_renamed_tensors(map(migrate_tensor_name, names))


@pytest.mark.parametrize("name", OLD_MODELS)
def test_migrate_config_is_idempotent(name):
    migrated = migrate_config(read_json(GOLDEN_MODELS / name / CONFIG))
    assert migrate_config(migrated) == migrated


def test_migrate_run_settings_is_idempotent():
    settings = read_json(GOLDEN_MODELS / "format-3/runs/transformer-run/resume/settings.json")
    migrated = migrate_run_settings(settings)
    assert migrated["hidden_size"] == settings["width"] and migrate_run_settings(migrated) == migrated


def test_migrate_tensor_name_keeps_bert_names():
    names = load_file(GOLDEN_MODELS / "format-2/fused/bert" / WEIGHTS)
    assert any(".output." in name for name in names) and not find_renamed_tensors(names)


def test_migrate_tensor_name_keeps_torchvision_names():
    from torchvision.models import Inception3, resnet50

    with torch.device("meta"):
        networks = [resnet50(), Inception3(init_weights=False)]
    assert not find_renamed_tensors(name for network in networks for name in network.state_dict())
