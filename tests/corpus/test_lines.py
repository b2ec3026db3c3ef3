import bz2
import gzip
import io
import lzma
import os
import random
import sys
import tracemalloc
from itertools import pairwise
from pathlib import Path
from threading import Thread

import pytest

from mmtk.corpus import lines as module
from mmtk.corpus.encodings import EncodedPath
from mmtk.corpus.lines import (
    MAX_LINE_CHARACTERS,
    count_lines,
    read_aligned,
    read_line_batches,
    read_lines,
    write_line_batches,
)
from mmtk.errors import MmtkError, UsageError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSION_MODULES = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}


@pytest.fixture
def write_file(tmp_path):
    def save(content, name="日本語 file.txt"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


def make_pipe(content):
    reader, writer = os.pipe()
    os.write(writer, content)
    return Path(f"/dev/fd/{reader}"), writer


@pytest.mark.parametrize("seed", range(40))
def test_read_lines_is_independent_of_encoding_and_read_size(write_file, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(module, "_READ_BYTES", rng.randint(1, 9))
    alphabet = ["a", "ü", "犬", "😀", " ", "\t", "\u2028", "\x85", "\f", "\rx"]
    lines = ["".join(rng.choices(alphabet, k=rng.randint(0, 5))) for _ in range(12)] + ["end"]
    ending = rng.choice(["\n", "\r\n"])
    text = ending.join(lines) + rng.choice(["", ending])
    write_encoding, read_encoding = rng.choice([("utf-8", "utf-8"), ("utf-8-sig", "utf-8"), ("utf-16", "utf-16")])
    assert list(read_lines(EncodedPath(write_file(text.encode(write_encoding)), encoding=read_encoding))) == lines


def split_lines_reference(text):
    *complete_lines, last = text.split("\n")
    lines = complete_lines if last in ("", "\ufeff") else [*complete_lines, last]
    return [line.removeprefix("\ufeff").removesuffix("\r") for line in lines]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "gb18030"])
def test_read_line_batches_matches_reference_for_any_block_boundaries(write_file, monkeypatch, encoding):
    rng, path = random.Random(0), EncodedPath(write_file(b""), encoding=encoding)
    monkeypatch.setattr(module, "MAX_LINE_CHARACTERS", 8)
    for _ in range(1500):
        text = "".join(rng.choices("\n\n\n\r\r\ufeff aü犬😀\u2028\x85\f\t", k=rng.randint(0, 25)))
        data = text.encode(encoding)
        boundaries = [0]
        while boundaries[-1] < len(data):
            boundaries.append(boundaries[-1] + rng.randint(1, 6))
        blocks = [(data[start:end], rng.random() < 0.5) for start, end in pairwise(boundaries)]
        monkeypatch.setattr(module, "_read_blocks", lambda _, blocks=blocks: iter(blocks))
        if too_long := [number for number, line in enumerate(text.split("\n"), 1) if len(line) > 8]:
            with pytest.raises(MmtkError, match=f"line {too_long[0]}: longer"):
                list(read_lines(path))
            continue
        batches = list(read_line_batches(path, size := rng.randint(1, 4)))
        assert [line for batch in batches for line in batch] == split_lines_reference(text)
        assert all(0 < len(batch) <= size for batch in batches)
        assert count_lines(path) == len(split_lines_reference(text))


def test_read_lines_strips_bom_of_concatenated_files(write_file):
    assert list(read_lines(write_file("\ufeffa\n\ufeffb\n".encode()))) == ["a", "b"]
    assert list(read_lines(write_file("\ufeff".encode()))) == []


def test_read_line_batches_fills_batches_from_file(write_file):
    path = write_file(b"a line of text\n" * 25_000 + b"last")
    assert [len(batch) for batch in read_line_batches(path)] == [10_000, 10_000, 5001]


def test_read_line_batches_limits_batch_characters(write_file, monkeypatch):
    monkeypatch.setattr(module, "_MAX_BATCH_CHARACTERS", 200_000)
    batches = list(read_line_batches(write_file((b"x" * 100_000 + b"\n") * 9)))
    assert sum(map(len, batches)) == 9 and max(map(len, batches)) <= 3


@pytest.mark.parametrize(("encoding", "line"), [("cp932", 3), ("euc-jp", 3), ("utf-16", 1), ("utf-16-le", 1)])
def test_read_lines_reports_line_of_wrong_encoding(write_file, encoding, line):
    path = write_file("one\ntwo\n犬が好き\n".encode(encoding))
    with pytest.raises(MmtkError, match=rf"file\.txt, line {line}: .*--encoding"):
        list(read_lines(path))
    assert list(read_lines(EncodedPath(path, encoding=encoding))) == ["one", "two", "犬が好き"]


def test_read_lines_rejects_truncated_character(write_file):
    with pytest.raises(MmtkError, match="line 2"):
        list(read_lines(write_file("a\n犬".encode()[:-1])))


@pytest.mark.parametrize("name", ["utf-9", "base64"])
def test_read_lines_rejects_unknown_encoding(write_file, name):
    with pytest.raises(UsageError, match=name):
        list(read_lines(EncodedPath(write_file(b"a"), encoding=name)))


def test_read_lines_limits_line_length(write_file):
    assert len(next(read_lines(write_file(b"x" * MAX_LINE_CHARACTERS + b"\n")))) == MAX_LINE_CHARACTERS
    with pytest.raises(MmtkError, match="line 2: longer than"):
        list(read_lines(write_file(b"a\n" + b"x" * (MAX_LINE_CHARACTERS + 1))))


def test_gzip_round_trips_and_rejects_truncation(write_file, tmp_path):
    write_line_batches([["ä", ""], [], ["b"]], tmp_path / "out.gz")
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()).decode() == "ä\n\nb\n"
    assert list(read_lines(tmp_path / "out.gz")) == ["ä", "", "b"]
    with pytest.raises(MmtkError, match="truncated or corrupt gzip file"):
        list(read_lines(write_file(gzip.compress(b"a\n" * 100)[:-10], "truncated.gz")))


def test_read_lines_detects_gzip_by_content(write_file):
    path, writer = make_pipe(gzip.compress(b"a\n"))
    os.close(writer)
    for input_path in (path, write_file(gzip.compress(b"a\n")), write_file(b"a\n", "unpacked.gz")):
        assert list(read_lines(input_path)) == ["a"]


def test_read_lines_rejects_zip_archive(write_file):
    with pytest.raises(MmtkError, match="Excel"):
        list(read_lines(write_file(b"PK\3\4")))


@pytest.mark.parametrize("suffix", COMPRESSION_MODULES)
@pytest.mark.parametrize("batches", [[], [[]], [["ä", ""], [], ["b"]]])
def test_write_line_batches_compresses_by_suffix(write_file, tmp_path, suffix, batches):
    write_line_batches(batches, path := tmp_path / f"out.jsonl{suffix}")
    expected = [line for batch in batches for line in batch]
    assert path.stat().st_size > 0
    assert COMPRESSION_MODULES[suffix].decompress(path.read_bytes()).decode().splitlines() == expected
    assert list(read_lines(write_file(path.read_bytes()))) == expected


@pytest.mark.parametrize("module", COMPRESSION_MODULES.values())
def test_read_lines_decompresses_concatenated_streams(write_file, module):
    assert list(read_lines(write_file(module.compress(b"a\n") + module.compress(b"b\n")))) == ["a", "b"]


@pytest.mark.parametrize("module", COMPRESSION_MODULES.values())
def test_read_lines_rejects_truncated_or_corrupt_stream(write_file, module):
    data = module.compress("".join(f"{number}\n" for number in range(1000)).encode())
    for content in (data[:-10], data[:12] + b"\xff" * 40 + data[52:]):
        with pytest.raises(MmtkError, match=r"file\.txt: truncated or corrupt"):
            list(read_lines(write_file(content)))


@pytest.mark.parametrize("open_order", [[0, 1], [1, 0]])
def test_read_aligned_reads_two_fifos_with_one_writer(tmp_path, open_order):
    paths = [tmp_path / "source", tmp_path / "target"]
    for path in paths:
        os.mkfifo(path)
    expected = [(f"{number}", f"{number} " * 20) for number in range(20_000)]

    def write_both():
        with paths[open_order[0]].open("w") as first, paths[open_order[1]].open("w") as second:
            for row in expected:
                print(row[open_order[0]], file=first)
                print(row[open_order[1]], file=second)

    actual = []
    threads = [
        Thread(target=function, daemon=True) for function in (write_both, lambda: actual.extend(read_aligned(paths)))
    ]
    for thread in threads:
        thread.start()
    threads[1].join(timeout=60)
    assert actual == expected


def test_read_aligned_reports_error_while_another_pipe_is_open():
    (idle_path, idle_writer), (invalid_path, invalid_writer) = make_pipe(b""), make_pipe(b"\xff\n")
    with pytest.raises(MmtkError, match="line 1: not utf-8"):
        next(read_aligned([idle_path, invalid_path]))
    os.close(idle_writer), os.close(invalid_writer)


def test_read_lines_rejects_gzip_bomb_in_bounded_memory(write_file):
    path = write_file(gzip.compress(b"x" * 1_000_000) * 2000)
    tracemalloc.start()
    try:
        with pytest.raises(MmtkError, match="line 1: longer than"):
            list(read_lines(path))
        with pytest.raises(MmtkError, match="longer than 3,000,000"):
            module.read_text(path, 3_000_000)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_read_line_batches_yields_complete_lines_of_open_pipe():
    path, writer = make_pipe(b"one\ntw")
    batches = read_line_batches(path)
    assert next(batches) == ["one"]
    os.write(writer, b"o\n")
    assert next(batches) == ["two"]
    os.close(writer)
    assert list(batches) == []


def test_read_aligned_accepts_pipe_and_file(write_file):
    path, writer = make_pipe("a\rb\u2028\n\n".encode())
    os.close(writer)
    assert list(read_aligned([path, write_file(b"1\n2")])) == [("a\rb\u2028", "1"), ("", "2")]


def test_read_aligned_rejects_unequal_line_counts_before_first_row(write_file):
    with pytest.raises(MmtkError, match=r"a has 3 lines but .*b has 2"):
        next(read_aligned([write_file(b"1\n2\n3\n", "a"), write_file(b"1\n2\n", "b")]))


def test_write_line_batches_completes_short_writes_to_standard_output(monkeypatch):
    class ShortWriter(io.BytesIO):
        def write(self, block):
            return super().write(block[:3])

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(buffer := ShortWriter()))
    write_line_batches([["one", "two"], ["three"]])
    assert buffer.getvalue() == b"one\ntwo\nthree\n"
