"""The text commands from start to exit, each against a minimal script that calls the underlying library.

python bench/text_tools.py DATA --lines 1000000 [--only romanize]

DATA is the corpus directory; each text is repeated up to --lines lines. The slow libraries get only the first
--library-lines lines, and their time is extrapolated from those, with the startup time counted once.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np

MMTK = [sys.executable, "-m", "mmtk"]
# A child's peak memory starts at its parent's size, so a small process starts each command and reports on it.
MEASURE_SCRIPT = """import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=sys.stderr)
sys.exit(status != 0)"""
LINE_LOOP = "\nfor line in sys.stdin: sys.stdout.write({} + '\\n')"
KAKASI = "import pykakasi; convert = pykakasi.kakasi().convert" + LINE_LOOP.format(
    "''.join(word['hepburn'] for word in convert(line[:-1]))"
)
MOSES_TOKENIZE = "import sacremoses; split = sacremoses.MosesTokenizer('en').tokenize" + LINE_LOOP.format(
    "split(line, escape=False, return_str=True)"
)
MOSES_DETOKENIZE = "import sacremoses; join = sacremoses.MosesDetokenizer('en').detokenize" + LINE_LOOP.format(
    "join(line.split())"
)
FUGASHI = "import fugashi; split = fugashi.Tagger('-Owakati').parse" + LINE_LOOP.format("split(line[:-1])")
SENTENCEPIECE = "import sentencepiece; model = sentencepiece.SentencePieceProcessor('spm')"
SUBWORD_ENCODE = SENTENCEPIECE + LINE_LOOP.format("' '.join(model.encode(line[:-1], out_type=str))")
SUBWORD_DECODE = SENTENCEPIECE + LINE_LOOP.format("model.decode(line[:-1].split(' '))")
JSON = "import json" + LINE_LOOP.format("json.dumps(json.loads(line), ensure_ascii=False)")
TSV = "import json" + LINE_LOOP.format(
    "json.dumps(dict(zip(('src', 'tgt'), line[:-1].split('\\t'))), ensure_ascii=False)"
)


@dataclass(frozen=True)
class Case:
    command: str
    text: str  # a name in `build_texts`
    library: str = ""
    script: str = ""
    is_slow: bool = False  # the library gets only a prefix
    same_output: bool = False


CASES = [
    Case("romanize", "katakana", "pykakasi", KAKASI, is_slow=True),
    Case("romanize", "japanese", "pykakasi", KAKASI, is_slow=True),
    Case("tokenize --lang en", "english", "sacremoses", MOSES_TOKENIZE, is_slow=True, same_output=True),
    Case("tokenize --lang en --reverse", "words", "sacremoses", MOSES_DETOKENIZE, is_slow=True, same_output=True),
    Case("tokenize --lang ja", "japanese", "fugashi", FUGASHI),
    Case("tokenize --model spm", "english", "sentencepiece", SUBWORD_ENCODE, same_output=True),
    Case("tokenize --model spm --reverse", "subwords", "sentencepiece", SUBWORD_DECODE, same_output=True),
    Case("ingest --format tsv", "table", "json", TSV, same_output=True),
    Case("ingest --format edict", "edict"),
    Case("filter --dedupe", "records", "json", JSON),
    Case("filter --split test=2000", "records"),
    Case("filter --transliterations", "glosses"),
]


def build_texts(data_directory: Path) -> dict[str, bytes]:
    def run_mmtk(command: str, text: bytes) -> bytes:
        return subprocess.run([*MMTK, *command.split()], input=text, stdout=subprocess.PIPE, check=True).stdout

    english, japanese = ((data_directory / f"enja/lectures/train.{language}").read_bytes() for language in ("en", "ja"))
    table = (data_directory / "katakana/names/train.tsv").read_bytes()
    edict = (data_directory / "katakana/edict/edict_katakana.utf8").read_bytes()
    run_mmtk("tokenize --learn spm --vocab-size 4000", english)
    return {
        "english": english,
        "japanese": japanese,
        "katakana": b"".join(row.split(b"\t")[1] for row in table.splitlines(True)),
        "words": run_mmtk("tokenize --lang en", english),
        "subwords": run_mmtk("tokenize --model spm", english),
        "table": table,
        "records": run_mmtk("ingest --format tsv", table),
        "edict": edict,
        "glosses": run_mmtk("ingest --format edict", edict),
    }


def measure_command(command: list[str], text: bytes, line_count: int, output_path: str) -> np.ndarray:
    """Returns wall seconds, the CPU seconds of all its processes, and the peak MiB of the largest."""
    with open("input", "wb") as source:
        source.writelines(islice(cycle(text.splitlines(True)), line_count))
    with open("input", "rb") as source, open(output_path, "wb") as sink:
        result = subprocess.run(
            [sys.executable, "-c", MEASURE_SCRIPT, *command],
            stdin=source,
            stdout=sink,
            stderr=subprocess.PIPE,
            text=True,
        )
    if result.returncode:
        sys.exit(result.stderr)
    return np.array(result.stderr.splitlines()[-1].split(), float)


def measure_library(case: Case, text: bytes, line_count: int, timed_count: int) -> np.ndarray:
    """The script's wall and CPU seconds for `line_count` lines, extrapolated from the first `timed_count`."""
    script = [sys.executable, "-X", "utf8", "-c", "import sys; " + case.script]
    startup_times = measure_command(script, text, 1, "library.out")[:2] if timed_count < line_count else 0
    times = measure_command(script, text, timed_count, "library.out")[:2]
    if case.same_output:
        with open("mmtk.out", "rb") as actual, open("library.out", "rb") as expected:
            if any(line != actual.readline() for line in expected):
                sys.exit(f"mmtk {case.command} and {case.library} produce different output")
    return startup_times + (times - startup_times) * line_count / timed_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--library-lines", type=int, default=10_000, help="for pykakasi and sacremoses")
    parser.add_argument("--only", default="", help="the commands that contain this")
    options = parser.parse_args()
    data_directory, line_count = options.data.resolve(), options.lines
    os.environ.pop("PYTHONUNBUFFERED", None)  # it would slow only the scripts
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        texts = build_texts(data_directory)
        print(f"{line_count:,} lines\n")
        print("| command | text | seconds | lines/s | memory | library | its lines/s | speedup | by CPU time |")
        print("| --- | --- | --: | --: | --: | --- | --: | --: | --: |")
        for case in CASES:
            if options.only not in case.command:
                continue
            seconds, cpu, peak_mib = measure_command(
                [*MMTK, *case.command.split(), "input"], texts[case.text], line_count, "mmtk.out"
            )
            row = [
                f"`{case.command}`",
                case.text,
                f"{seconds:.1f}",
                f"{line_count / seconds:,.0f}",
                f"{peak_mib:,.0f} MiB",
            ]
            library_cells = [""] * 4
            if case.library:
                timed_count = min(line_count, options.library_lines) if case.is_slow else line_count
                library_seconds, library_cpu = measure_library(case, texts[case.text], line_count, timed_count)
                name = case.library + (f", first {timed_count:,}" if timed_count < line_count else "")
                library_cells = [
                    name,
                    f"{line_count / library_seconds:,.0f}",
                    f"{library_seconds / seconds:.2f}x",
                    f"{library_cpu / cpu:.2f}x",
                ]
            print("|", " | ".join(row + library_cells), "|", flush=True)


if __name__ == "__main__":
    main()
