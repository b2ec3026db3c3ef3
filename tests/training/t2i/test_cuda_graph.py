"""Both phases of train-t2i give the same weights under CUDA graph replay as in eager mode."""

import runpy
from pathlib import Path

import pytest
import torch

from mmtk.models.storage.model_directory import read_tensors
from mmtk.training import cuda_graph_step, step_scheduler
from mmtk.training.config import Budget, RuntimeConfig
from mmtk.training.record_dataset import RecordDataset
from mmtk.training.t2i import tasks
from mmtk.training.t2i.config import T2iConfig
from mmtk.training.t2i.train import train_t2i

FakeGraphPool = runpy.run_path(str(Path(__file__).parents[2] / "test_cuda_graphs.py"))["FakeGraphPool"]


def disable_onednn(forward):
    """oneDNN's LSTM returns different outputs when gradients are disabled, as they are during a fake replay."""

    def wrapped(*arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.backends.mkldnn, "enabled", False)
            return forward(*arguments)

    return wrapped


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_train_t2i_replayed_matches_eager(device, accumulate, colored_triplets, tmp_path, monkeypatch):
    """A sample grid is generated between two replays."""
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    if device == "cpu":
        monkeypatch.setattr(cuda_graph_step, "CudaGraphPool", FakeGraphPool)
        monkeypatch.setattr(torch.nn.LSTM, "forward", disable_onednn(torch.nn.LSTM.forward))
    monkeypatch.setattr(step_scheduler, "_MIN_VALIDATION_INTERVAL", 4)
    initial_count, weights = FakeGraphPool.replay_count, []
    for replays in (False, True):
        monkeypatch.setattr(tasks, "supports_cuda_graphs", lambda _, replays=replays: replays)
        output_directory, runtime = (
            tmp_path / str(replays),
            RuntimeConfig(Budget(6), device=device, accumulate=accumulate),
        )
        train_t2i(
            RecordDataset("records", colored_triplets.copy),
            output_directory,
            T2iConfig(preset="tiny", batch_size=3),
            runtime,
        )
        weights.append(
            read_tensors(output_directory / "model.safetensors")
            | read_tensors(output_directory / "critics.safetensors")
        )
    assert (output_directory / "samples" / "step-4.png").exists()
    assert device == "cuda" or FakeGraphPool.replay_count - initial_count == 2 * 3
    eager, replayed = weights
    # GPU reductions are nondeterministic, and Adam turns a gradient's sign into a full step of 1e-3.
    compared = [name for name in eager if device == "cpu" or name.endswith("weight")]
    differences = torch.cat([(eager[name] - replayed[name]).abs().flatten() for name in compared])
    assert differences.mean() <= (0 if device == "cpu" else 4e-4)
