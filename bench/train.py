"""Training throughput in target tokens/s, against stock PyTorch: python bench/train.py SOURCE TARGET [--preset tiny]

mmtk's rate is read from the log of a real `mmtk train-nmt`. It is the median over the log's intervals, which excludes
the time spent saving, as the baseline saves nothing. Padding does not count on either side.
"""

import argparse
import itertools
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from processes import MMTK
from stock_transformer import Measurement, measure_training, pack_rows

from mmtk.devices import choose_device
from mmtk.models.translation_model import TranslationModel
from mmtk.process import keep_freed_memory
from mmtk.training.nmt.data.batch_sampler import PackedBatchSampler
from mmtk.training.nmt.data.tokenized_corpus import TokenizedCorpus
from mmtk.training.run_directory import RESUME, read_log

DROPOUT = 0.3


def measure_mmtk(options: argparse.Namespace, model_directory: Path) -> Measurement:
    """`setup_seconds` is from the command's start to the first log entry, and includes training the tokenizer."""
    settings = {"preset": options.preset, "batch-tokens": options.batch_tokens, "max-steps": options.steps}
    settings |= {"src": options.source, "tgt": options.target, "out": model_directory, "device": options.device}
    settings |= {"vocab-size": 10_000, "dropout": DROPOUT, "rdrop": 0}
    subprocess.run([*MMTK, "train-nmt", *(f"--{name}={value}" for name, value in settings.items())], check=True)
    log, corpus = list(read_log(model_directory)), TokenizedCorpus.open(model_directory / RESUME / "corpus")
    batches = PackedBatchSampler(corpus, options.batch_tokens, None, 1).sample_epoch(np.random.default_rng(0))
    tokens_per_step = np.mean([corpus.target.lengths[examples].sum() for examples in batches])
    steps_per_second = statistics.median(
        (end["step"] - start["step"]) / (end["seconds"] - start["seconds"]) for start, end in itertools.pairwise(log)
    )
    return Measurement(tokens_per_step * steps_per_second, log[0]["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--preset", default="tiny")
    parser.add_argument("--batch-tokens", type=int, default=4352)
    parser.add_argument("--steps", type=int, default=200, help="at least 50")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    keep_freed_memory()  # the in-process baseline gets the allocator settings of the `mmtk` command
    device = choose_device(options.device)
    with tempfile.TemporaryDirectory() as directory:
        model_directory = Path(directory, "model")
        results = {"mmtk": measure_mmtk(options, model_directory)}
        config = TranslationModel.load(model_directory).network.config
        rows = pack_rows(TokenizedCorpus.open(model_directory / RESUME / "corpus"))
    for mode in ("graph", "compiled") if device.type == "cuda" else ("eager",):
        results[f"stock, {mode}"] = measure_training(config, rows, options.batch_tokens, DROPOUT, mode, device)
    print("| model | engine | target tokens/s | mmtk's speedup | set-up, s |\n| --- | --- | --: | --: | --: |")
    for name, (rate, setup_seconds) in results.items():
        speedup = results["mmtk"].tokens_per_second / rate
        print(f"| {options.preset} | {name} | {rate:,.0f} | {speedup:.2f}x | {setup_seconds:.1f} |")


if __name__ == "__main__":
    main()
