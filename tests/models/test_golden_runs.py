"""Runs that 0.3.0 left interrupted at step 4 of 8 resume to the losses that it reached. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest

from mmtk.cli.app import run
from mmtk.training.record_dataset import RecordDataset
from mmtk.training.run_directory import read_log

RUNS = Path(__file__).parent / "golden_models/format-3/runs"
EXPECTED = json.loads((RUNS / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_golden_run_resumes_to_the_same_losses(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(RUNS, tmp_path / "runs"))
    # 0.3.0 identifies a run's images by their absolute paths, which differ in this copy.
    identity_path = Path("generator-run/resume/run.json")
    checksum = RecordDataset.from_records(Path("captions.jsonl"), require=[]).image_path_fingerprint
    identity_path.write_text(json.dumps(json.loads(identity_path.read_text()) | {"train photo paths": checksum}))

    run(EXPECTED[name]["command"].split())
    assert "at step 4" in capsys.readouterr().err
    actual, expected = read_log(Path(name))[-1], dict(EXPECTED[name]["last_log_entry"])
    assert actual["phase"] == expected.pop("phase")
    assert {key: actual[key] for key in expected} == pytest.approx(expected, rel=1e-3, abs=2e-4)
