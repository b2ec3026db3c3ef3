import json
from pathlib import Path

import pytest

from mmtk.corpus.records import (
    convert_columns_to_records,
    format_columns,
    format_record,
    read_record_batches,
    read_records,
)
from mmtk.errors import MmtkError


@pytest.fixture
def parse_records(tmp_path):
    def save_and_read(text, **options):
        (tmp_path / "r.jsonl").write_text(text, encoding="utf-8")
        return list(read_records(tmp_path / "r.jsonl", **options))

    return save_and_read


def test_read_records_resolves_images_and_preserves_other_keys(parse_records):
    text = '{"image": "a.jpg", "id": [1]}\n{"image": "/b.jpg"}\n{"src": "x", "image": null}\n{"image": "", "doc": 7}'
    assert parse_records(text, image_root=Path("/photos")) == [
        {"image": "/photos/a.jpg", "id": [1]},
        {"image": "/b.jpg"},
        {"src": "x"},
        {"doc": 7},
    ]
    assert parse_records('{"image": "a.jpg"}') == [{"image": str(Path.cwd() / "a.jpg")}]


def test_read_records_skips_blank_lines_unless_keep_blank(parse_records, tmp_path):
    assert parse_records('\n{"src": "a"}\n \n') == [{"src": "a"}]
    (path := tmp_path / "blank").write_text('\n{"src": "a"}\n')
    assert list(read_record_batches(path, keep_blank=True, require=["src"])) == [[{"src": ""}, {"src": "a"}]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("A dog runs.", "not a JSON record.*mmtk ingest"),
        ('[{"src": "a"}]', "not a JSON object"),
        ('{"src": 5, "tgt": "b"}', '"src" is 5'),
        ('{"src": "a"}', 'the record has no "tgt".*pseudo-triplet'),
        ('{"src": "\\ud83d", "tgt": "b"}', ".*unpaired surrogate"),
        ('{"tgt": "b", "x": ' + "[" * 101 + "]" * 101 + "}", "JSON nested"),
        ("[" * 100_000, "JSON nested"),
        ('[\n  {"tgt": "b"}\n]', ".*an array; .*jq -c"),
        ('[{"tgt": "b"},\n{"tgt": "c"}]', ".*an array; .*jq -c"),
        ('{\n  "tgt": "b"\n}', ".*pretty-printed.*jq -c"),
        ('{"tgt": "a\\u0000b"}', "the text contains a NUL"),
    ],
    ids=["text", "array", "number", "missing", "surrogate", "deep", "very deep", "list", "rows", "pretty", "nul"],
)
def test_read_records_reports_invalid_line(parse_records, row, message):
    with pytest.raises(MmtkError, match=rf"r\.jsonl, line 3: {message}"):
        parse_records('{"tgt": "\\ud83d\\ude00"}\n\n' + row, require=["tgt"])


def test_format_record_escapes_line_separators():
    record = {"src": "犬\t\u2028\u2029\x85\f\r"}
    line = format_record(record)
    assert line.splitlines() == [line] and "犬" in line and json.loads(line) == record


@pytest.mark.parametrize("key", ["tgt", "image", '100% "%s" {}\u2028'])
def test_format_columns_matches_format_record(key):
    columns = {"src": ["犬", '"%s"\\', "a\nb\u2028\x85\x01"], key: ["x.jpg", "", "}, {"]}
    assert format_columns(columns, Path("/p")) == list(
        map(format_record, convert_columns_to_records(columns, Path("/p")))
    )
    assert format_columns({}, None) == []
