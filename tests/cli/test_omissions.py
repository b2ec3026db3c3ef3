"""A command that ignored, truncated or skipped some input ends with one line that counts it."""

import json
import re

import pytest

from mmtk.cli.app import run

COCO = {"images": [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}], "annotations": []}


@pytest.mark.parametrize(
    ("file_format", "text", "expected"),
    [
        ("tsv", "a\tb\n", ""),
        ("tsv", "en\tpl\na\tb\n", "rows skipped as a header (columns src,tgt; pass --no-header if it is data): 1"),
        ("flickr", "image\tcaption\na.jpg#0\tA cat.\n", "rows skipped as a header: 1"),
        ("coco", json.dumps(COCO), "images without a caption skipped: 2"),
        (
            "edict",
            "　？？？ /EDICT/\nア /\nイ /(P)/\n犬 /dog/\n",
            "rows skipped as a header: 1; entries without a gloss skipped: 2",
        ),
    ],
)
def test_ingest_counts_skipped_input(tmp_path, capsys, file_format, text, expected):
    (tmp_path / "input").write_text(text, encoding="utf-8")
    run(["ingest", str(tmp_path / "input"), "--format", file_format])
    assert capsys.readouterr().err == (expected and f"ingest: {expected}\n")


def test_train_t2i_counts_truncated_captions(colored_triplets, write_records, tmp_path, capsys):
    records = write_records(tmp_path / "records", [*colored_triplets, colored_triplets[0] | {"src": "one " * 300}])
    options = ["--preset=tiny", "--batch-size=2", "--max-steps=1", "--device=cpu"]
    run(["train-t2i", str(records), "--out", str(tmp_path / "model"), *options])
    assert re.fullmatch(r"train-t2i: captions truncated to \d+ subwords: 1", capsys.readouterr().err.splitlines()[-1])


def test_tokenize_learn_counts_lines_outside_the_sample(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("mmtk.text.subword_tokenizer._MAX_TRAINING_CHARACTERS", 50)
    (tmp_path / "text").write_text("a dog ran\n" * 9)
    run(["tokenize", str(tmp_path / "text"), "--learn", str(tmp_path / "model")])
    assert capsys.readouterr().err == "tokenize: lines outside the sample that subwords are learned from: 6\n"
