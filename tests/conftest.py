import itertools
import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from mmtk.cores import get_cpu_count
from mmtk.process import keep_freed_memory

keep_freed_memory()  # as the CLI does
if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):  # xdist workers share the CPU cores
    os.environ["OMP_NUM_THREADS"] = str(max(1, get_cpu_count() // int(workers)))


@pytest.fixture(scope="session")
def run_cli():
    """Runs the CLI in a subprocess. `stdin` is text or bytes; the output is text, with line endings untranslated."""

    def run(*arguments, stdin="", check=True, env=None, cwd=None):
        result = subprocess.run(
            [sys.executable, "-m", "mmtk", *map(str, arguments)],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            env={**os.environ, **(env or {})},
            cwd=cwd,
        )
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
        assert not check or result.returncode == 0, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def corpus_directory():
    """The directory of real corpora, which are not part of the repository."""
    if not os.environ.get("MMTK_DATA"):
        pytest.skip("set MMTK_DATA to the directory of real corpora")
    return Path(os.environ["MMTK_DATA"])


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache(tmp_path_factory):
    os.environ["MMTK_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def reference_only():
    """Within `with reference_only()`, every op runs its plain PyTorch reference."""
    return lambda: mock.patch("mmtk.ops.native.Kernel.is_available_for", lambda *_: False)


@pytest.fixture(scope="session")
def toy_pairs():
    """Generates seeded records of a toy language pair that translates word for word."""
    english = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "twelve"]
    german = ["eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun", "zwölf"]

    def make_records(count, seed=0):
        rng = random.Random(seed)
        sentences = [rng.sample(range(10), rng.randint(1, 7)) for _ in range(count)]
        return [
            {
                "src": " ".join(english[index] for index in indices) + ".",
                "tgt": " ".join(german[index] for index in indices) + ".",
            }
            for indices in sentences
        ]

    return make_records


@pytest.fixture(scope="session")
def write_records():
    def write(path, records):
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    return write


@pytest.fixture(scope="session")
def train_tiny_model():
    """Trains a tiny translator in this process."""
    from mmtk.training.config import Budget, RuntimeConfig
    from mmtk.training.nmt.config import NmtConfig
    from mmtk.training.nmt.train import train_nmt
    from mmtk.training.nmt.warm_start import WarmStartPaths
    from mmtk.training.record_dataset import RecordDataset

    def run(records, output_directory, steps, dev=None, job=None, inherited=None, **options):
        options = NmtConfig.from_options(**{"preset": "tiny", "batch_tokens": 256} | options)
        job = RuntimeConfig(**{"budget": Budget(steps), "device": "cpu"} | (job or {}))
        data, dev = RecordDataset("records", records.copy), dev and RecordDataset("records", dev.copy)
        train_nmt(data, dev, output_directory, options, job, WarmStartPaths(**(inherited or {})))
        return output_directory

    return run


@pytest.fixture(scope="session")
def toy_model(train_tiny_model, toy_pairs, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("toy") / "model"
    return train_tiny_model(
        toy_pairs(3000), output_directory, 400, toy_pairs(50, seed=1), batch_tokens=512, dropout=0.0
    )


@pytest.fixture(scope="session")
def colored_triplets(tmp_path_factory):
    """The source never names the color, so only the image can determine it."""
    from PIL import Image

    directory, records = tmp_path_factory.mktemp("colors"), []
    for color, word in {"red": "rot", "lime": "grün", "blue": "blau"}.items():
        Image.new("RGB", (40, 40), color).save(directory / f"{color}.png")
        for source, target in {"one.": "eins", "two.": "zwei"}.items():
            records.append({"src": source, "tgt": f"{target} {word}.", "image": str(directory / f"{color}.png")})
    return records


@pytest.fixture(scope="session")
def multimodal_model(train_tiny_model, toy_model, colored_triplets, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("multimodal") / "model"
    options = {"image_encoder": "small", "image_size": 32, "learning_rate": 2e-3}
    return train_tiny_model(colored_triplets * 20, output_directory, 120, inherited={"init": toy_model}, **options)


@pytest.fixture(scope="session")
def toy_bert(toy_pairs, tmp_path_factory):
    """The directory of an untrained BERT with the toy vocabulary, whose maximum input is 14 tokens."""
    import torch

    transformers = pytest.importorskip("transformers")
    toy_words = sorted({word for record in toy_pairs(100) for word in record["src"].rstrip(".").split()})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *toy_words]
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=16, **sizes)
    torch.manual_seed(0)
    transformers.BertForPreTraining(config).save_pretrained(directory := tmp_path_factory.mktemp("bert"))
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(directory)
    return directory


@pytest.fixture(scope="session")
def torchrun():
    """Runs a command as two processes."""

    def run(*arguments):
        launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
        command = [sys.executable, *launcher, "-m", "mmtk", *map(str, arguments)]
        result = subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result

    return run


@pytest.fixture
def before_step(monkeypatch):
    """Calls `action(task)` before step `step_number` of `task_type`, counted from now. The default raises SIGTERM."""

    def install(task_type, step_number, action=lambda _: signal.raise_signal(signal.SIGTERM)):
        step, calls = task_type.step, itertools.count(1)

        def patched_step(self, batches):
            if next(calls) == step_number:
                action(self)
            return step(self, batches)

        monkeypatch.setattr(task_type, "step", patched_step)

    return install


@pytest.fixture(scope="session", autouse=True)
def _enable_sigint():
    """A shell's background job ignores SIGINT, and the commands under test would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
