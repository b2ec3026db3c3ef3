"""The training loop, tested through train-nmt: no interruption loses work."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from mmtk.errors import MmtkError
from mmtk.models.storage.model_directory import read_tensors
from mmtk.training import checkpoint, step_scheduler, trainer
from mmtk.training.config import Budget, RuntimeConfig, Schedule
from mmtk.training.nmt.translation_task import TranslationTask
from mmtk.training.run_directory import open_run, read_log

STEPS = 130  # past the first validation


@pytest.fixture(scope="module")
def records(toy_pairs):
    return toy_pairs(300)


@pytest.fixture(scope="module")
def train_with_dev(train_tiny_model, records):
    return lambda output_directory, steps=STEPS, **options: train_tiny_model(
        records, output_directory, steps, records[:10], **{"dropout": 0.1} | options
    )


@pytest.fixture(scope="module")
def uninterrupted_run(train_with_dev, tmp_path_factory):
    return train_with_dev(tmp_path_factory.mktemp("uninterrupted") / "model")


def read_weights(directory):
    return (directory / "model.safetensors").read_bytes()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_trainer_resumes_exactly_after_signal(train_with_dev, uninterrupted_run, tmp_path, before_step, signal_number):
    before_step(TranslationTask, 7 * signal_number, lambda _: signal.raise_signal(signal_number))
    with pytest.raises(SystemExit) as exit_info:
        train_with_dev(tmp_path / "model")
    assert exit_info.value.code == 128 + signal_number
    assert read_log(tmp_path / "model")[-1]["step"] == 7 * signal_number
    assert read_weights(train_with_dev(tmp_path / "model")) == read_weights(uninterrupted_run)


def test_trainer_resumes_exactly_after_disk_full_error(
    train_with_dev, uninterrupted_run, tmp_path, monkeypatch, before_step
):
    def raise_disk_full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        before_step(TranslationTask, 110, lambda _: patch.setattr(os, "fsync", raise_disk_full))
        with pytest.raises(OSError, match="No space"):
            train_with_dev(tmp_path / "model")
    assert not list(tmp_path.rglob(".partial*"))
    assert read_weights(train_with_dev(tmp_path / "model")) == read_weights(uninterrupted_run)
    assert [entry["step"] for entry in read_log(tmp_path / "model")] == [
        entry["step"] for entry in read_log(uninterrupted_run)
    ]


def test_trainer_resumes_from_saved_piped_input_after_sigkill(
    run_cli, records, uninterrupted_run, write_records, tmp_path
):
    dev, output_directory = write_records(tmp_path / "dev", records[:10]), tmp_path / "model"
    arguments = [
        "train-nmt",
        "--dev",
        dev,
        "--out",
        output_directory,
        "--preset=tiny",
        "--batch-tokens=256",
        "--dropout=0.1",
        "--device=cpu",
    ]
    arguments.append(f"--max-steps={STEPS}")
    with subprocess.Popen([sys.executable, "-m", "mmtk", *arguments], stdin=subprocess.PIPE, text=True) as process:
        process.stdin.write("".join(json.dumps(record) + "\n" for record in records))
        process.stdin.close()
        while not (output_directory / "resume/translation.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert "at step 1" in run_cli(*arguments).stderr
    assert read_weights(output_directory) == read_weights(uninterrupted_run)


def test_trainer_extends_finished_run_only_for_larger_budget(train_tiny_model, records, tmp_path):
    initial_weights = read_weights(train_tiny_model(records, tmp_path / "model", 4))
    assert (
        read_weights(train_tiny_model(records, tmp_path / "model", 4))
        == read_weights(train_tiny_model(records, tmp_path / "model", 2))
        == initial_weights
    )
    assert read_weights(train_tiny_model(records, tmp_path / "model", 6)) != initial_weights
    assert [entry["step"] for entry in read_log(tmp_path / "model")] == [4, 6]


@pytest.fixture
def clock(monkeypatch):
    """A fake clock that only steps and validations advance, by `clock.step` and `clock.validate` seconds."""
    clock = SimpleNamespace(now=0.0, step=1.0, validate=0.0)

    def add_duration(name):
        method = getattr(TranslationTask, name)

        def timed_method(*arguments):
            clock.now += getattr(clock, name)
            return method(*arguments)

        monkeypatch.setattr(TranslationTask, name, timed_method)

    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    add_duration("step")
    add_duration("validate")
    return clock


def read_last_step(output_directory):
    return checkpoint.read_progress(output_directory / "resume/translation.safetensors").step


def test_time_budget_converts_to_steps_and_is_spent_once(train_tiny_model, records, tmp_path, clock):
    for minutes, steps in [(0.25, 15), (0.25, 15), (0.1, 15), (0.5, 30)]:
        train_tiny_model(records, tmp_path / "model", None, job={"budget": Budget(minutes=minutes)})
        assert clock.now == read_last_step(tmp_path / "model") == steps


def test_time_budget_keeps_planned_steps_on_resume(train_tiny_model, records, tmp_path, clock, before_step):
    runtime_options = {"budget": Budget(minutes=0.5)}
    uninterrupted_run = train_tiny_model(records, tmp_path / "uninterrupted", None, job=runtime_options)
    before_step(TranslationTask, 12)
    with pytest.raises(SystemExit):
        train_tiny_model(records, tmp_path / "model", None, job=runtime_options)
    clock.step = 5.0
    assert read_weights(train_tiny_model(records, tmp_path / "model", None, job=runtime_options)) == read_weights(
        uninterrupted_run
    )


def test_time_budget_accounts_for_slow_validations(train_tiny_model, records, tmp_path, clock, monkeypatch):
    monkeypatch.setattr(step_scheduler, "_MIN_VALIDATION_INTERVAL", 5)
    clock.validate = 15.0
    train_tiny_model(records, tmp_path / "model", None, job={"budget": Budget(minutes=2)})
    assert 105 <= clock.now <= 120
    assert read_last_step(tmp_path / "model") >= 75


def test_open_run_rejects_changed_data_or_settings_by_name(
    train_with_dev, train_tiny_model, records, uninterrupted_run
):
    initial_weights = read_weights(uninterrupted_run)
    with pytest.raises(MmtkError, match=r"dropout was 0\.1 and is now 0\.2"):
        train_with_dev(uninterrupted_run, dropout=0.2)
    with pytest.raises(MmtkError, match=r"data was 300 records.* now 299"):
        train_tiny_model(records[1:], uninterrupted_run, STEPS, records[:10], dropout=0.1)
    assert read_weights(uninterrupted_run) == initial_weights


def test_open_run_rejects_locked_or_foreign_directory(train_tiny_model, records, tmp_path):
    with (
        open_run(tmp_path / "busy", RuntimeConfig(device="cpu"), "train-nmt", {}, {}),
        pytest.raises(MmtkError, match="another run is"),
    ):
        train_tiny_model(records, tmp_path / "busy", 1)
    (tmp_path / "existing/resume").mkdir(parents=True)
    (tmp_path / "existing/resume/notes").write_text("mine")
    with pytest.raises(MmtkError, match="other files"):
        train_tiny_model(records, tmp_path / "existing", 1)
    assert (tmp_path / "existing/resume/notes").read_text() == "mine"


@pytest.mark.parametrize(("bias_offset", "reason"), [(torch.nan, "is nan"), (30, "loss rose")])
def test_trainer_stops_on_divergence_and_keeps_best_weights(train_with_dev, tmp_path, before_step, bias_offset, reason):
    before_step(
        TranslationTask,
        105,
        lambda self: self.train_states["translator"].network.decoder_norm.bias.data.add_(bias_offset),
    )
    with pytest.raises(MmtkError, match=f"diverged at step 125.*{reason}.*from step 100"):
        train_with_dev(tmp_path / "model", 400)
    assert all(weight.isfinite().all() for weight in read_tensors(tmp_path / "model/model.safetensors").values())


@pytest.mark.parametrize(("high_steps", "diverges"), [(range(26, 51), False), (range(26, 76), True)])
def test_trainer_stops_for_moderate_loss_rise_only_if_it_persists(
    train_tiny_model, records, tmp_path, monkeypatch, high_steps, diverges
):
    losses = ({"loss": torch.tensor(6.0 if step in high_steps else 3.0)} for step in range(1, 101))
    monkeypatch.setattr(TranslationTask, "step", lambda *_: next(losses))
    with pytest.raises(MmtkError, match=r"step 75: the loss rose from 3\.00 to 6\.00") if diverges else nullcontext():
        train_tiny_model(records, tmp_path / "model", 100)
    assert (tmp_path / "model/model.safetensors").exists() != diverges


def test_trainer_stops_on_immediate_divergence(train_tiny_model, toy_model, records, tmp_path):
    with pytest.raises(MmtkError, match="diverged at step 20"):
        train_tiny_model(records, tmp_path / "model", 20, inherited={"init": toy_model}, learning_rate=1.0)


def test_trainer_stops_on_collapsed_model(train_with_dev, tmp_path, monkeypatch):
    monkeypatch.setattr(step_scheduler, "_MIN_VALIDATION_INTERVAL", 2)
    monkeypatch.setattr(trainer, "_MIN_STEPS_FOR_COLLAPSE_CHECK", 6)
    monkeypatch.setattr(TranslationTask, "validate", lambda self: {"dev_bleu": 0.0, "dev_variety": 0.01})
    with pytest.raises(MmtkError, match=r"diverged at step 6.*same output"):
        train_with_dev(tmp_path / "model", 20)


def test_early_stopping_keeps_the_best_weights(train_with_dev, tmp_path, script_validations):
    weight_files = script_validations("dev_bleu", [10.0, 30.0, 20.0, 29.0, 99.0])
    model = train_with_dev(tmp_path / "model", 20, patience=2)
    assert [weight_file == read_weights(model) for weight_file in weight_files] == [False, True, False, False]
    assert read_log(model)[-1]["step"] == 8


def test_distributed_training_matches_single_process_at_same_global_batch(
    train_tiny_model, records, write_records, torchrun, tmp_path
):
    arguments = [
        "--preset=tiny",
        "--batch-tokens=256",
        "--dropout=0",
        "--precision=fp32",
        "--device=cpu",
        "--accumulate=4",
    ]
    torchrun(
        "train-nmt", write_records(tmp_path / "pairs", records), "--out", tmp_path / "two", "--max-steps=6", *arguments
    )
    single_process = train_tiny_model(
        records, tmp_path / "one", 6, job={"accumulate": 4, "precision": "fp32"}, dropout=0.0
    )
    torch.testing.assert_close(
        *(
            read_tensors(output_directory / "model.safetensors")
            for output_directory in (single_process, tmp_path / "two")
        ),
        atol=2e-4,
        rtol=0,
    )


def test_schedule_warms_up_then_decays_to_near_zero():
    scales = [Schedule("linear", warmup=10).compute_lr_scale(step, 100) for step in range(1, 101)]
    assert scales[:10] == pytest.approx([step / 10 for step in range(1, 11)])
    assert scales[9:] == sorted(scales[9:], reverse=True)
    assert 0 < scales[-1] < 0.02
    assert Schedule("inverse-sqrt", warmup=100).compute_lr_scale(400, 10**6) == 0.5
