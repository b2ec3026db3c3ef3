"""Every command rejects a corrupt or newer model with a one-line error, and never executes code from a model."""

import json
import math
import os
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch

from mmtk import MmtkError, Translator
from mmtk.models.gan.model import GanLossNetworks, TextToImageModel
from mmtk.models.storage.model_directory import read_tensors, write_tensors
from mmtk.models.translation_model import TranslationModel

from .calls import CliCase

_ONE_STEP_OPTIONS, _IMAGE_ROOT = "--max-steps 1 --device cpu", "--image-root {image_root}"
_BT_COMMAND = "bt-iterate --pairs {pairs} --captions {captions} --dev {dev} --init {run}"
LOADING_COMMANDS = {
    "translator": [
        "translate {corrupt_model} {src}",
        "translate {translator} {src} --ensemble {corrupt_model}",
        "translate {translator} {src} --rerank {corrupt_model}",
        "pseudo-triplet {corrupt_model} {captions}",
        "export {corrupt_model}",
        f"report {{corrupt_model}} --records {{test}} {_IMAGE_ROOT}",
        f"report {{run}} --records {{test}} {_IMAGE_ROOT}",
        f"train-nmt {{pairs}} --init {{corrupt_model}} {_ONE_STEP_OPTIONS}",
        f"{_BT_COMMAND} {_IMAGE_ROOT} {_ONE_STEP_OPTIONS}",
    ],
    "generator": [
        "translate {translator} {src} --imagine {corrupt_model}",
        "pseudo-triplet {corrupt_model} {pairs} --image-dir {generated}",
        f"score-images {{triplets}} --matcher {{corrupt_model}} {_IMAGE_ROOT}",
        f"report {{corrupt_model}} --records {{test}} {_IMAGE_ROOT}",
        f"report {{run}} --records {{test}} {_IMAGE_ROOT}",
        f"train-nmt {{pairs}} --init {{translator}} --generator {{corrupt_model}} {_ONE_STEP_OPTIONS}",
        f"train-t2i {{triplets}} --init {{corrupt_model}} {_IMAGE_ROOT} {_ONE_STEP_OPTIONS}",
        f"{_BT_COMMAND} {_IMAGE_ROOT} {_ONE_STEP_OPTIONS}",
    ],
}


def load_model(directory):
    return (
        (TextToImageModel.load(directory), GanLossNetworks.load(directory))
        if directory.name == "generator"
        else TranslationModel.load(directory)
    )


def edit_json(path, change):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content))


def edit_tensor(path, change):
    """Applies `change` to the largest tensor, and removes that tensor if the result is None."""
    tensors = read_tensors(path)
    name = max(tensors, key=lambda name: tensors[name].numel())
    changed = change(tensors.pop(name))
    write_tensors(path, tensors if changed is None else tensors | {name: changed})


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def assert_rejected(directory, action, message="corrupt|not a (subword )?model"):
    with pytest.raises(MmtkError, match=message) as error_info:
        action()
    assert str(directory) in str(error_info.value) and "\n" not in str(error_info.value)


@pytest.fixture
def copy_fixture(fixture_paths, tmp_path):
    return lambda model: shutil.copytree(fixture_paths[model], tmp_path / model, dirs_exist_ok=True)


@pytest.mark.parametrize(("kind", "line"), [(kind, line) for kind, lines in LOADING_COMMANDS.items() for line in lines])
def test_commands_reject_newer_or_corrupt_model(run_case, copy_fixture, tmp_path, kind, line):
    def inflate_config(config):
        sizes, key = (config["transformer"], "layers") if kind == "translator" else (config["shape"], "text_width")
        sizes[key] = 10**9

    corruptions = {
        "newer than this mmtk's .*upgrade": lambda: edit_json(
            config, lambda content: content.update(format_version=99)
        ),
        "corrupt.*model.safetensors": lambda: truncate_file(corrupt_model / "model.safetensors"),
        "corrupt.*larger network": lambda: edit_json(config, inflate_config),
    }
    for message, corrupt in corruptions.items():
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        run = copy_fixture("run")
        corrupt_model, config = run / "initial" / kind, run / "initial" / kind / "config.json"
        corrupt()
        assert_rejected(corrupt_model, partial(run_case, CliCase(line), corrupt_model=corrupt_model, run=run), message)
        assert line.startswith("bt-iterate") or not (tmp_path / "out").exists()


def replace_file_with(create):
    return lambda path: (path.unlink(), create(path))


FILE_CORRUPTIONS = {
    "missing": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "truncated": truncate_file,
    "a directory": replace_file_with(Path.mkdir),
    "a pipe": replace_file_with(os.mkfifo),
    "a Git LFS pointer": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\nsize 12\n"),
    "a list": lambda path: path.write_text("[1]"),
    "deeply nested": lambda path: path.write_text("[" * 100_000),
    "1 GB of zeros": lambda path: (path.write_bytes(b""), os.truncate(path, 1 << 30)),
}


@pytest.mark.parametrize("corruption", FILE_CORRUPTIONS)
@pytest.mark.parametrize("kind", LOADING_COMMANDS)
def test_load_rejects_each_corrupt_file(fixture_paths, copy_fixture, kind, corruption):
    for file in fixture_paths[kind].iterdir():
        directory = copy_fixture(kind)
        FILE_CORRUPTIONS[corruption](directory / file.name)
        assert_rejected(directory, lambda: load_model(directory), f"{file.name}|format_version")  # noqa: B023
        shutil.rmtree(directory)


@pytest.mark.parametrize(
    "change",
    [lambda _: None, lambda tensor: tensor[1:], torch.flatten, lambda tensor: tensor * math.nan],
    ids=["absent", "shorter", "flat", "NaN"],
)
@pytest.mark.parametrize("kind", LOADING_COMMANDS)
def test_load_rejects_invalid_tensor_in_each_file(fixture_paths, copy_fixture, kind, change):
    for file in fixture_paths[kind].glob("*.safetensors"):
        directory = copy_fixture(kind)
        edit_tensor(directory / file.name, change)
        assert_rejected(directory, lambda: load_model(directory), "corrupt")  # noqa: B023


@pytest.mark.parametrize("kind", LOADING_COMMANDS)
def test_load_rejects_integer_weights_and_mismatched_tokenizer(fixture_paths, copy_fixture, kind):
    edit_tensor((directory := copy_fixture(kind)) / "model.safetensors", torch.Tensor.int)
    assert_rejected(directory, lambda: load_model(directory), "integers")
    shutil.copy(fixture_paths["transliterator"] / "subwords.model", copy_fixture(kind))
    assert_rejected(directory, lambda: load_model(directory), "subwords.model has 266 tokens")


@pytest.mark.parametrize("model", ["translator", "transliterator", "generator"])
def test_load_rejects_out_of_range_or_mistyped_config_values(copy_fixture, model):
    directory = copy_fixture(model)
    config = json.loads((directory / "config.json").read_bytes())
    for group in [config, *(value for value in config.values() if isinstance(value, dict))]:
        for key, valid_value in list(group.items()):
            paths = (
                ["../translator", str(directory)] if key in ("architecture", "matching_encoder", "attention") else []
            )
            invalid_values = [*paths, ""] if isinstance(valid_value, str) else ["8"]
            if valid_value is None:  # not in use
                continue
            for value in [10**9, 10**30, -1, math.nan, [8], *invalid_values, *[None] * (key != "spelling")]:
                group[key] = value
                (directory / "config.json").write_text(json.dumps(config))
                assert_rejected(directory, lambda: load_model(directory), "corrupt|newer")
            group[key] = valid_value


@pytest.mark.parametrize("heads", [0, 3])
def test_load_rejects_invalid_head_count(copy_fixture, heads):
    edit_json(
        (directory := copy_fixture("translator")) / "config.json",
        lambda content: content["transformer"].update(heads=heads),
    )
    assert_rejected(directory, lambda: load_model(directory), "heads")


def test_load_distinguishes_foreign_model_from_corrupt_model(fixture_paths):
    assert_rejected(fixture_paths["bert"], lambda: load_model(fixture_paths["bert"]), "not an mmtk model")


def test_bert_load_ignores_remote_code_and_stored_name(fixture_paths, copy_fixture, tmp_path):
    directory, marker_path = copy_fixture("fused"), tmp_path / "was-run"
    (directory / "bert" / "custom.py").write_text(f"open({str(marker_path)!r}, 'w')\n")
    classes = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model", "AutoTokenizer": ["custom.Tokenizer"] * 2}
    for name in ("config.json", "tokenizer_config.json"):
        edit_json(directory / "bert" / name, lambda content: content.update(auto_map=classes))
    edit_json(directory / "config.json", lambda content: content["bert"].update(name=str(fixture_paths["bert"])))
    actual, expected = (Translator(path).score(["one two."], ["eins"]) for path in (directory, fixture_paths["fused"]))
    assert actual == expected
    edit_json(directory / "bert" / "config.json", lambda content: content.update(model_type="custom"))
    assert_rejected(directory, lambda: load_model(directory))
    assert not marker_path.exists()


def test_bert_load_does_not_execute_pickle(copy_fixture, tmp_path):
    class MkdirOnUnpickle:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "was-run"),)

    directory = copy_fixture("fused")
    (directory / "bert" / "model.safetensors").unlink()
    torch.save({"weight": MkdirOnUnpickle()}, directory / "bert" / "pytorch_model.bin")
    assert_rejected(directory, lambda: load_model(directory))
    assert not (tmp_path / "was-run").exists()


def test_bert_load_rejects_truncated_files_and_mismatched_model(fixture_paths, copy_fixture):
    for file in (fixture_paths["fused"] / "bert").iterdir():
        truncate_file((directory := copy_fixture("fused")) / "bert" / file.name)
        assert_rejected(directory, lambda: load_model(directory))
    shutil.copytree(fixture_paths["bert"], copy_fixture("fused") / "bert", dirs_exist_ok=True)
    assert_rejected(directory, lambda: load_model(directory), "corrupt")


@pytest.mark.parametrize(
    ("name", "file"),
    [
        *(
            ("train-nmt", f"resume/corpus/{file}")
            for file in ("about.json", "photos", "source.tokens", "target.lengths")
        ),
        *(("train-nmt", file) for file in ("subwords.model", "pictures.safetensors", "resume/translation.safetensors")),
        *(("train-t2i", f"resume/{file}.safetensors") for file in ("encoders", "gan")),
        ("pretrain-bert", "resume/pretraining.safetensors"),
    ],
)
def test_resume_rejects_truncated_file(run_case, get_baseline_run, tmp_path, name, file):
    output_directory = shutil.copytree(get_baseline_run(name)[1], tmp_path / "out")
    truncate_file(output_directory / file)
    assert_rejected(output_directory, lambda: run_case(name, "--max-steps", 2))
