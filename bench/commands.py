"""Every subcommand, from the shell and from Python, on a small input, a typical one and one ten times as large.

MMTK_DATA=data python bench/commands.py RUN [--only WORD...]

RUN is a finished bt-iterate directory for English captions, whose models are used. The text is Kyoto's, and the
captions and images are COCO's: nothing was tuned on them. From the shell, the time is from start to exit. From
Python, it excludes the imports and loading a `Translator`.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import shlex
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from processes import MMTK, ResourceUsage, run_process

SMALL_LINE_COUNT = 20
CAPTIONS_PER_IMAGE = 5


def read_lines(path: str | Path) -> list[str]:
    return Path(path).read_text(encoding="utf-8").split("\n")[:-1]


def prepare_translation(arguments: list[str]) -> Callable[[], object]:
    from mmtk import Translator

    translator, lines = Translator(arguments[1]), read_lines(arguments[2])
    if "--records" not in arguments:
        return partial(translator.translate, lines)
    records = list(map(json.loads, lines))
    return partial(translator.translate, *([record[key] for record in records] for key in ("src", "image")))


def prepare_scoring(arguments: list[str]) -> Callable[[], object]:
    from mmtk import score

    return partial(score, read_lines(arguments[1]), read_lines(arguments[3]), arguments[5])


def prepare_command(arguments: list[str]) -> Callable[[], object]:
    from mmtk.cli.app import run

    return partial(run, arguments)


class Case(NamedTuple):
    command: str  # {0} is the input directory, and {run} the run directory
    typical_count: int | None  # of input lines; None if the command reads none
    prepare: Callable[[list[str]], Callable[[], object]] = prepare_command


TEXT_ONLY, MULTIMODAL, GENERATOR = (
    f"{{run}}/{part}" for part in ("text-only/translator", "initial/translator", "initial/generator")
)
CASES = {
    "tokenize --lang en": Case("tokenize {0}/en --lang en", 30_000),
    "tokenize --lang ja": Case("tokenize {0}/ja --lang ja", 30_000),
    "tokenize --model": Case(f"tokenize {{0}}/captions --model {TEXT_ONLY}/subwords.model", 30_000),
    "tokenize --learn": Case("tokenize {0}/en --learn out", 30_000),
    "romanize": Case("romanize {0}/ja", 30_000),
    "ingest --src": Case("ingest --src {0}/en --tgt {0}/ja", 30_000),
    "filter --max-ratio --dedupe": Case("filter {0}/pairs --max-ratio 9 --length-unit characters --dedupe", 30_000),
    "filter --split": Case("filter {0}/pairs --split dev=5", 30_000),
    **{
        f"score, {metric}": Case(f"score {{0}}/altered --ref {{0}}/en --metric {metric}", 1000, prepare_scoring)
        for metric in ("bleu", "chrf", "ter", "ribes")
    },
    "translate": Case(f"translate {TEXT_ONLY} {{0}}/captions", 1000, prepare_translation),
    "translate, with photos": Case(f"translate {MULTIMODAL} {{0}}/images --records", 1000, prepare_translation),
    "translate --rescore": Case(f"translate {TEXT_ONLY} {{0}}/copy-pairs --rescore", 1000),
    "pseudo-triplet, translating": Case(f"pseudo-triplet {TEXT_ONLY} {{0}}/images", 1000),
    "pseudo-triplet, drawing": Case(f"pseudo-triplet {GENERATOR} {{0}}/copy-pairs", 1000),
    "score-images": Case("score-images {0}/images", 500),
    "train-nmt, 20 steps": Case("train-nmt {0}/pairs --preset tiny --max-steps 20 --out out", 30_000),
    "pretrain-bert, 5 steps": Case("pretrain-bert --src {0}/en --preset tiny --max-steps 5 --out out", 30_000),
    "train-t2i, 20 steps": Case("train-t2i {0}/images --preset tiny --max-steps 20 --out out", 3000),
    "bt-iterate, 1 round of 5 steps": Case(
        "bt-iterate --pairs {0}/copy-pairs --captions {0}/images --dev {0}/dev --preset tiny --rounds 1 --max-steps 5"
        " --out out",
        300,
    ),
    "export": Case(f"export {TEXT_ONLY} --out out", None),
    "report": Case("report {run} --out out", None),
    "info": Case("info", None),
    "demo": Case("demo out", None),
}


def extend_lines(lines: list[str], count: int) -> Iterator[str]:
    """Yields `count` lines. After the first pass, halves of different lines are joined, so that caches get no hits."""
    for index in range(count):
        repetition, line_index = divmod(index, len(lines))
        first, second = lines[line_index], lines[(line_index + repetition) % len(lines)]
        yield first[: find_midpoint(first)] + second[find_midpoint(second) :]


def find_midpoint(line: str) -> int:
    return max(line.find(" ", len(line) // 2), len(line) // 2)


def write_inputs(data_directory: Path, directory: Path, count: int) -> None:
    def write_rows(name: str, rows: Any) -> None:
        lines = (row if isinstance(row, str) else json.dumps(row, ensure_ascii=False) for row in rows)
        (directory / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")

    english, japanese = (
        list(extend_lines(read_lines(data_directory / f"enja/kyoto/train.{side}"), count)) for side in ("en", "ja")
    )
    annotations = json.loads((data_directory / "coco/captions.json").read_bytes())["annotations"]
    captions = list(extend_lines([" ".join(annotation["caption"].split()) for annotation in annotations], count))
    directory.mkdir()
    image_paths = [directory / f"{index}.jpg" for index in range(min(count, 30_000) // CAPTIONS_PER_IMAGE)]
    for link, image_path in zip(image_paths, itertools.cycle(sorted((data_directory / "coco/images").iterdir()))):
        link.symlink_to(image_path)
    write_rows("en", english)
    write_rows("ja", japanese)
    write_rows("altered", (" ".join(words[3:] + words[:2]) for words in map(str.split, english)))
    write_rows("captions", captions)
    write_rows("pairs", ({"src": source, "tgt": target} for source, target in zip(english, japanese, strict=True)))
    write_rows("copy-pairs", ({"src": caption, "tgt": caption} for caption in captions))
    write_rows("dev", ({"src": caption, "tgt": caption} for caption in captions[:SMALL_LINE_COUNT]))
    caption_images = (str(image_path) for image_path in image_paths for _ in range(CAPTIONS_PER_IMAGE))
    write_rows(
        "images",
        ({"src": caption, "image": image_path} for caption, image_path in zip(captions, caption_images, strict=False)),
    )


@contextlib.contextmanager
def enter_temporary_directory() -> Iterator[None]:
    """Also points MMTK_CACHE at an empty directory."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        os.environ["MMTK_CACHE"] = os.path.join(directory, "cache")
        yield


def measure_in_shell(arguments: list[str]) -> ResourceUsage:
    with enter_temporary_directory():
        return run_process([*MMTK, *arguments])


def measure_in_python(case: Case, warmup_arguments: list[str], runs: list[list[str]]) -> list[ResourceUsage]:
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    usages = []
    for arguments in (warmup_arguments, *runs):
        with enter_temporary_directory():
            function = case.prepare(arguments)
            start, cpu_start = time.perf_counter(), sum(os.times()[:4])
            function()
            peak_kib = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
            usages.append(ResourceUsage(time.perf_counter() - start, sum(os.times()[:4]) - cpu_start, peak_kib / 1024))
    return usages[1:]


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Keeps this process's memory low, since a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=lambda path: Path(path).resolve())
    parser.add_argument("--only", nargs="+", default=[""], help="the cases whose names start with these")
    parser.add_argument("--cpu-time", action="store_true", help="report CPU time instead of wall time")
    options, data_directory = parser.parse_args(), Path(os.environ["MMTK_DATA"]).resolve()

    def format_seconds(usage: ResourceUsage) -> str:
        value = usage.cpu_seconds if options.cpu_time else usage.seconds
        return f"{value:.{3 if value < 0.1 else 2 if value < 10 else 1}f}"

    print("| command | usual lines | shell, s: small | usual | 10x | Python, s: small | 10x |", end="")
    print(" shell, MiB: usual | 10x | Python, MiB |\n| --- |" + " --: |" * 9)
    with tempfile.TemporaryDirectory() as input_directory:

        def build_command(case: Case, count: int) -> list[str]:
            directory = Path(input_directory, str(count))
            if not directory.exists():
                run_in_subprocess(write_inputs, data_directory, directory, count)
            return shlex.split(case.command.format(shlex.quote(str(directory)), run=shlex.quote(str(options.run))))

        for name, case in CASES.items():
            if not name.startswith(tuple(options.only)):
                continue
            if case.typical_count:
                small, typical, large = (
                    build_command(case, count)
                    for count in (SMALL_LINE_COUNT, case.typical_count, 10 * case.typical_count)
                )
                shell = list(map(measure_in_shell, (small, typical, large)))
                python = run_in_subprocess(measure_in_python, case, small, [small, large])
                cells = [
                    f"{case.typical_count:,}",
                    *map(format_seconds, shell + python),
                    *(f"{usage.peak_mib:,.0f}" for usage in shell[1:]),
                ]
            else:
                arguments = build_command(case, SMALL_LINE_COUNT)
                shell, python = (
                    [measure_in_shell(arguments)],
                    run_in_subprocess(measure_in_python, case, ["info"], [arguments]),
                )
                cells = [
                    "",
                    "",
                    format_seconds(shell[0]),
                    "",
                    format_seconds(python[0]),
                    "",
                    f"{shell[0].peak_mib:,.0f}",
                    "",
                ]
            print(f"| {name} | {' | '.join(cells)} | {python[-1].peak_mib:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
