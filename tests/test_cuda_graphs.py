"""CUDA graph replay gives the same results as eager execution.

On a CPU, a fake graph records each torch op with its exact tensors and scalars, rejects ops that would synchronize
with the device, and replays only the recorded ops.
"""

import gc
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mmtk import Translator
from mmtk.models.storage.model_directory import read_tensors
from mmtk.ops.add_norm import add_norm
from mmtk.search import captured_search, engine
from mmtk.training import cuda_graph_step, step_scheduler
from mmtk.training.nmt import translation_task
from mmtk.training.trainer import seed_torch

SYNCHRONIZING_OPS = {torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default}


class OpRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert op not in SYNCHRONIZING_OPS, "a captured step must not synchronize with the device"
        result = op(*args, **(kwargs or {}))
        if op.namespace != "profiler":
            self.calls.append((op, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for op, args, kwargs, recorded in self.calls:
            for old, new in zip(tree_leaves(recorded), tree_leaves(op(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class FakeGraphPool:
    """Unlike a real capture, this one executes the function, so the first replay reuses that execution's results."""

    replay_count = 0

    def __init__(self, device, skips_first_replay=True):
        self.skips_first_replay = skips_first_replay

    def run(self, function):
        return function()

    def capture(self, function):
        with OpRecorder() as recorder:
            result = function()
        skipped_replays = [None] * self.skips_first_replay

        def replay():
            if skipped_replays:
                return skipped_replays.pop()
            FakeGraphPool.replay_count += 1
            return recorder.replay()

        return SimpleNamespace(replay=replay), result


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


@pytest.fixture
def use_cuda_graphs(device, monkeypatch):
    @contextmanager
    def set_enabled(enabled):
        with monkeypatch.context() as patch:
            for module in (engine, translation_task):
                patch.setattr(module, "supports_cuda_graphs", lambda _: enabled)
            if device == "cpu":
                patch.setattr(cuda_graph_step, "CudaGraphPool", FakeGraphPool)
                # A search's first graph initializes all its state, so executing the captures does no harm.
                patch.setattr(captured_search, "CudaGraphPool", partial(FakeGraphPool, skips_first_replay=False))
                patch.setattr(torch.cuda, "Event", mock.Mock)
            initial_count = FakeGraphPool.replay_count
            yield
            assert device == "cuda" or (FakeGraphPool.replay_count > initial_count) == enabled

    return set_enabled


@pytest.mark.parametrize(
    "decoding",
    [
        {"nbest": 2, "min_length": 1.2},
        {"beam": 1},
        {"sample": True, "top_p": 0.9, "no_repeat_ngram": 2, "prefixes": ["acht"] * 700},
    ],
    ids=["beam", "greedy", "sample"],
)
def test_replayed_search_matches_eager(device, use_cuda_graphs, toy_model, toy_pairs, decoding):
    # Enough sentences end early for the batch to be compacted, and it needs padding.
    sources = [record["src"] for record in toy_pairs(100, seed=4)] + ["one."] * 600
    results = []
    for enabled in (False, True):
        with use_cuda_graphs(enabled):
            translator = Translator([toy_model] * 2, device=device, precision="fp32")
            translator.translate("one.")  # the first batch always runs eagerly
            results.append(
                [
                    [hypothesis.text for hypothesis in hypotheses]
                    for hypotheses in translator.hypotheses(sources, **decoding)
                ]
            )
    assert sum(map(list.__eq__, *results)) >= 0.99 * len(sources)


def test_search_graphs_are_reused_across_calls_and_buckets(device, use_cuda_graphs, toy_model, toy_pairs, monkeypatch):
    sources = [record["src"] for record in toy_pairs(20, seed=5)]
    requests = [sources[:1], sources[1:2], sources[2:7], sources[7:8], sources[8:14], sources[14:15]]
    with use_cuda_graphs(False):
        expected = list(map(Translator(toy_model, device=device, precision="fp32").translate, requests))
    monkeypatch.setattr(captured_search, "_MIN_LENGTH_BUCKET", 64)
    monkeypatch.setattr(captured_search, "_CapturedSearch", mock.Mock(wraps=captured_search._CapturedSearch))
    with use_cuda_graphs(True):
        assert list(map(Translator(toy_model, device=device, precision="fp32").translate, requests)) == expected
    assert captured_search._CapturedSearch.call_count == 2  # for one sentence, and for five or six


@pytest.mark.parametrize("decoding", [{"min_length": 1.2}, {"sample": True}, {"prefixes": ["acht"]}], ids=str)
def test_search_graphs_accept_one_sentence_with_constraints(device, use_cuda_graphs, toy_model, decoding):
    with use_cuda_graphs(True):
        translator = Translator(toy_model, device=device, precision="fp32")
        eager, replayed = (translator.translate("one two.", **decoding) for _ in range(2))
    assert replayed == eager


def test_search_graphs_accept_images(device, use_cuda_graphs, multimodal_model, colored_triplets):
    records = [*colored_triplets, {"src": "one two.", "image": None}]
    sources, images = ([record[key] for record in records] for key in ("src", "image"))
    with use_cuda_graphs(True):
        translator = Translator(multimodal_model, device=device, precision="fp32")
        eager = translator.translate(sources, images)
        assert translator.translate(sources, images) == eager
        assert translator.translate(sources[::-1], images[::-1]) == eager[::-1]
    assert eager[:-1] == [record["tgt"] for record in colored_triplets]


def test_replayed_dropout_samples_new_masks(device, use_cuda_graphs):
    def apply_dropout(batches):
        return {"sum": add_norm(batches[0], None, batches[0][0], batches[0][0], dropout=0.5)[0]}

    def run_step(seed):
        seed_torch(torch.device(device), seed)
        return step([torch.ones(16, 64)])["sum"].clone()

    with use_cuda_graphs(True):
        step = cuda_graph_step.CudaGraphStep(apply_dropout, torch.device(device))
        eager = [run_step(seed) for seed in (1, 2)]
        replayed = [run_step(seed) for seed in (3, 4, 1, 2)]
    assert not torch.equal(replayed[0], replayed[1])
    assert all(map(torch.equal, replayed[2:], eager))


def test_replayed_training_matches_eager(
    device, use_cuda_graphs, train_tiny_model, toy_pairs, colored_triplets, tmp_path, monkeypatch
):
    """Varying image counts give several batch shapes, and validations capture search graphs in between."""
    monkeypatch.setattr(step_scheduler, "_MIN_VALIDATION_INTERVAL", 6)
    validate = translation_task.TranslationTask.validate
    monkeypatch.setattr(
        translation_task.TranslationTask, "validate", lambda self: (validate(self), torch.cuda.empty_cache())[0]
    )
    monkeypatch.setattr(translation_task.TranslationTask, "selection_metric", property(lambda _: None, lambda *_: None))
    options = {"dropout": 0.1, "rdrop": 1.0, "image_encoder": "small", "image_size": 32, "learning_rate": 1e-3}
    thresholds = gc.get_threshold()
    gc.set_threshold(50)  # the first run's graphs may be collected at any point during the second
    try:
        for name, enabled in {"eager": False, "first": True, "second": True}.items():
            with use_cuda_graphs(enabled):
                train_tiny_model(
                    toy_pairs(100) + colored_triplets * 10,
                    tmp_path / name,
                    16,
                    toy_pairs(4),
                    {"device": device},
                    **options,
                )
    finally:
        gc.set_threshold(*thresholds)
    eager, *replayed = (read_tensors(tmp_path / name / "model.safetensors") for name in ("eager", "first", "second"))
    for weights in replayed:
        assert max((weights[name] - eager[name]).abs().mean() for name in eager) < (1e-7 if device == "cpu" else 2e-4)


@pytest.mark.parametrize("architecture", ["fused", "dot", "additive"])
def test_replayed_lstm_and_bert_models_match_eager(
    device, use_cuda_graphs, train_tiny_model, toy_pairs, toy_bert, tmp_path, monkeypatch, architecture
):
    """An LSTM's batches have too many shapes for graph capture in training."""
    monkeypatch.setattr("mmtk.models.seq2seq.layers._can_skip_branch", lambda _: False)  # as on a GPU
    options = {"preset": None, "layers": 1, "hidden_size": 32, "rdrop": 0.0}
    options |= {"bert": str(toy_bert)} if architecture == "fused" else {"lstm": architecture}
    models, results = [], []
    for enabled in (False, True):
        with use_cuda_graphs(enabled):
            models.append(
                train_tiny_model(toy_pairs(100), tmp_path / str(enabled), 12, job={"device": device}, **options)
            )
            translator = Translator(models[0], device=device, precision="fp32")
            results.append(
                [translator.translate(["one two.", "six.", "two six one.", "ten.", "one."]) for _ in range(2)]
            )
    assert results[0] == results[1]
    eager, replayed = (read_tensors(model / "model.safetensors") for model in models)
    assert max((replayed[name] - eager[name]).abs().mean() for name in eager) < (1e-7 if device == "cpu" else 2e-4)


def test_replayed_training_resumes(device, use_cuda_graphs, train_tiny_model, toy_pairs, tmp_path, before_step):
    before_step(translation_task.TranslationTask, 6)
    with use_cuda_graphs(True):
        with pytest.raises(SystemExit):
            train_tiny_model(toy_pairs(100), tmp_path / "stopped", 12, job={"device": device})
        for name in ("stopped", "uninterrupted"):
            train_tiny_model(toy_pairs(100), tmp_path / name, 12, job={"device": device})
    resumed, uninterrupted = (
        read_tensors(tmp_path / name / "model.safetensors") for name in ("stopped", "uninterrupted")
    )
    assert max((resumed[name] - uninterrupted[name]).abs().mean() for name in resumed) < (
        1e-7 if device == "cpu" else 2e-4
    )
