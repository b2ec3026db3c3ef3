"""A model on disk: config.json, model.safetensors and subwords.model. Loading one runs no code from it."""

import hashlib
import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from mmtk.devices import is_out_of_memory
from mmtk.errors import MmtkError
from mmtk.files import atomic_file
from mmtk.models.storage.migrations import migrate_config, migrate_tensor_name
from mmtk.text.subword_tokenizer import SubwordTokenizer

FORMAT_VERSION = 4
CONFIG, WEIGHTS, SUBWORDS, LOG = "config.json", "model.safetensors", "subwords.model", "log.jsonl"
TRANSLATOR, GENERATOR = "translator", "generator"
_TRAINING_COMMANDS = {TRANSLATOR: "train-nmt", GENERATOR: "train-t2i"}
_MAX_CONFIG_BYTES = 1 << 20
# The sections of a translator's config that are null or have exactly these keys.
_OPTIONAL_SECTIONS = {"image_encoder": {"architecture", "size"}, "bert": {"name"}}

_INVALID_FILE_ERRORS = (FileNotFoundError, IsADirectoryError, KeyError, ValueError, safetensors.SafetensorError)
_JSON_STRUCTURE_ERRORS = (AttributeError, IndexError, OverflowError, RecursionError, TypeError)
_CONTENT_ERRORS: dict[str, tuple[type[Exception], ...]] = {
    ".json": _JSON_STRUCTURE_ERRORS,
    ".jsonl": _JSON_STRUCTURE_ERRORS,
    ".safetensors": (IndexError, RuntimeError),  # torch's errors for a tensor of the wrong shape
}


def write_model(
    directory: Path, kind: str, config: Mapping[str, Any], weights: Mapping[str, Tensor], subwords: SubwordTokenizer
) -> None:
    """Writes the config last, so that its presence marks a complete model."""
    subwords.save(directory / SUBWORDS)
    write_tensors(directory / WEIGHTS, weights)
    write_json(directory / CONFIG, {"format_version": FORMAT_VERSION, "kind": kind, **config})


def read_config(directory: Path, kind: str | None = None) -> dict[str, Any]:
    """Returns the migrated config, after validating its format version and, if given, `kind`."""
    if not (directory / CONFIG).is_file():
        if (directory / "best" / CONFIG).is_file():
            raise MmtkError(f"{directory}: this is a bt-iterate run directory; its model is {directory / 'best'}")
        reason = f"it has no {CONFIG}" if directory.is_dir() else "there is no such directory"
        raise MmtkError(f"{directory}: not a model, as {reason}; give the --out of a training command")
    with wrap_load_errors(directory, CONFIG):
        config = json.loads(check_file(directory / CONFIG, _MAX_CONFIG_BYTES).read_bytes())
        if "format_version" not in config:
            raise MmtkError(
                f"{directory}: not an mmtk model, as its {CONFIG} has no format_version;"
                " give the --out of train-nmt or train-t2i"
            )
        if not config["format_version"] >= 1:
            raise ValueError(f"invalid format_version {config['format_version']}")
        if config["format_version"] > FORMAT_VERSION:
            raise MmtkError(
                f"{directory}: model format {config['format_version']} is newer than this mmtk's {FORMAT_VERSION};"
                " upgrade mmtk"
            )
        if config["kind"] not in _TRAINING_COMMANDS:
            raise ValueError(f"invalid kind {config['kind']!r:.40}")
        if kind not in (None, config["kind"]):
            raise MmtkError(
                f"{directory}: this is a {config['kind']}; give a {kind}, from {_TRAINING_COMMANDS[str(kind)]}"
            )
        config = migrate_config(config)
        for name, keys in _OPTIONAL_SECTIONS.items():
            if (section := config.get(name)) is not None and not (isinstance(section, dict) and set(section) == keys):
                raise ValueError(f'"{name}" is {section!r:.40}, not an object with the keys {", ".join(sorted(keys))}')
    return config


@contextmanager
def wrap_load_errors(path: Path, file_name: str = "", hint: str = "copy or train it again") -> Iterator[None]:
    """Reports the errors that invalid files raise as a corrupt model. Any other error propagates unchanged.

    Validation raises ValueError. A block that only interprets one file names it, in `file_name` or as `path`: the
    errors that wrong contents of that file type cause are then reported too.
    """
    error_types = _INVALID_FILE_ERRORS + _CONTENT_ERRORS.get(Path(file_name or path).suffix, ())
    try:
        yield
    except error_types as error:
        if is_out_of_memory(error):
            raise
        message = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        location = f"{file_name}: " if file_name and file_name not in message else ""
        raise MmtkError(f"{path}: the model is corrupt ({location}{message}); {hint}") from error


def check_file(path: Path, max_bytes: float = math.inf) -> Path:
    if not path.is_file():
        raise FileNotFoundError(f"{path.name} is missing")
    if path.stat().st_size > max_bytes:
        raise ValueError(f"{path.name} exceeds {max_bytes:,} bytes")
    return path


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    host_tensors, storages = {}, set()
    for name, tensor in tensors.items():
        source = tensor.detach().cpu().contiguous()
        storage = source.untyped_storage().data_ptr()
        host_tensors[name] = source.clone() if storage in storages else source  # safetensors rejects tied weights
        storages.add(storage)
    # safetensors creates its own temporary file, which only the owner can read and a kill would leave behind.
    with atomic_file(path) as temporary, tempfile.TemporaryDirectory("", ".partial-", temporary.parent) as scratch:
        scratch_path = Path(scratch, path.name)
        try:
            safetensors.torch.save_file(host_tensors, scratch_path, metadata)
        except safetensors.SafetensorError as error:
            if code := re.search(r"os error (\d+)", str(error)):  # such as a full disk
                raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from error
            raise
        shutil.copymode(temporary, scratch_path)
        scratch_path.replace(temporary)


def read_tensors(path: Path) -> dict[str, Tensor]:
    check_file(path).open("rb").close()  # safetensors reports an unreadable file as missing
    try:
        return {migrate_tensor_name(name): tensor for name, tensor in safetensors.torch.load_file(path).items()}
    except safetensors.SafetensorError as error:
        raise safetensors.SafetensorError(f"{path.name}: {error}") from error


def write_json(path: Path, value: Any) -> None:
    with atomic_file(path) as temporary:
        temporary.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def hash_weights(directory: Path) -> str:
    """Identifies the weights, to detect stale results derived from them."""
    read_config(directory)
    with wrap_load_errors(directory):
        return hash_file(check_file(directory / WEIGHTS))


def hash_tensors(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in filter(Tensor.is_floating_point, tensors):
        digest.update(tensor.numpy().data)
    return digest.hexdigest()[:16]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
