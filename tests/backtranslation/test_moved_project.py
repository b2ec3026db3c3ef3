"""A run resumes after the directory that holds it and its images has been moved."""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from mmtk.backtranslation.results import read_results
from mmtk.cli.app import run
from mmtk.corpus.records import read_records
from mmtk.errors import MmtkError

BT_ITERATE = (
    "bt-iterate --pairs pairs --captions captions --dev captions --out bt --preset tiny --picture-encoder small"
    " --picture-size 32 --max-steps 1 --device cpu"
)


def ingest_captions(image_root):
    run(["ingest", "relative", "--format", "records", "--image-root", image_root, "-o", "captions"])


@pytest.fixture(scope="module")
def moved_project(toy_pairs, colored_triplets, write_records, tmp_path_factory):
    project = tmp_path_factory.mktemp("old") / "project"
    shutil.copytree(Path(colored_triplets[0]["image"]).parent, project / "photos")
    write_records(project / "pairs", toy_pairs(8))
    write_records(project / "relative", [record | {"image": Path(record["image"]).name} for record in colored_triplets])
    with chdir(project):
        ingest_captions("photos")
        run([*BT_ITERATE.split(), "--rounds", "0"])
    return project.rename(project.with_name("moved"))


@pytest.fixture(autouse=True)
def _working_directory(moved_project, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(moved_project, tmp_path / "renamed"))


@pytest.mark.parametrize("ingests_again", [False, True])
def test_bt_iterate_resumes_after_move(ingests_again, capsys):
    if ingests_again:
        ingest_captions(str(Path("photos").rename("images")))
    run([*BT_ITERATE.split(), "--rounds", "1"])
    assert "round-1" in [row.stage for row in read_results(Path("bt"))]
    assert all(Path(record["image"]).exists() for record in read_records(Path("bt/initial/triplets.jsonl")))
    first_count = capsys.readouterr().err.splitlines()[-1].split("; ")[0]  # the stages add theirs
    assert first_count == "bt-iterate: translations in --captions ignored: 6"


def test_bt_iterate_rejects_other_images_under_the_same_names():
    with Path("photos/red.png").open("ab") as file:
        file.write(b"\0")
    with pytest.raises(MmtkError, match="the same image files"):
        run(BT_ITERATE.split())


def test_report_finds_images_after_move(capsys):
    run(["report", "bt", "--out", "bt/report.html", "--examples", "1", "--device", "cpu"])
    assert "unreadable" not in capsys.readouterr().err and "data:image" in Path("bt/report.html").read_text("utf-8")
