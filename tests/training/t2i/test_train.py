import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from mmtk.errors import MmtkError, UsageError
from mmtk.models.gan.inference import ImageGenerator
from mmtk.models.storage.model_directory import CONFIG, FORMAT_VERSION, read_tensors, write_json
from mmtk.training import step_scheduler
from mmtk.training.config import Budget, RuntimeConfig
from mmtk.training.record_dataset import RecordDataset
from mmtk.training.run_directory import read_log
from mmtk.training.t2i.config import T2iConfig
from mmtk.training.t2i.tasks import GanTask, MatchingTask
from mmtk.training.t2i.train import train_t2i

CPU = torch.device("cpu")
COLORS = {"red": "rot", "lime": "grün", "blue": "blau"}
OPTIONS = T2iConfig(batch_size=4)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    directory, records = tmp_path_factory.mktemp("images"), []
    for index, (color, translation) in enumerate([*COLORS.items()] * 3):
        Image.new("RGB", (70, 50), color).save(path := directory / f"{index}.png")
        records += [{"src": f"{start}{color}", "tgt": translation, "image": str(path)} for start in ("", "all of it ")]
    return records


@pytest.fixture(scope="module")
def trained_run(records, tmp_path_factory):
    return train(records, tmp_path_factory.mktemp("trained") / "t2i")


def train(records, output_directory, steps=5, options=OPTIONS, init=None, **runtime_options):
    train_t2i(
        RecordDataset("records", records.copy),
        output_directory,
        options,
        RuntimeConfig(Budget(steps), device="cpu", **runtime_options),
        init,
    )
    return output_directory


def read_weights(directory):
    return read_tensors(directory / "model.safetensors") | read_tensors(directory / "critics.safetensors")


def find_changed_networks(first, second):
    first, second = read_weights(first), read_weights(second)
    return {name.partition(".")[0] for name in first if not torch.equal(first[name], second[name])}


def read_last_steps(directory):
    return {entry["phase"]: entry["step"] for entry in read_log(directory)}


def test_train_t2i_learns_to_follow_captions(records, tmp_path):
    image_generator = ImageGenerator.load(train(records, tmp_path / "t2i", 60, T2iConfig(batch_size=6)), CPU)
    images = image_generator.generate_images([*COLORS] * 3, [*COLORS.values()] * 3, range(9))
    assert images.mean((2, 3)).argmax(1).tolist() == [0, 1, 2] * 3


@pytest.mark.parametrize("phase", [MatchingTask, GanTask])
def test_train_t2i_resumes_exactly(records, trained_run, tmp_path, before_step, phase):
    before_step(phase, 2)
    with pytest.raises(SystemExit):
        train(records, tmp_path / "t2i")
    assert read_last_steps(tmp_path / "t2i")[phase.phase] == 2
    assert not find_changed_networks(train(records, tmp_path / "t2i"), trained_run)
    assert (tmp_path / "t2i/samples/step-5.png").read_bytes() == (trained_run / "samples/step-5.png").read_bytes()


def test_sample_grid_shows_real_images_and_saved_model_output(records, trained_run):
    samples = [json.loads(line) for line in (trained_run / "samples/captions.jsonl").read_bytes().splitlines()]
    assert [{key: sample[key] for key in records[0]} for sample in samples] == records[:16:2]
    cells = np.array(Image.open(trained_run / "samples/step-5.png")).reshape(8, 64, 5, 64, 3).swapaxes(1, 2)
    assert cells[:, 0].mean((1, 2)).argmax(1).tolist() == [0, 1, 2, 0, 1, 2, 0, 1]
    sample = samples[5]
    generated_images = ImageGenerator.load(trained_run, CPU).generate_images(
        [sample["src"]] * 4, [sample["tgt"]] * 4, sample["seeds"]
    )
    assert np.array_equal(cells[5, 1:], (generated_images.float() * 255).round().movedim(1, 3))


def test_train_t2i_weights_do_not_depend_on_save_interval(records, trained_run, tmp_path, monkeypatch):
    monkeypatch.setattr(step_scheduler, "_MIN_VALIDATION_INTERVAL", 2)
    assert not find_changed_networks(train(records, tmp_path / "t2i"), trained_run)
    assert sorted(path.stem for path in (tmp_path / "t2i/samples").glob("*.png")) == ["step-2", "step-4", "step-5"]


def test_train_t2i_larger_budget_extends_only_gan_phase(records, trained_run, tmp_path):
    extended = train(records, shutil.copytree(trained_run, tmp_path / "t2i"), steps=7)
    assert read_last_steps(extended) == {"matching": 5, "gan": 7}
    assert find_changed_networks(extended, trained_run) == {"generator", "discriminators"}


def test_train_t2i_init_loads_every_network_and_skips_matching(records, trained_run, tmp_path):
    changed_records = [record | {"tgt": "etwas Anderes"} for record in records]
    tuned = train(changed_records, tmp_path / "t2i", 1, OPTIONS | T2iConfig(learning_rate=1e-6), trained_run, seed=2)
    assert read_last_steps(tuned) == {"gan": 1}
    assert (tuned / "subwords.model").read_bytes() == (trained_run / "subwords.model").read_bytes()
    assert find_changed_networks(tuned, trained_run) == {"generator", "discriminators"}
    before, after = read_weights(trained_run), read_weights(tuned)
    assert max((before[name] - after[name]).abs().max() for name in before if name.endswith("weight")) < 1e-5


def test_train_t2i_rejects_incompatible_init(records, trained_run, tmp_path):
    write_json(tmp_path / "nmt" / CONFIG, {"format_version": FORMAT_VERSION, "kind": "translator"})
    one_language = [{"src": record["src"], "image": record["image"]} for record in records]
    for data, options, init, message in [
        (records, OPTIONS, tmp_path / "nmt", "this is a translator"),
        (records, T2iConfig(preset="thesis"), trained_run, "size of preset tiny"),
        (records, T2iConfig(matching_encoder="inception"), trained_run, "drop --matching-encoder"),
        (one_language, OPTIONS, trained_run, "reads two languages"),
    ]:
        with pytest.raises(MmtkError, match=message):
            train(data, tmp_path / "t2i", options=options, init=init)
    with pytest.raises(UsageError, match="also --out"):
        train(records, trained_run, init=trained_run)
    assert not (tmp_path / "t2i").exists()


def test_train_t2i_rejects_invalid_records_before_training(records, tmp_path):
    missing_images = [records[0] | {"image": str(tmp_path / name)} for name in ("one.jpg", "two.jpg")]
    for extra_records, message in [
        (missing_images, r"one\.jpg.*two\.jpg"),
        ([{"src": "red", "image": records[0]["image"]}], "only 18 of 19"),
        ([{"src": "red", "tgt": "rot"}], 'record 19 has no "image"'),
    ]:
        with pytest.raises(MmtkError, match=message):
            train(records + extra_records, tmp_path / "t2i")
    assert not (tmp_path / "t2i").exists()


@pytest.mark.parametrize(
    "options", [{"preset": "huge"}, {"batch_size": 1}, {"learning_rate": 0}, {"kl_weight": float("nan")}], ids=str
)
def test_t2i_config_rejects_out_of_range_options(options):
    with pytest.raises(UsageError, match="--" + next(iter(options)).replace("_", "-")):
        T2iConfig.from_options(**options)


def test_train_t2i_command_trains_on_one_piped_monolingual_record_without_extra_losses(run_cli, records, tmp_path):
    record = json.dumps({"src": "red", "image": records[0]["image"]})
    arguments = ["--max-steps", 2, "--batch-size", 2, "--matching-weight", 0, "--kl-weight", 0, "--device", "cpu"]
    run_cli("train-t2i", "--out", tmp_path / "t2i", *arguments, stdin=record)
    image_generator = ImageGenerator.load(tmp_path / "t2i", CPU)
    assert not image_generator.bilingual and image_generator.generate_images(["red"], None, [0]).isfinite().all()
    assert Image.open(tmp_path / "t2i/samples/step-2.png").size == (5 * 64, 64)
    assert "matching" not in read_log(tmp_path / "t2i")[-1]


def test_distributed_t2i_training_is_close_to_single_process(records, write_records, torchrun, tmp_path):
    """Each process samples its own dropout and noise, so the runs are close but not bitwise equal."""
    options = ["--out", tmp_path / "two", "--max-steps=3", "--batch-size=4", "--device=cpu"]
    torchrun("train-t2i", write_records(tmp_path / "records", records), *options)
    assert read_last_steps(tmp_path / "two") == {"matching": 3, "gan": 3}
    distributed_weights = read_weights(tmp_path / "two")

    def measure_distance(accumulate):
        first = read_weights(train(records, tmp_path / str(accumulate), 3, accumulate=accumulate))
        return sum(
            (first[name] - distributed_weights[name]).square().sum() for name in first if name.endswith("weight")
        )

    assert measure_distance(accumulate=2) < 0.8 * measure_distance(accumulate=1)


def test_train_t2i_does_not_stop_for_a_rising_matching_loss(records, tmp_path, monkeypatch):
    losses = iter([15.32] + [25.0] * 100)
    monkeypatch.setattr(MatchingTask, "step", lambda *_: {"loss": torch.tensor(next(losses))})
    assert (train(records, tmp_path / "t2i", steps=10) / "model.safetensors").exists()
    assert max(entry["step"] for entry in read_log(tmp_path / "t2i") if entry["phase"] == "matching") >= 10
