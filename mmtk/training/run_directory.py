"""A training command's output directory: its run identity, its lock and its log."""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from mmtk.devices import choose_device, device_guard, get_compute_dtype
from mmtk.errors import MmtkError, UsageError
from mmtk.files import atomic_file, name_write_errors
from mmtk.locks import lock_directory
from mmtk.model_files import MODEL_FILES
from mmtk.models.bert_encoder import BERT
from mmtk.models.storage.model_directory import LOG, wrap_load_errors, write_json
from mmtk.models.vision.image_encoder import IMAGE_ENCODER_WEIGHTS
from mmtk.progress import log_message
from mmtk.staging import is_staging_name, remove_stale_staging
from mmtk.training import distributed
from mmtk.training.config import RuntimeConfig
from mmtk.training.record_dataset import RecordDataset
from mmtk.training.relocation import record_location

RESUME = "resume"
_IDENTITY_FILE, _LOCK_FILE = "run.json", "lock"
_PATHS_SUFFIX, _FILES_SUFFIX = " photo paths", " image files"


def get_saved_input_path(output_directory: Path, role: str) -> Path:
    """The file in which a run saves piped records."""
    return output_directory / RESUME / f"{role}.jsonl"


@dataclass(frozen=True)
class RunContext:
    directory: Path
    runtime: RuntimeConfig
    device: torch.device
    dtype: torch.dtype  # of matrix multiplications; weights stay in float32

    @property
    def resume_directory(self) -> Path:
        return self.directory / RESUME

    @property
    def batches_per_step(self) -> int:
        """`accumulate`, rounded up to a multiple of the world size."""
        return -(-self.runtime.accumulate // distributed.get_world_size()) * distributed.get_world_size()

    def log_message(self, message: str) -> None:
        if distributed.is_main_process():
            log_message(message)

    def load_or_create_json(self, name: str, create_value: Callable[[], Any]) -> Any:
        """Stores `create_value()` once, so that a run keeps the value when resumed on any machine or budget."""
        path = self.resume_directory / f"{name}.json"

        def load_or_create() -> Any:
            if not path.exists():
                write_json(path, create_value())
            with wrap_load_errors(self.directory, path.name):
                return json.loads(path.read_bytes())

        return distributed.run_on_main_process(load_or_create)

    def append_log_entry(self, entry: Mapping[str, Any]) -> None:
        if distributed.is_main_process():
            with name_write_errors(self.directory / LOG), (self.directory / LOG).open("a", encoding="utf-8") as log:
                log.write(json.dumps(entry) + "\n")

    def rewind_log(self, phase: str, step: int) -> None:
        """Drops the entries after the checkpoint's `step`, since those steps will be repeated."""
        if distributed.is_main_process() and (self.directory / LOG).exists():
            with wrap_load_errors(self.directory, LOG, hint="delete that file"):
                entries = read_log(self.directory)
                entries = [entry for entry in entries if entry["phase"] != phase or entry["step"] <= step]
            with atomic_file(self.directory / LOG) as temporary:
                temporary.write_text("".join(json.dumps(entry) + "\n" for entry in entries), encoding="utf-8")


def read_log(directory: Path) -> list[dict[str, Any]]:
    # A full disk or SIGKILL can truncate the last line.
    return [json.loads(line) for line in (directory / LOG).read_bytes().split(b"\n")[:-1]]


@contextmanager
def open_run(
    directory: Path,
    runtime: RuntimeConfig,
    command: str,
    settings: Mapping[str, Any],
    data: Mapping[str, RecordDataset | None],
    init_directory: Path | None = None,
) -> Iterator[RunContext]:
    """Opens a new directory, or one that the same `command` left with the same `settings` and `data`.

    If a new run fails before it has saved any weights, its directory is removed.
    """
    if init_directory and init_directory.resolve() == directory.resolve():
        raise UsageError(f"--init {init_directory}: this is also --out; choose another --out, or drop --init to resume")
    device = choose_device(runtime.device)
    dtype = {"auto": get_compute_dtype(device), "fp32": torch.float32, "bf16": torch.bfloat16}[runtime.precision]
    if device.type == "cuda" and dtype == torch.bfloat16 != get_compute_dtype(device):
        raise UsageError("--precision bf16: this GPU does not support bfloat16; use auto or fp32")
    run = RunContext(directory, runtime, device, dtype)
    identity = {
        "command": command,
        "seed": runtime.seed,
        "precision": runtime.precision,
        "accumulate": run.batches_per_step,
        **settings,
        **{role: dataset and dataset.fingerprint for role, dataset in data.items()},
        **{role + _PATHS_SUFFIX: dataset and dataset.image_path_fingerprint for role, dataset in data.items()},
        **{role + _FILES_SUFFIX: dataset and dataset.image_file_fingerprint for role, dataset in data.items()},
    }
    with device_guard(device), ExitStack() as stack:

        def claim() -> None:
            stack.enter_context(_claim_directory(directory, json.loads(json.dumps(identity))))
            for dataset in filter(None, data.values()):
                dataset.save_piped_input()

        distributed.run_on_main_process(claim)
        yield run


@contextmanager
def _claim_directory(directory: Path, identity: dict[str, Any]) -> Iterator[None]:
    existed, resume, identity_path = directory.exists(), directory / RESUME, directory / RESUME / _IDENTITY_FILE
    if existed and not (resume / _LOCK_FILE).exists() and any(path != resume for path in directory.rglob("*")):
        raise MmtkError(f"{directory}: the directory contains other files and no resumable run; choose another --out")
    with lock_directory(directory, resume / _LOCK_FILE, "choose another --out"):
        is_new = not identity_path.exists()
        with wrap_load_errors(directory, _IDENTITY_FILE):
            differences = [] if is_new else _describe_differences(json.loads(identity_path.read_bytes()), identity)
        if differences:
            hint = "choose another --out"
            if all(_PATHS_SUFFIX in difference for difference in differences):
                hint = f"use records that refer to the same image files as before, or {hint}"
            raise MmtkError(f"{directory}: contains another run ({'; '.join(differences)}); {hint}")
        for parent, subdirectories, _ in directory.walk():
            remove_stale_staging(parent)
            subdirectories[:] = [name for name in subdirectories if not is_staging_name(name)]
        write_json(identity_path, identity)
        record_location(resume)
        earlier_entries = set(directory.iterdir()) - {resume}
        try:
            yield
        except MmtkError:
            if is_new and not any(
                _has_trained_weights(path.relative_to(directory)) for path in directory.rglob("*.safetensors")
            ):
                entries = set(directory.iterdir()) - earlier_entries
                for path in entries:
                    if path.is_dir():
                        shutil.rmtree(path)
                    elif path.name in MODEL_FILES:
                        path.unlink()
                if not existed and not any(directory.iterdir()):  # the user may have added a file
                    directory.resolve().rmdir()
            raise


def _has_trained_weights(relative_path: Path) -> bool:
    return relative_path.name != IMAGE_ENCODER_WEIGHTS and relative_path.parts[-2:-1] != (BERT,)


def _describe_differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Images are considered equal if their paths match, or else their file names and sizes."""
    names = ["command"] if stored["command"] != current["command"] else list({**stored, **current})
    same_images = {
        name.removesuffix(_FILES_SUFFIX) + _PATHS_SUFFIX
        for name in names
        if name.endswith(_FILES_SUFFIX) and name in stored and stored[name] == current.get(name)
    }
    return [
        f"{name.replace('_', '-')} was {_format_value(stored.get(name))} and is now {_format_value(current.get(name))}"
        for name in names
        if stored.get(name) != current.get(name) and name not in same_images and not name.endswith(_FILES_SUFFIX)
    ]


def _format_value(value: Any) -> str:
    return "not given" if value is None else str(value)
