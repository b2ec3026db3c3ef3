import json
from collections import Counter
from pathlib import Path

import pytest
import torch
from PIL import Image

from mmtk import MmtkError
from mmtk.cli.app import run
from mmtk.image_metrics.config import ImageMetricConfig
from mmtk.image_metrics.evaluate import score_image_files
from mmtk.image_metrics.inception import Inception, read_image_batch
from mmtk.metrics.formatting import format_as_text
from mmtk.models.gan.model import GanLossNetworks, TextToImageModel
from mmtk.models.storage.model_directory import WEIGHTS, hash_weights, write_tensors
from mmtk.models.vision.imagenet import normalize_images

CPU = torch.device("cpu")


class FakeFeatureExtractor:
    signature = "judge:color"

    def __init__(self):
        self.call_counts = Counter()

    def extract_features(self, paths):
        self.call_counts.update(paths)
        return read_image_batch(paths, 8, CPU).mean((2, 3))

    def compute_logits(self, features):
        return 20 * features


@pytest.fixture
def extractor(monkeypatch):
    fake = FakeFeatureExtractor()
    monkeypatch.setattr("mmtk.image_metrics.evaluate.Inception", lambda *_: fake)
    return fake


@pytest.fixture
def write_color_records(tmp_path, write_records):
    """Writes a file of records, with an image and two captions for each color."""

    def write(name, *colors):
        for color in colors:
            Image.new("RGB", (20, 30), color).save(tmp_path / f"{color}.png")
        records = [{"src": n + c, "tgt": c, "image": str(tmp_path / f"{c}.png")} for c in colors for n in ("", "a ")]
        return write_records(tmp_path / name, records)

    return write


def test_score_image_files_encodes_each_image_once_across_systems(write_color_records, extractor):
    real, uniform = write_color_records("real", "red", "lime", "blue"), write_color_records("dull", "red", "darkred")
    rows = score_image_files([real, uniform, uniform], ImageMetricConfig(real, device="cpu"))
    varied, same, *uniform_scores = (score.score for row in rows for score in row.scores)
    assert (varied, same) == pytest.approx((3, 0), abs=1e-4)
    assert uniform_scores[0] == pytest.approx(1) and uniform_scores[1] > 1 and uniform_scores[:2] == uniform_scores[2:]
    assert list(extractor.call_counts.values()) == [1] * 4
    assert f"fid of {uniform}: pictures:2|ref:3|judge:color|" in "\n".join(format_as_text(rows))


def test_score_image_files_counts_ignored_records(write_color_records, extractor, capsys):
    file = write_color_records("records", "red", "lime", "blue", "white", "black")
    run(["score-images", str(file), "--device", "cpu"])
    assert capsys.readouterr().err.splitlines()[-1] == (
        "score-images: records with a repeated image, which counts once: 5; images left out of the Inception score: 1"
    )


def test_score_image_files_validates_inputs_before_extraction(write_color_records, extractor, tmp_path):
    valid, invalid = write_color_records("good", "red", "lime"), write_color_records("bad", "red", "blue")
    (tmp_path / "blue.png").unlink()
    for file, message in (
        (invalid, "blue.png .no such file"),
        (write_color_records("one", "red"), "one: .* at least two"),
    ):
        with pytest.raises(MmtkError, match=message):
            score_image_files([valid, file], ImageMetricConfig(device="cpu"))
    assert not extractor.call_counts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["fid"]}, "fid and --ref"),
        ({"metrics": ["inception-score"], "matcher": Path("t2i")}, "r-precision and --matcher"),
        ({"metrics": ["kid"]}, "choose from inception-score"),
    ],
)
def test_config_rejects_invalid_options(options, message):
    with pytest.raises(MmtkError, match=message):
        ImageMetricConfig(**options)


def test_score_images_computes_r_precision_with_matcher(write_color_records, tmp_path, capsys):
    model_directory, output_path = tmp_path / "generator", tmp_path / "out"
    model_directory.mkdir()
    model = TextToImageModel.load(Path(__file__).parents[1] / "models/golden_models/format-1/generator")
    model.save(model_directory, "tiny")
    GanLossNetworks(model.config).save(model_directory)
    records = write_color_records("records", "red", "lime", "blue")
    options = ["--matcher", model_directory, "--metric", "r-precision", "--format", "jsonl", "-o", output_path]
    run(["score-images", *map(str, [records, records, *options])])
    first, second = map(json.loads, output_path.read_text().splitlines())
    assert first == second and list(first) == ["file", "metric", "score", "signature", "interval"]
    assert first["signature"].startswith(f"captions:6|rivals:4|matcher:{hash_weights(model_directory)}|")
    assert "truncated" not in capsys.readouterr().err
    with records.open("a") as file:
        print(json.dumps({"src": "red " * 1100, "tgt": "rot", "image": str(tmp_path / "red.png")}), file=file)
    run(["score-images", *map(str, [records, *options])])
    assert capsys.readouterr().err.splitlines()[-1] == "score-images: captions truncated to the matcher's limit: 1"


def test_inception_from_directory_matches_torchvision(tmp_path, monkeypatch):
    from torchvision.models import Inception3

    torch.manual_seed(0)
    network = Inception3(aux_logits=False, init_weights=False, transform_input=True).eval().requires_grad_(False)
    for name, weight in network.state_dict().items():
        if name.endswith(("conv.weight", "running_var")):  # so that the last layer still depends on the input
            weight *= 2.5 if weight.dim() > 1 else 1.1
    write_tensors(tmp_path / WEIGHTS, network.state_dict())
    noise = torch.randint(256, (299, 299, 3), dtype=torch.uint8)
    Image.fromarray(noise.numpy()).save(tmp_path / "noise.png")
    monkeypatch.setattr("mmtk.image_metrics.inception.get_compute_dtype", lambda _: torch.float32)
    extractor = Inception(str(tmp_path), CPU, 299)
    logits = extractor.compute_logits(extractor.extract_features([str(tmp_path / "noise.png")]))
    torch.testing.assert_close(logits, network(normalize_images(noise.movedim(2, 0)[None] / 255)), atol=1e-4, rtol=1e-4)
    assert logits.std() > 0.05 and "tv_in1k" not in extractor.signature
    with pytest.raises(MmtkError, match="expected a directory"):
        Inception(str(tmp_path / "missing"), CPU, 299)
