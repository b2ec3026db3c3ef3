"""The entries of a model directory that are the model rather than training data. Does not import torch."""

import shutil
from pathlib import Path

from mmtk.errors import MmtkError
from mmtk.files import atomic_directory

MODEL_FILES = (
    "config.json",
    "model.safetensors",
    "subwords.model",
    "pictures.safetensors",
    "critics.safetensors",
    "log.jsonl",
)
_BERT_DIRECTORY, _REVERSE_DIRECTORY = "bert", "reverse"
MODEL_ENTRIES = (*MODEL_FILES, _BERT_DIRECTORY, _REVERSE_DIRECTORY)


def copy_model(model_directory: Path, output_directory: Path) -> None:
    """Copies MODEL_ENTRIES and nothing else, so no training text, image or path is included."""
    output_directory.mkdir(exist_ok=True)
    for name in MODEL_FILES:
        if (model_directory / name).is_file():
            shutil.copy(model_directory / name, output_directory / name)
    if (model_directory / _BERT_DIRECTORY).is_dir():
        shutil.copytree(model_directory / _BERT_DIRECTORY, output_directory / _BERT_DIRECTORY)
    if (model_directory / _REVERSE_DIRECTORY).is_dir():
        copy_model(model_directory / _REVERSE_DIRECTORY, output_directory / _REVERSE_DIRECTORY)


def export_model(model_directory: Path, output_directory: Path) -> None:
    if output_directory.is_dir() and any(output_directory.iterdir()):
        raise MmtkError(f"--out {output_directory}: the directory is not empty; use a new directory")
    with atomic_directory(output_directory) as temporary:
        copy_model(model_directory, temporary)
