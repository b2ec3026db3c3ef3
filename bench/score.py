"""`mmtk score` against sacreBLEU's command line: many files in one call, from start to exit, on the same cores.

python bench/score.py DATA [--only japanese]

DATA is the corpus directory. Its few system outputs are expanded into --files systems that share no line, so caching
whole lines helps neither tool. The script stops if any score differs from sacreBLEU's.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from mmtk.corpus.lines import read_lines, write_line_batches

DECIMALS = 10
REPLACEMENT_PROBABILITY = 0.15  # per word; the systems then score 50 to 60 BLEU against each other, like WMT17's
WORD = re.compile(r"[ぁ-ゖ]+|[ァ-ー]+|[^\Wぁ-ー]+")  # in Japanese, a run of one script
TEXTS = {"german": ("wmt17/ref.de", "wmt17/hyp.*.de"), "japanese": ("kftt/ref.ja", "kftt/hyp.ja")}


class Case(NamedTuple):
    text: str
    metric: str
    tokenizer: str = "none"
    lines: int | None = None  # all of them, unless sacreBLEU would take minutes


CASES = [
    Case("german", "bleu", "13a"),
    Case("japanese", "bleu", "ja-mecab"),
    Case("german", "chrf"),
    Case("japanese", "chrf"),
    Case("german", "ter", lines=300),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", help="the cases of this text, metric or tokenizer")
    parser.add_argument("--files", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # pip has compiled sacreBLEU, but not an editable mmtk
    print("| text | lines | metric | sacreBLEU | mmtk | speedup | by CPU time |")
    print("| --- | --: | --- | --: | --: | --: | --: |")
    for case in CASES:
        if not options.only or options.only in case:
            with tempfile.TemporaryDirectory() as directory:
                reference, *files = write_files(case, options.data / "scoring", Path(directory), options.files)
                compare_tools(case, reference, files, options.repeats)


def write_files(case: Case, data_directory: Path, directory: Path, system_count: int) -> list[Path]:
    """The reference, then the systems: real outputs with some words replaced by others from the reference."""
    reference_name, pattern = TEXTS[case.text]
    reference = list(read_lines(data_directory / reference_name))
    outputs = [list(read_lines(path))[: case.lines] for path in sorted(data_directory.glob(pattern))]
    rng, words, seen_lines = random.Random(0), WORD.findall(" ".join(reference)), set()

    def perturb_line(line: str) -> str:
        line = WORD.sub(lambda word: rng.choice(words) if rng.random() < REPLACEMENT_PROBABILITY else word[0], line)
        while line in seen_lines:
            line += " " + rng.choice(words)
        seen_lines.add(line)
        return line

    texts = [
        reference[: case.lines],
        *(map(perturb_line, outputs[index % len(outputs)]) for index in range(system_count)),
    ]
    paths = [directory / "reference", *(directory / f"system{index}" for index in range(system_count))]
    for lines, path in zip(texts, paths, strict=True):
        write_line_batches([lines], path)
    return paths


def compare_tools(case: Case, reference: Path, files: list[Path], repeats: int) -> None:
    baseline_command = ["sacrebleu", reference, "-i", *files, "-m", case.metric, "-tok", case.tokenizer]
    baseline_command += ["-w", DECIMALS, "-f", "json", "-q"]
    mmtk_command = ["mmtk", "score", *files, "--ref", reference, "--metric", case.metric, "--tokenizer", case.tokenizer]
    mmtk_command += ["--format", "jsonl"]
    trials = []
    for _ in range(repeats):
        (baseline_output, *baseline_times), (mmtk_output, *mmtk_times) = (
            run_module(baseline_command),
            run_module(mmtk_command),
        )
        expected = [value for row in json.loads(baseline_output) for key, value in row.items() if key != "system"]
        actual = [f"{json.loads(line)['score']:.{DECIMALS}f}" for line in mmtk_output.splitlines()]
        if actual != expected:
            sys.exit(f"{case}: expected sacreBLEU's scores {expected}, got {actual}")
        trials.append(baseline_times + mmtk_times)
    baseline_wall, baseline_cpu, wall, cpu = map(statistics.median, zip(*trials, strict=True))
    metric = case.metric + f", {case.tokenizer}" * (case.tokenizer != "none")
    row = [case.text, f"{len(list(read_lines(reference))):,}", metric, f"{baseline_wall:.2f} s", f"{wall:.2f} s"]
    print("|", " | ".join([*row, f"{baseline_wall / wall:.1f}", f"{baseline_cpu / cpu:.1f}"]), "|", flush=True)


def run_module(command: list[object]) -> tuple[bytes, float, float]:
    """Returns stdout, wall seconds and CPU seconds."""
    start, before = time.perf_counter(), os.times()
    output = subprocess.run([sys.executable, "-m", *map(str, command)], stdout=subprocess.PIPE, check=True).stdout
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return output, time.perf_counter() - start, cpu


if __name__ == "__main__":
    main()
