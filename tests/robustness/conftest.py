import functools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmtk.backtranslation.results import Result, write_results
from mmtk.cli.app import run
from mmtk.image_metrics import evaluate
from mmtk.image_metrics.inception import read_image_batch
from mmtk.models.gan.model import GanLossNetworks, TextToImageModel

from .calls import CLI_CASES, IMAGE_NAMES, FileVariant, get_descriptor_path, read_result

GOLDEN_MODELS = Path(__file__).parents[1] / "models" / "golden_models"


class FakeInception:
    """Replaces Inception, whose weights need a download."""

    signature = "judge:fake"

    def __init__(self, weights, device, size):
        self.device = device

    def extract_features(self, paths):
        return read_image_batch(paths, 2, self.device).flatten(1)

    def compute_logits(self, features):
        return features


@pytest.fixture(scope="session")
def rgb_images():
    """Gray with one white corner, so that every image mode represents them losslessly."""
    images = np.random.default_rng(0).integers(0, 256, (len(IMAGE_NAMES), 3, 4), np.uint8).repeat(10, 1).repeat(10, 2)
    images[:, :10, :10] = 255
    return [Image.fromarray(image).convert("RGB") for image in images]


@pytest.fixture(scope="session")
def fixture_paths(rgb_images, toy_bert, tmp_path_factory):
    """The paths that cases use besides samples. The weights are random, so any input change alters the output."""
    directory = tmp_path_factory.mktemp("fixtures")
    (directory / "image_root").mkdir()
    for name, image in zip(IMAGE_NAMES, rgb_images, strict=True):
        image.save(directory / "image_root" / name)
    stage = shutil.copytree(GOLDEN_MODELS / "format-1", directory / "run" / "initial")
    GanLossNetworks(TextToImageModel.load(stage / "generator").config).save(stage / "generator")
    write_results(directory / "run", [Result("initial", 1.0, None, "initial/translator", "initial/generator")])
    return (
        {name: directory / name for name in ("image_root", "run", "generated")}
        | {name: stage / name for name in ("translator", "generator")}
        | {name: GOLDEN_MODELS / "format-2" / name for name in ("transliterator", "fused")}
        | {"bert": toy_bert}
    )


@pytest.fixture(scope="session")
def run_case_in(fixture_paths):
    """Saves a case's samples in `directory`, except those in `paths`, and runs the case in this process."""

    def run_case(directory, name, *options, variant=FileVariant(), **paths):  # noqa: B008
        case = CLI_CASES.get(name, name)
        inputs = {sample: paths.get(sample) or variant.save(sample, directory) for sample in case.inputs}
        paths = fixture_paths | {"out": directory / "out"} | inputs | paths
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(evaluate, "Inception", FakeInception)
            run([*case.build_arguments(paths), *map(str, options)])
        return read_result(paths["out"], inputs) if paths["out"].is_relative_to(directory) else None

    return run_case


@pytest.fixture
def run_case(run_case_in, tmp_path):
    return functools.partial(run_case_in, tmp_path)


@pytest.fixture(scope="session")
def get_baseline_run(run_case_in, tmp_path_factory):
    """Returns a case's result on plain UTF-8 files, and its --out path."""

    @functools.cache
    def run_baseline(name):
        directory = tmp_path_factory.mktemp(name)
        return run_case_in(directory, name), directory / "out"

    return run_baseline


@pytest.fixture
def make_pipe(request):
    """Returns the reader and the writer of a new pipe."""

    def open_pipe():
        descriptors = zip(os.pipe(), ("rb", "wb"), strict=True)
        files = [open(descriptor, mode, buffering=0) for descriptor, mode in descriptors]  # noqa: SIM115
        for file in files:
            request.addfinalizer(file.close)
        return files

    return open_pipe


@pytest.fixture
def make_filled_pipe(make_pipe):
    """Returns the path of a pipe that contains `data`, like a shell's <(...)."""

    def fill_pipe(data):
        reader, writer = make_pipe()
        with writer:
            writer.write(data)
        return get_descriptor_path(reader)

    return fill_pipe


@pytest.fixture
def baseline_output(get_baseline_run, name):
    return get_baseline_run(name)[0]
