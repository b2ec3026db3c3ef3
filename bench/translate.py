"""mmtk against CTranslate2 on the same weights: python bench/translate.py MODEL SOURCE REFERENCE [--device cuda]

Both take raw text and return raw text, with the same sentences, beam, length penalty and cores, and no shortlist.
CTranslate2 runs at the best of its precisions, batch sizes and worker counts; mmtk at its defaults. Each engine runs in
its own process, and their trials alternate, so that changes in machine load affect both.

mmtk runs with the default allocator settings, as it does for users of the Python interface.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import mmtk
from mmtk.corpus.lines import read_lines

CPU_COUNT = len(os.sched_getaffinity(0))
Translate = Callable[[list[str]], list[str]]
_engine: Translate  # of this process


def load_mmtk(model: Path, device: str, beam: int, length_penalty: float, precision: str = "auto") -> Translate:
    translator = mmtk.Translator(model, device=device, precision=precision)
    return lambda lines: translator.translate(lines, beam=beam, length_penalty=length_penalty, min_length=0.0)


def load_ctranslate2(
    model: Path, device: str, beam: int, length_penalty: float, precision: str, worker_count: int, batch_size: int
) -> Translate:
    sys.modules["torch"] = sys.modules["transformers"] = None  # else its converters import them, raising peak memory
    import ctranslate2

    from mmtk.text.subword_tokenizer import SubwordTokenizer

    tokenizer, thread_count = SubwordTokenizer.load(model / "subwords.model"), max(1, CPU_COUNT // worker_count)
    translator = ctranslate2.Translator(
        str(model), device, compute_type=precision, inter_threads=worker_count, intra_threads=thread_count
    )

    def translate(lines: list[str]) -> list[str]:
        results = translator.translate_batch(
            tokenizer.encode_as_pieces(lines),
            beam_size=beam,
            max_batch_size=batch_size,
            max_decoding_length=100,
            length_penalty=length_penalty,
        )
        return tokenizer.decode([result.hypotheses[0] for result in results])

    return translate


def _load_engine(load: Callable[..., Translate], arguments: tuple[Any, ...]) -> None:
    global _engine
    _engine = load(*arguments)


def _measure_throughput(lines: list[str], single_sentence: bool = False) -> tuple[float, list[str]]:
    start = time.perf_counter()
    output = [_engine([line])[0] for line in lines] if single_sentence else _engine(lines)
    return len(lines) / (time.perf_counter() - start), output


def _format_peak_memory(device: str) -> str:
    host_kib = next(
        int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM")
    )
    if device == "cpu":
        return f"{host_kib / 1024:,.0f} MiB"
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader"]
    gpu_memory_by_pid = dict(line.split(", ") for line in subprocess.check_output(query, text=True).splitlines())
    return f"{host_kib / 1024:,.0f} MiB, and {gpu_memory_by_pid.get(str(os.getpid()), 'an unknown amount')} on the GPU"


class EngineProcess(ProcessPoolExecutor):
    def __init__(self, load: Callable[..., Translate], *arguments: Any) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"), _load_engine, (load, arguments))

    def run(self, lines: list[str], single_sentence: bool = False) -> tuple[float, list[str]]:
        """Returns sentences per second, and the translations."""
        return self.submit(_measure_throughput, lines, single_sentence).result()


def tune_ctranslate2(
    export_directory: Path, device: str, beam: int, length_penalty: float, lines: list[str], single_sentence: bool
) -> tuple[str, int, int]:
    if device == "cuda":
        # int8 is slower on a GPU, and the rate is flat beyond 4 workers and batches of 4,096.
        grid = ["float16"], [1] if single_sentence else [8], [1] if single_sentence else [4096, 8192]
    else:
        grid = ["int8", "float32"], sorted({1, CPU_COUNT}), [1] if single_sentence else [4, 8, 16, 32, 128]
    settings, rates = list(itertools.product(*grid)), {}
    if len(settings) == 1:
        return settings[0]
    for setting in settings:
        if device == "cpu" and not single_sentence and setting[1] < CPU_COUNT and setting[2] < 32:
            continue  # intra-op threading is many times slower on such small batches
        with EngineProcess(load_ctranslate2, export_directory, device, beam, length_penalty, *setting) as engine:
            engine.run(lines if device == "cuda" else lines[:5], single_sentence)
            rates[setting] = engine.run(lines, single_sentence)[0]
    print("CTranslate2 tried:", json.dumps({str(key): round(rate) for key, rate in rates.items()}), file=sys.stderr)
    return max(rates, key=rates.__getitem__)


def compare_engines(options: argparse.Namespace, export_directory: Path, beam: int, single_sentence: bool) -> None:
    sources, references = list(read_lines(options.source)), list(read_lines(options.reference))
    line_count = min(100, len(sources)) if single_sentence else max(options.lines, len(sources))
    lines = list(itertools.islice(itertools.cycle(sources), line_count))
    search = options.device, beam, options.length_penalty
    tuning_line_count = int(72_000 / beam / statistics.mean(map(len, sources)))  # a fixed character count
    tuning_lines = lines if options.device == "cuda" else lines[:20] if single_sentence else lines[:tuning_line_count]
    if options.ctranslate2 and not single_sentence:
        setting = options.ctranslate2[0], *map(int, options.ctranslate2[1:])
    else:
        setting = tune_ctranslate2(export_directory, *search, tuning_lines, single_sentence)
    with (
        EngineProcess(load_mmtk, options.model, *search) as mmtk_engine,
        EngineProcess(load_ctranslate2, export_directory, *search, *setting) as baseline_engine,
    ):
        engines = mmtk_engine, baseline_engine
        trials = [[engine.run(lines, single_sentence) for engine in engines] for _ in range(1 + options.repeats)][1:]
        rates = [statistics.median(trial[index][0] for trial in trials) for index in (0, 1)]
        names = "mmtk", "CTranslate2 {}, {} workers, batch {}".format(*setting)
        for name, engine, rate, (_, output) in zip(names, engines, rates, trials[0], strict=True):
            scored = output[: len(references)]
            score = mmtk.score(scored, references[: len(scored)], options.metric, tokenizer=options.tokenizer).score
            memory = engine.submit(_format_peak_memory, options.device).result()
            case = f"beam {beam}{', one at a time' * single_sentence}"
            print(f"| {case} | {name} | {rate:,.0f} | {rate / rates[1]:.1f}x | {score:.2f} | {memory} |", flush=True)


def measure_agreement(options: argparse.Namespace, export_directory: Path, beam: int) -> None:
    sources, references = list(read_lines(options.source)), list(read_lines(options.reference))
    search = options.device, beam, options.length_penalty
    with (
        EngineProcess(load_mmtk, options.model, *search, "fp32") as mmtk_engine,
        EngineProcess(load_ctranslate2, export_directory, *search, "float32", CPU_COUNT, 64) as baseline_engine,
    ):
        fp32_output = mmtk_engine.run(sources)[1]
        export_agreement, single_agreement = (
            statistics.mean(map(str.__eq__, fp32_output, output))
            for output in (baseline_engine.run(sources)[1], mmtk_engine.run(sources, True)[1])
        )
    score = mmtk.score(fp32_output, references, options.metric, tokenizer=options.tokenizer).score
    summary = f"same lines exported {export_agreement:.1%}, one at a time {single_agreement:.1%}"
    print(f"| fp32, beam {beam} | {score:.2f} | {summary} |")


def compare_gpu_precisions(options: argparse.Namespace) -> None:
    """A translator's first batch runs eagerly, and its second from CUDA graphs."""
    sources, references = list(read_lines(options.source)), list(read_lines(options.reference))
    for precision in ("fp32", "bf16", "fp16"):
        translate = load_mmtk(options.model, "cuda", 5, options.length_penalty, precision)
        eager, replayed = translate(sources), translate(sources)
        score = mmtk.score(replayed, references, options.metric, tokenizer=options.tokenizer).score
        same_fraction = statistics.mean(map(str.__eq__, eager, replayed))
        print(f"| {precision}, beam 5 | {score:.2f} | same lines eager and replayed {same_fraction:.1%} |")


def main() -> None:
    # Imported here, since the engines' processes import this module and CTranslate2's must not load torch.
    from mmtk.models.storage.model_directory import read_config

    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "source", "reference"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--lines", type=int, help="repeat the source to this many [3,000; 65,536 on a GPU]")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tokenizer", help="sacreBLEU's; none for text that is tokenized")
    parser.add_argument("--metric", default="bleu", help="accuracy for a word list")
    parser.add_argument("--beam-only", action="store_true", help="only the batched comparison at beam 5")
    parser.add_argument(
        "--ctranslate2", nargs=3, metavar=("PRECISION", "WORKERS", "BATCH"), help="use these instead of tuning"
    )
    options = parser.parse_args()
    options.lines = options.lines or (65_536 if options.device == "cuda" else 3000)
    options.length_penalty = read_config(options.model)["generation"]["length_penalty"]
    with tempfile.TemporaryDirectory() as directory:
        export_directory = Path(directory, "export")
        subprocess.run([sys.executable, "-m", "mmtk", "export", options.model, "--out", export_directory], check=True)
        print(f"| search | engine | lines/s | speedup | {options.metric} | peak memory |\n| --- | --- |{' --: |' * 4}")
        for beam, single_sentence in ((5, False), (1, False), (5, True))[: 1 if options.beam_only else None]:
            compare_engines(options, export_directory, beam, single_sentence)
        if options.device == "cuda":
            compare_gpu_precisions(options)
        elif not options.beam_only:
            for beam in (5, 1):
                measure_agreement(options, export_directory, beam)


if __name__ == "__main__":
    main()
