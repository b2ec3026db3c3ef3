import json
import subprocess
import sys

import pytest

from mmtk.cli.app import run
from mmtk.errors import UsageError


def test_filter_splits_dictionary_without_importing_torch(run_cli, tmp_path):
    entries = "メス /(n) scalpel/\nネット /(n) net/mesh/\nネット /net/\nテスト /test/\nデータ /data/\nカメラ /camera/\n"
    glosses = run_cli("ingest", "--format", "edict", "--encoding", "euc-jp", stdin=entries.encode("euc-jp")).stdout
    options = ["--transliterations", "--dedupe", "--split", "a=b.jsonl=1", "--sample", 2]
    result = run_cli("filter", *options, stdin=glosses, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    output_lines = (result.stdout + (tmp_path / "a=b.jsonl").read_text(encoding="utf-8")).splitlines()
    assert len({json.loads(line)["src"] for line in output_lines} & {"net", "test", "data", "camera"}) == 3
    assert [line for line in result.stderr.splitlines() if not line.startswith("import time")] == [
        "filter: read 7; dropped 0 not katakana and Latin, 2 not alike, 1 repeated, 1 not sampled; "
        "1 to a=b.jsonl; kept 2"
    ]
    assert "torch" not in result.stderr.split()


def test_filter_writes_statistics(write_records, tmp_path, capsys):
    records = [{"src": "I like dogs.", "tgt": "私は犬が好きです。"}, {"src": "Yes."}, {"src": "a b c d e f"}]
    arguments = ["filter", str(write_records(tmp_path / "in", records * 2)), "--dedupe", "--stats"]
    run([*arguments, "--format", "jsonl"])
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == [
        {"side": "src", "sentences": 3, "words": 10, "mean_length": 10 / 3, "median_length": 3, "max_length": 6},
        {"side": "tgt", "sentences": 1, "words": 7, "mean_length": 7, "median_length": 7, "max_length": 7},
    ]
    run(arguments)
    assert capsys.readouterr().out.splitlines()[1].split() == ["src", "3", "10", "3.33", "3", "6"]


def test_filter_streams_output():
    command = [sys.executable, "-m", "mmtk", "filter", "--dedupe", "--max-length", "5"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b'{"src": "dog", "more": [1, null]}\n')
        process.stdin.flush()
        assert process.stdout.readline() == b'{"src": "dog", "more": [1, null]}\n'


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--split test.jsonl", "test.jsonl=2000"),
        ("--split test.jsonl=0", "test.jsonl=2000"),
        ("--max-distance 10", "--transliterations"),
        ("--transliterations --max-distance 10 --min-similarity 0.5", "mutually exclusive"),
        ("--min-length 5 --max-length 4", "drop everything"),
        ("--whole-docs", "--split"),
        ("--format jsonl", "--stats"),
        ("--exclude -", "only one"),
    ],
)
def test_filter_rejects_invalid_options(options, message):
    with pytest.raises(UsageError, match=message):
        run(["filter", *options.split()])
