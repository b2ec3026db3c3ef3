"""Throughput of the host code around the search: python bench/host_rate.py MODEL SOURCES

The search is replaced by a stub that returns each source as its translation. The baseline is sentencepiece alone,
encoding and decoding the same lines on all cores. Each trial loads a new Translator, so no word is cached at its start.
"""

import argparse
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import sentencepiece

from mmtk.cli.app import run
from mmtk.cores import get_cpu_count
from mmtk.models.seq2seq.packed_sequences import EncoderInput
from mmtk.search import translator as translator_module
from mmtk.search.beam_search import SearchConstraints, SearchResult
from mmtk.search.chunking import CHUNK_SIZES
from mmtk.search.engine import InferenceEngine, SourceBatch, Translations
from mmtk.search.translator import Translator
from mmtk.text.ragged_array import RaggedArray

_GPU_BATCH_SIZE = 16_384


class Timing(NamedTuple):
    wall: float  # seconds
    main_thread: float  # CPU seconds
    all_threads: float


def copy_sources(engine: InferenceEngine, sources: SourceBatch, *arguments: object) -> Translations:
    source_tokens = sources.token_ids
    token_ids = RaggedArray(source_tokens.values, source_tokens.lengths - 1)
    token_ids.starts = source_tokens.starts  # skips each EOS without a copy, whose time would count as the host's
    return Translations(np.arange(len(source_tokens)), np.zeros(len(source_tokens), np.float32), token_ids)


def copy_batch(
    model: object, sources: list[EncoderInput], constraints: SearchConstraints, *arguments: object
) -> SearchResult:
    source_tokens = sources[0].source_tokens
    lengths = np.diff(source_tokens.offsets.cu_seqlens.numpy())
    tokens = np.zeros((len(lengths), constraints.max_lengths.max()), np.int32)
    tokens[np.arange(tokens.shape[1]) < lengths[:, None]] = source_tokens.tokens.numpy()
    return SearchResult(tokens[:, None], np.zeros((len(lengths), 1), np.float32))


STUBS = {
    "beam_search": lambda: mock.patch("mmtk.search.engine.beam_search", copy_batch),
    "engine": lambda: mock.patch.object(InferenceEngine, "search", copy_sources),
}


def measure_time(function: Callable[[], object]) -> Timing:
    clocks = time.perf_counter, time.thread_time, time.process_time
    starts = [clock() for clock in clocks]
    function()
    return Timing(*(clock() - start for clock, start in zip(clocks, starts, strict=True)))


def measure_wakeup_delays(function: Callable[[], object]) -> list[float]:
    """How late a thread that sleeps for 1 ms at a time runs again, as one that launches CUDA graphs would."""
    delays, worker = [], threading.Thread(target=function)
    worker.start()
    while worker.is_alive():
        start = time.perf_counter()
        time.sleep(0.001)
        delays.append(time.perf_counter() - start - 0.001)
    return delays


def print_row(name: str, timings: list[Timing], line_count: int, baseline: list[Timing]) -> None:
    wall, main_thread, all_threads = (min(column) for column in zip(*timings, strict=True))
    print(
        f"| {name} | {line_count / wall:,.0f} | {min(baseline).wall / wall:.2f} "
        f"| {1e6 * main_thread / line_count:.2f} | {1e6 * all_threads / line_count:.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("sources", type=Path)
    parser.add_argument("--lines", type=int, default=200_000, help="the sources are repeated up to this count")
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--stub", choices=STUBS, default="beam_search", help="engine also skips batching and packing")
    options = parser.parse_args()
    lines = list(islice(cycle(options.sources.read_text().splitlines()), options.lines))
    processor = sentencepiece.SentencePieceProcessor(str(options.model / "subwords.model"))

    def load_translator() -> Translator:
        return Translator(options.model, device="cpu", batch_size=_GPU_BATCH_SIZE)

    def run_sentencepiece() -> None:
        for start in range(0, len(lines), CHUNK_SIZES["cuda"]):
            token_ids = processor.encode(lines[start : start + CHUNK_SIZES["cuda"]], num_threads=get_cpu_count())
            processor.decode(token_ids, num_threads=get_cpu_count())

    def time_translate() -> Timing:
        translator = load_translator()
        return measure_time(lambda: translator.translate(lines))

    def time_command(path: Path) -> Timing:
        arguments = ["translate", str(options.model), str(path), "--device", "cpu", "-o", f"{path}.out"]
        translator = load_translator()  # loading is not part of the rate
        with mock.patch.object(translator_module, "Translator", return_value=translator):
            return measure_time(lambda: run(arguments))

    with (
        STUBS[options.stub](),
        mock.patch.dict(CHUNK_SIZES, cpu=CHUNK_SIZES["cuda"]),
        tempfile.TemporaryDirectory() as directory,
    ):
        path, trials = Path(directory, "sources"), range(options.trials)
        path.write_text("\n".join([*lines, ""]))
        print(f"{len(lines):,} lines on {get_cpu_count()} cores, in a GPU's chunk sizes\n")
        print("| | lines/s | to sentencepiece | main thread, µs per line | all threads, µs per line |")
        print("| --- | --- | --- | --- | --- |")
        baseline = [measure_time(run_sentencepiece) for _ in trials]
        print_row("sentencepiece alone", baseline, len(lines), baseline)
        print_row("`Translator.translate`", [time_translate() for _ in trials], len(lines), baseline)
        print_row("`mmtk translate`", [time_command(path) for _ in trials], len(lines), baseline)
        translator = load_translator()
        calls = [measure_time(lambda line=line: translator.translate(line)).wall for line in lines[:2000]]
        print(f"\none sentence per call: median {1e6 * statistics.median(calls):.0f} µs")
        delays = 1000 * np.array(measure_wakeup_delays(lambda: translator.translate(lines)))
        print(f"wake-up delay of another thread: median {np.median(delays):.2f} ms, maximum {delays.max():.2f} ms")


if __name__ == "__main__":
    main()
