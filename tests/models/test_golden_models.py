"""Models of every released format load and give the same outputs. They have random weights. Never regenerate them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from mmtk import Translator
from mmtk.corpus.images import write_image
from mmtk.models.gan.inference import ImageGenerator
from mmtk.models.gan.model import TextToImageModel
from mmtk.models.storage.model_directory import FORMAT_VERSION

GOLDEN_MODELS = Path(__file__).parent / "golden_models"


def compute_outputs_of_format_1(directory, tmp_path):
    write_image(tmp_path / "photo.png", np.arange(40 * 40 * 3).reshape(40, 40, 3).astype(np.uint8))
    translator = Translator(directory / "translator", device="cpu", precision="fp32")
    scores = translator.score(["a dog"] * 2, ["ein Hund"] * 2, [tmp_path / "photo.png", None])
    image_generator = ImageGenerator(TextToImageModel.load(directory / "generator"), torch.device("cpu"), torch.float32)
    image = image_generator.generate_images(["a dog"], ["ein Hund"], [1])
    return [pair.log_probability for pair in scores] + image[0, :, ::5, ::5].flatten().tolist()


def compute_outputs_of_format_2(directory, _tmp_path):
    """This format added the LSTM, BERT and transliterators."""
    pytest.importorskip("transformers")
    pairs = {"fused": ("one two.", "eins"), "bert-input": ("one two.", "eins"), "transliterator": ("ONE", "ワン")}
    return [
        Translator(directory / name, device="cpu", precision="fp32").score([source], [target])[0].log_probability
        for name, (source, target) in pairs.items()
    ]


def compute_outputs_of_format_3(directory, _tmp_path):
    """This format added transliterators that write backwards."""
    translator = Translator(directory / "backwards", device="cpu", precision="fp32")
    return [pair.log_probability for pair in translator.score(["one", "eno"], ["ワン", "ンワ"])]


def compute_outputs_of_format_4(directory, tmp_path):
    """This format renamed keys and tensors. These are format 1's weights."""
    return compute_outputs_of_format_1(directory, tmp_path)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_golden_model_outputs_are_unchanged(version, tmp_path):
    directory, compute_outputs = GOLDEN_MODELS / f"format-{version}", globals()[f"compute_outputs_of_format_{version}"]
    assert compute_outputs(directory, tmp_path) == pytest.approx(
        json.loads((directory / "expected.json").read_text()), abs=2e-3
    )


@pytest.mark.parametrize(
    ("name", "expected"), list(json.loads((GOLDEN_MODELS / "expected_search.json").read_text()).items())
)
def test_golden_model_search_scores_are_unchanged(name, expected):
    """Recorded with 0.3.0, at its length limits. The text of random weights is not pinned, as it is not valid text."""
    if (GOLDEN_MODELS / name / "bert").exists():
        pytest.importorskip("transformers")
    translator = Translator(GOLDEN_MODELS / name, device="cpu", precision="fp32")
    for beam, score in expected["mean_log_probability_by_beam"].items():
        decoding = {"beam": int(beam), "length_penalty": 1.0, "max_length": expected["max_length"]}
        assert translator.hypotheses([expected["source"]], **decoding)[0][0].score == pytest.approx(score, abs=2e-4)
