"""Training and translation rates of trained models: python bench/architectures.py SOURCE MODEL... [--device cuda]

Training is read from each model's log, between validations. Translation is timed here, from raw text to raw text at
the model's default settings. BERT's forward pass is also timed separately; the translation time includes it.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from mmtk import Translator
from mmtk.corpus.lines import read_lines
from mmtk.models.translation_model import TranslationModel
from mmtk.training.nmt.data.batch_sampler import BucketBatchSampler, PackedBatchSampler
from mmtk.training.nmt.data.tokenized_corpus import TokenizedCorpus
from mmtk.training.nmt.train import read_run_config
from mmtk.training.run_directory import RESUME, read_log


def read_training_throughput(model_directory: Path) -> float:
    """Target tokens per second."""
    corpus, config = TokenizedCorpus.open(model_directory / RESUME / "corpus"), read_run_config(model_directory)
    sampler_class = BucketBatchSampler if config.lstm else PackedBatchSampler
    sampler = sampler_class(corpus, config.batch_tokens, config.batch_sentences, 1)
    tokens_per_step = corpus.target.lengths.sum() / len(sampler.sample_epoch(np.random.default_rng(0)))
    seconds_per_step = [
        (after["seconds"] - before["seconds"]) / (after["step"] - before["step"])
        for before, after in itertools.pairwise(read_log(model_directory))
        if after["step"] > before["step"]
    ]
    return tokens_per_step / statistics.median(seconds_per_step)


def measure_min_seconds(function: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def benchmark_model(model_directory: Path, lines: list[str], options: argparse.Namespace) -> str:
    model = TranslationModel.load(model_directory)
    translator = Translator(model, device=options.device)
    translator.translate(lines[:20])
    batch_seconds = measure_min_seconds(lambda: translator.translate(lines), options.repeats)
    sample = lines[:20]
    single_line_seconds = measure_min_seconds(lambda: list(map(translator.translate, sample)), options.repeats) / len(
        sample
    )
    cells = [
        f"{read_training_throughput(model_directory):,.0f}",
        f"{len(lines) / batch_seconds:,.0f}",
        f"{batch_seconds:.2f}",
        "",
    ]
    if model.bert:
        bert_seconds = measure_min_seconds(lambda: model.bert.encode(lines).features.sum().item(), options.repeats)
        cells[-1] = f"{bert_seconds:.2f}"
    return f"| {model_directory.name} | {' | '.join(cells)} | {single_line_seconds * 1e3:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    lines = list(read_lines(options.source))
    print("| model | training, tokens/s | lines/s | seconds | of them BERT | ms for one line |\n| --- |" + " --: |" * 5)
    for model_directory in options.models:
        print(benchmark_model(model_directory, lines, options), flush=True)


if __name__ == "__main__":
    main()
