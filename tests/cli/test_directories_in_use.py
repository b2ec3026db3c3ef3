"""A second run on a directory is rejected and changes nothing there; a killed run leaves no lock."""

import subprocess
import sys

import pytest

from mmtk import MmtkError
from mmtk.cli import demo
from mmtk.cli.app import run
from mmtk.training.config import RuntimeConfig
from mmtk.training.run_directory import open_run


def read_directory(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize(
    "command",
    [
        "train-nmt records",
        "train-t2i records",
        "pretrain-bert records",
        "bt-iterate --pairs records --captions records --dev records",
    ],
)
def test_training_rejects_directory_in_use(command, colored_triplets, write_records, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_records(tmp_path / "records", colored_triplets)
    (tmp_path / "link").symlink_to("busy")
    with open_run(tmp_path / "busy", RuntimeConfig(device="cpu"), command.split()[0], {}, {}):
        before = read_directory(tmp_path)
        with pytest.raises(MmtkError, match=r"^link: another run is using this directory"):
            run([*command.split(), "--preset", "tiny", "--device", "cpu", "--out", "link"])
        assert read_directory(tmp_path) == before


def test_export_rejects_directory_in_use(toy_model, tmp_path):
    pytest.importorskip("ctranslate2")
    with open_run(tmp_path, RuntimeConfig(device="cpu"), "train-nmt", {}, {}):
        before = read_directory(tmp_path)
        with pytest.raises(MmtkError, match="use a new directory"):
            run(["export", str(toy_model), "--out", str(tmp_path)])
        assert read_directory(tmp_path) == before


def test_demo_rejects_second_run_until_first_is_killed(tmp_path, monkeypatch):
    blocking_script = (
        "import sys; from mmtk.cli import app; from mmtk.demo import synthetic_corpus;"
        "synthetic_corpus.write_synthetic_corpus = lambda _: input('started\\n'); app.run(['demo', sys.argv[1]])"
    )
    script_directories = []
    monkeypatch.setattr("mmtk.demo.synthetic_corpus.write_synthetic_corpus", lambda _: None)
    monkeypatch.setattr(demo, "_run_script", script_directories.append)
    with subprocess.Popen(
        [sys.executable, "-c", blocking_script, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first_process:
        assert first_process.stdout.readline() == b"started\n"
        with pytest.raises(MmtkError, match="another run is using this directory"):
            run(["demo", str(tmp_path)])
        first_process.kill()
    run(["demo", str(tmp_path)])
    assert script_directories == [tmp_path]
