import json

import pytest

from mmtk.filtering.pipeline import filter_file
from mmtk.filtering.settings import FilterSettings


@pytest.fixture
def read_jsonl():
    return lambda path: [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


@pytest.fixture
def run_filter(tmp_path, write_records, read_jsonl):
    """Filters records or (src, tgt) pairs in process, returns the same type, and stores the result in `.report`."""

    def run(rows, **settings):
        is_pairs = isinstance(rows[0], tuple)
        records = [{"src": src, "tgt": tgt} for src, tgt in rows] if is_pairs else rows
        run.report = filter_file(write_records(tmp_path / "in", records), tmp_path / "out", FilterSettings(**settings))
        output = read_jsonl(tmp_path / "out")
        return [(record["src"], record["tgt"]) for record in output] if is_pairs else output

    return run
