"""End-to-end runs on a GPU, which cover what the op tests and the CUDA graph tests cannot."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from mmtk import Decoding, Translator
from mmtk.models.storage.model_directory import read_tensors
from mmtk.ops.cuda_graph import release_cuda_graphs
from mmtk.search.segmentation import TranslationRequest
from mmtk.training.nmt import translation_task
from mmtk.training.run_directory import read_log

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(scope="module")
def gpu_model(train_tiny_model, toy_pairs, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("gpu") / "model"
    return train_tiny_model(
        toy_pairs(3000), output_directory, 600, job={"device": "cuda"}, batch_tokens=1024, dropout=0.0
    )


@pytest.fixture(scope="module")
def pairs(toy_pairs):
    records = toy_pairs(2000, seed=7)
    return [record["src"] for record in records], [record["tgt"] for record in records]


def compute_accuracy(actual, expected):
    return sum(line == reference for line, reference in zip(actual, expected, strict=True)) / len(expected)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_gpu_translations_are_correct_eagerly_and_replayed(gpu_model, pairs, precision):
    translator = Translator(gpu_model, precision=precision)
    for _ in range(3):
        assert compute_accuracy(translator.translate(pairs[0]), pairs[1]) > 0.98


def test_gpu_translator_serves_several_threads(gpu_model, pairs):
    with ThreadPoolExecutor(4) as threads:
        actual = list(threads.map(Translator(gpu_model).translate, pairs[0][:400]))
    assert compute_accuracy(actual, pairs[1][:400]) > 0.98


def test_gpu_loss_curve_is_the_same_replayed_and_eager(train_tiny_model, toy_pairs, tmp_path, monkeypatch):
    curves = []
    for replays in (False, True):
        monkeypatch.setattr(translation_task, "supports_cuda_graphs", lambda _, replays=replays: replays)
        run = train_tiny_model(
            toy_pairs(500), tmp_path / str(replays), 100, job={"device": "cuda"}, dropout=0.2, rdrop=1.0
        )
        curves.append([entry["loss"] for entry in read_log(run)])
    assert curves[0] == curves[1]
    assert curves[0][-1] < curves[0][0] - 1


def test_gpu_training_resumes_after_sigkill_to_the_same_weights(run_cli, toy_pairs, write_records, tmp_path):
    records = write_records(tmp_path / "pairs.jsonl", toy_pairs(500))
    arguments = ["train-nmt", records, "--preset=tiny", "--dropout=0.1", "--max-steps=1000", "--device=cuda", "--out"]
    with subprocess.Popen([sys.executable, "-m", "mmtk", *arguments, tmp_path / "killed"]) as process:
        while not (tmp_path / "killed/resume/translation.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    with ThreadPoolExecutor() as threads:
        resumed, _ = threads.map(lambda name: run_cli(*arguments, tmp_path / name), ["killed", "uninterrupted"])
    assert "resuming" in resumed.stderr
    actual, expected = (read_tensors(tmp_path / name / "model.safetensors") for name in ("killed", "uninterrupted"))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("is_warm", [False, True], ids=["eager", "captured"])
def test_gpu_batches_shrink_when_memory_runs_out(gpu_model, pairs, is_warm):
    translator = Translator(gpu_model)
    if is_warm:
        translator.translate("one.")
    release_cuda_graphs()
    error_count = torch.cuda.memory_stats()["num_ooms"]
    limit = torch.cuda.memory_reserved() + (300 << 20)
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        assert compute_accuracy(translator.translate(pairs[0] * 4), pairs[1] * 4) > 0.98
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > error_count


def test_gpu_memory_is_flat_over_a_million_lines_and_is_returned(gpu_model, pairs):
    release_cuda_graphs()
    initial, translator = torch.cuda.memory_reserved(), Translator(gpu_model)
    requests = (TranslationRequest((pairs[0] * 26)[index : 50_000 + 7 * index]) for index in range(20))
    reserved = [torch.cuda.memory_reserved() for _ in translator.stream_texts(requests, Decoding(beam=2))]
    assert reserved[-1] <= 1.05 * reserved[len(reserved) // 4]
    del translator
    release_cuda_graphs()
    assert torch.cuda.memory_reserved() - initial < (reserved[-1] - initial) / 10
