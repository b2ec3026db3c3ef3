import json


def parse_records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_ingest_preserves_tabs_and_blank_lines(run_cli, tmp_path):
    for name, text in {"de": "ein\tHund\n\n", "images": "a b.jpg \n\n", "docs": "d1\nd2\n"}.items():
        (tmp_path / name).write_text(text)
    options = ["--src", "-", "--tgt", "de", "--images", "images", "--docs", "docs", "--image-root", "photos", "--swap"]
    assert parse_records(run_cli("ingest", *options, stdin="a dog\n\n", cwd=tmp_path)) == [
        {"src": "ein\tHund", "tgt": "a dog", "image": str(tmp_path / "photos/a b.jpg"), "doc": "d1"},
        {"src": "", "tgt": "", "doc": "d2"},
    ]


def test_ingest_reports_both_line_counts_of_unequal_files(run_cli, tmp_path):
    (tmp_path / "de").write_text("x\n" * 30_000)
    result = run_cli("ingest", "--src", "-", "--tgt", tmp_path / "de", stdin="x\n" * 30_001, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "30001" in result.stderr and "30000" in result.stderr


def test_ingest_swaps_sides_in_every_format(run_cli):
    coco = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [{"image_id": 1, "caption": "犬"}]}
    texts = {
        "coco": json.dumps(coco, ensure_ascii=False),
        "flickr": "a.jpg#0\t犬",
        "tsv": "犬\ta.jpg",
        "records": '{"src": "犬", "image": "a.jpg"}',
    }
    for name, text in texts.items():
        options = ["--format", name, "--swap", "--image-root", "/p", "--encoding", "euc-jp"]
        assert parse_records(run_cli("ingest", *options, stdin=text.encode("euc-jp"))) == [
            {"tgt": "犬", "image": "/p/a.jpg"}
        ]
