"""Checkpoints: all the state needed to resume a run, in one file that is replaced atomically."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors

from mmtk.models.storage.model_directory import read_tensors, wrap_load_errors, write_tensors
from mmtk.training.train_state import TrainState


@dataclass
class TrainingProgress:
    step: int = 0
    budget: dict[str, float | None] = field(default_factory=dict)
    planned_steps: int = 0  # the latest conversion of `budget` to steps
    validation_interval: int = 0
    epoch: int = 0
    batch: int = 0  # index of the next batch in its epoch
    seconds: float = 0.0
    validated_step: int = 0
    best_score: float | None = None
    best_step: int = 0
    validations_since_best: int = 0
    lowest_loss: float = 0.0
    finished: bool = False


def save_checkpoint(path: Path, progress: TrainingProgress, train_states: Mapping[str, TrainState]) -> None:
    tensors = {
        f"{name}/{key}": value for name, state in train_states.items() for key, value in state.get_state().items()
    }
    write_tensors(path, tensors, {"position": json.dumps(asdict(progress))})


def read_progress(path: Path) -> TrainingProgress:
    if not path.exists():
        return TrainingProgress()
    with wrap_load_errors(path), safetensors.safe_open(path, "pt") as file:
        return TrainingProgress(**json.loads(file.metadata()["position"]))


def restore_train_states(path: Path, train_states: Mapping[str, TrainState]) -> None:
    with wrap_load_errors(path):
        tensors = read_tensors(path)
        for name, state in train_states.items():
            prefix = f"{name}/"
            state.load_state({key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)})
