"""Training failures. Each training command's own tests check that a resumed run matches an uninterrupted one."""

import fcntl
import math
import shutil

import pytest

from mmtk import MmtkError
from mmtk.training.bert.train import PretrainingTask
from mmtk.training.nmt.translation_task import TranslationTask
from mmtk.training.t2i.tasks import GanTask, MatchingTask

from .calls import FileVariant

TRAINING_CASES = ["train-nmt", "pretrain-bert", "train-t2i", "bt-iterate"]


@pytest.fixture
def finished_run(get_baseline_run, name, tmp_path):
    return shutil.copytree(get_baseline_run(name)[1], tmp_path / "out")


@pytest.mark.parametrize("name", TRAINING_CASES)
def test_resume_accepts_reencoded_data_and_rejects_changed_data(run_case, finished_run, name, baseline_output):
    assert (
        run_case(name, variant=FileVariant(encoding="utf-8-sig", line_ending="\r\n", file_name="{}.gz"))
        == baseline_output
    )
    with pytest.raises(MmtkError, match=r"contains another run .*was 5 records.*is now 4 records"):
        run_case(name, variant=FileVariant(lambda _, rows: rows[:4]))


@pytest.mark.parametrize("name", TRAINING_CASES)
def test_locked_run_directory_is_rejected(run_case, finished_run, name):
    with (finished_run / "resume" / "lock").open() as lock, pytest.raises(MmtkError, match="another run is using"):
        fcntl.flock(lock, fcntl.LOCK_EX)
        run_case(name)


@pytest.mark.parametrize(
    ("name", "option"),
    [(name, "--init") for name in ("train-nmt", "train-t2i", "bt-iterate")]
    + [("train-nmt", "--generator"), ("train-nmt-aligned", "--bert"), ("pretrain-bert", "--bert")],
)
def test_warm_start_rejects_empty_directory(run_case, tmp_path, name, option):
    (tmp_path / "nothing").mkdir()
    with pytest.raises(MmtkError, match="nothing: "):
        run_case(name, option, tmp_path / "nothing")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "task_class"),
    [
        ("pretrain-bert", PretrainingTask),
        ("train-t2i", MatchingTask),
        ("train-t2i", GanTask),
        ("bt-iterate", TranslationTask),
    ],
)
def test_diverged_run_raises_and_saves_no_model(run_case, before_step, tmp_path, name, task_class):
    def fill_weights_with_nan(self):
        for weight in next(iter(self.train_states.values())).network.parameters():
            weight.data.fill_(math.nan)

    before_step(task_class, 1, fill_weights_with_nan)
    with pytest.raises(MmtkError, match=r"diverged at step 1: .* is nan"):
        run_case(name)
    assert not [path for path in (tmp_path / "out").rglob("model.safetensors") if path.parent.name != "best"]
