"""Runs the code blocks of the README and the tutorial as written, on tiny files under the names that they use."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from mmtk.cli import app

ROOT, SMALL_MMTK = Path(__file__).parents[2], Path(__file__).with_name("small_mmtk.py")
README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"
TEST_LINE_COUNT, IMAGE_COUNT = 12, 16


def read_lines(path):
    return path.read_text(encoding="utf-8").splitlines()


def read_records(path):
    return list(map(json.loads, read_lines(path)))


@pytest.fixture
def extract_blocks(parse_markdown):
    return lambda page, language: [
        token.content for token in parse_markdown(page) if token.type == "fence" and token.info == language
    ]


@pytest.fixture
def working_directory(tmp_path, toy_pairs):
    def write_lines(name, texts):
        (tmp_path / name).write_text("".join(text + "\n" for text in texts), encoding="utf-8")

    test = [pair for pair in toy_pairs(100, seed=2) if pair["src"].count(" ") >= 3][:TEST_LINE_COUNT]
    for split, pairs in {"train": [*toy_pairs(1500), test[0]], "val": toy_pairs(10, seed=1), "test": test}.items():
        write_lines(f"{split}.en", (pair["src"] for pair in pairs))
        write_lines(f"{split}.de", (pair["tgt"] for pair in pairs))

    names = [f"{index}.png" for index in range(IMAGE_COUNT)]
    captions = [pair["src"] for pair in toy_pairs(IMAGE_COUNT, seed=3)]
    (tmp_path / "photos").mkdir()
    for index, name in enumerate(names):
        Image.new("RGB", (40, 40), (15 * index, 90, 200)).save(tmp_path / "photos" / name)
    (tmp_path / "train2014").symlink_to("photos")
    write_lines("captions.en", captions)
    write_lines("captions.images", names)
    write_lines("test.images", names[:TEST_LINE_COUNT])
    coco = {
        "images": [{"id": index, "file_name": name} for index, name in enumerate(names)],
        "annotations": [{"image_id": index, "caption": caption} for index, caption in enumerate(captions)],
    }
    write_lines("captions.json", [json.dumps(coco)])
    return tmp_path


@pytest.fixture
def run_shell(working_directory, tmp_path_factory, monkeypatch):
    """Runs code blocks as one script in `working_directory`, with small_mmtk.py as `mmtk`."""
    command = tmp_path_factory.mktemp("bin") / "mmtk"
    command.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, str(SMALL_MMTK)])} "$@"\n')
    command.chmod(0o755)
    monkeypatch.setenv("PATH", str(command.parent), prepend=os.pathsep)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(working_directory)

    def run_script(code_blocks):
        bash = ["bash", "-euo", "pipefail", "-c", "\n".join(code_blocks)]
        result = subprocess.run(bash, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8")
        assert result.returncode == 0, result.stderr
        return result

    return run_script


def test_readme_install_commands_match_ci(extract_blocks):
    demo, test = (line.partition("#")[0].strip() for line in extract_blocks(README, "sh")[0].splitlines())
    assert test + " || exit" in read_lines(ROOT / ".ci/run")
    assert demo == test.replace("-e '.[dev]'", ".").replace("pytest -n 2", "mmtk demo")


def test_readme_pipelines_run(extract_blocks, run_shell, working_directory):
    assert not extract_blocks(README, "python")
    output = run_shell(extract_blocks(README, "sh")[1:]).stdout
    scores = re.findall(r"^bleu (\S+) nrefs:1\|", output, re.MULTILINE)
    assert len(scores) == 2 and float(scores[0]) > 20  # the second model trains for only two steps
    assert re.search(r"^text-only .*\n^initial ", output, re.MULTILINE)
    record_counts = [len(read_records(working_directory / f"{name}.jsonl")) for name in ("pairs", "dev", "captions")]
    assert record_counts == [1501, 10, IMAGE_COUNT]


def test_tutorial_runs(extract_blocks, run_shell, working_directory, monkeypatch, capsys):
    result = run_shell(extract_blocks(TUTORIAL, "sh"))

    pairs, dev, test = (
        {record["src"] for record in read_records(working_directory / f"{name}.jsonl")}
        for name in ("pairs", "dev", "test")
    )
    assert len(pairs) > 500 and len(dev) == 10 and not pairs & (dev | test)
    assert "nmt: resuming translation at step 100\n" in result.stderr
    assert read_records(working_directory / "nmt/log.jsonl")[-1]["step"] == 300
    line_counts = [len(read_lines(working_directory / f"{name}.de")) for name in ("first", "longer", "multimodal")]
    assert line_counts == [TEST_LINE_COUNT] * 3
    assert "<svg" in (working_directory / "nmt.html").read_text()
    assert "data:image/" in (working_directory / "bt.html").read_text()
    stages = [row["stage"] for row in read_records(working_directory / "bt/results.jsonl")]
    assert stages[:4] == ["text-only", "initial", "round-1", "shuffled"]

    def parse_score_rows(table):
        """Each file's BLEU with its interval, and its p-value."""
        return re.findall(r"^\w+\.de +(\S+ \[\S+, \S+\]) +(\S+) +\S+ \[\S+, \S+\] +\S+$", table, re.MULTILINE)

    (first, _), (longer, p_value) = parse_score_rows(result.stdout)
    assert float(longer.split()[0]) > max(float(first.split()[0]), 20)
    # The table on the page has the current format.
    assert len(parse_score_rows("".join(extract_blocks(TUTORIAL, "text")))) == 2

    scale_down_arguments, run = runpy.run_path(str(SMALL_MMTK))["scale_down_arguments"], app.run
    monkeypatch.setattr(app, "run", lambda arguments: run(scale_down_arguments(arguments)))
    exec("\n".join(extract_blocks(TUTORIAL, "python")), {})
    printed = capsys.readouterr()
    assert printed.out.split("\n")[:-2] == [f"BLEU {longer}", f"p {p_value}"]  # the last line is a translation
    assert "finished, at step 300" in printed.err
