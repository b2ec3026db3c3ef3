"""Only invalid files are reported as a corrupt model."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

from mmtk import MmtkError
from mmtk.models.bert_encoder import BertEncoder
from mmtk.models.storage.model_directory import WEIGHTS, write_tensors
from mmtk.models.translation_model import TranslationModel
from mmtk.models.vision.imagenet import load_pretrained
from mmtk.training.nmt.data.tokenized_corpus import TokenizedCorpus


@pytest.fixture(scope="module")
def model_directory(train_tiny_model, colored_triplets, toy_bert, tmp_path_factory):
    options = {"preset": None, "layers": 1, "hidden_size": 32, "image_encoder": "small", "image_size": 32}
    return train_tiny_model(
        colored_triplets, tmp_path_factory.mktemp("load") / "model", 1, bert=str(toy_bert), **options
    )


def exhaust_cpu_memory(*_, **__):
    torch.ones(1, device="cpu").new_empty(1 << 58)


OUT_OF_MEMORY_CASES = [
    (exhaust_cpu_memory, RuntimeError),
    (torch.OutOfMemoryError("CUDA"), torch.OutOfMemoryError),
    (MemoryError(), MemoryError),
]


@pytest.mark.parametrize(
    "target",
    [
        "safetensors.torch.load_file",
        "mmtk.models.seq2seq.transformer.Transformer.__init__",
        "mmtk.models.vision.backbones.RandomFilters.__init__",
        "mmtk.models.vision.backbones.RandomFilters.forward",
        "transformers.BertModel.__init__",
    ],
)
@pytest.mark.parametrize(("side_effect", "expected"), [*OUT_OF_MEMORY_CASES, (TypeError("a bug"), TypeError)])
def test_load_propagates_errors_that_no_file_caused(model_directory, target, side_effect, expected):
    with mock.patch(target, side_effect=side_effect), pytest.raises(expected):
        TranslationModel.load(model_directory)


@pytest.mark.parametrize(("side_effect", "expected"), OUT_OF_MEMORY_CASES)
def test_load_pretrained_propagates_out_of_memory(tmp_path, side_effect, expected):
    write_tensors(tmp_path / WEIGHTS, (network := torch.nn.Linear(2, 2)).state_dict())
    with mock.patch("safetensors.torch.load_file", side_effect=side_effect), pytest.raises(expected):
        load_pretrained(network, "resnet50", str(tmp_path), "--picture-encoder")


def test_bert_load_names_a_missing_package(model_directory):
    missing_package = mock.patch("transformers.AutoTokenizer.from_pretrained", side_effect=ImportError("no sudachipy"))
    with missing_package, pytest.raises(MmtkError, match=r"needs another package .*sudachipy"):
        BertEncoder.load(model_directory, "name")


@pytest.mark.parametrize(
    ("file_name", "edit_config", "expected"),
    [
        ("config.json", lambda config: config["statistics"].update(color=1), 'unknown key "color"'),
        ("config.json", lambda config: config["transformer"].__delitem__("hidden_size"), '"hidden_size" is missing'),
        ("config.json", lambda config: config["image_encoder"].update(color=1), '"image_encoder" is'),
        ("config.json", lambda config: config.update(bert=[1]), '"bert" is'),
        ("config.json", lambda config: config.update(bert=None), '"bert" .* is null'),
        ("bert/config.json", lambda config: config.update(vocab_size=10**9), "larger network"),
        ("bert/config.json", lambda config: config.update(hidden_size=2**40), "larger network"),
        ("bert/config.json", lambda _: [1], "not a JSON object"),
        ("bert/tokenizer_config.json", lambda _: [1], "not a JSON object"),
    ],
)
def test_load_names_an_invalid_config_structure(model_directory, tmp_path, file_name, edit_config, expected):
    path = Path(shutil.copytree(model_directory, tmp_path / "model"), file_name)
    config = json.loads(path.read_bytes())
    path.write_text(json.dumps(edit_config(config) or config))
    with pytest.raises(MmtkError, match=f"corrupt[ ;].*{expected}"):
        TranslationModel.load(tmp_path / "model")


def test_load_leaves_the_random_state_unchanged(model_directory):
    expected = torch.get_rng_state()
    TranslationModel.load(model_directory)
    assert torch.equal(torch.get_rng_state(), expected)


@pytest.mark.parametrize("edit_metadata", [list, len, lambda _: None, lambda metadata: metadata | {"color": 1}])
def test_corpus_open_rejects_invalid_metadata(model_directory, tmp_path, edit_metadata):
    path = shutil.copytree(model_directory / "resume/corpus", tmp_path / "corpus") / "about.json"
    path.write_text(json.dumps(edit_metadata(json.loads(path.read_bytes()))))
    with pytest.raises(MmtkError, match=r"corrupt .about\.json"):
        TokenizedCorpus.open(path.parent)


def test_load_does_not_import_the_meta_kernel_decompositions():
    script = """
import sys
from pathlib import Path
from mmtk.models.gan.model import TextToImageModel
from mmtk.models.translation_model import TranslationModel
TextToImageModel.load(Path("format-1/generator"))
TranslationModel.load(Path("format-1/translator"))
TranslationModel.load(Path("format-2/transliterator"))
assert not {"sympy", "torch._dynamo"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1] / "golden_models", check=True)
