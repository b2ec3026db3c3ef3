"""Collects versions, devices and kernel availability for `mmtk info`."""

import pkgutil
import platform
from importlib import import_module
from typing import Any

import torch

from mmtk import __version__, ops
from mmtk.ops import native


def import_all_ops() -> None:
    """Importing an op's module registers its self-check."""
    for module in pkgutil.iter_modules(ops.__path__):
        if not module.name.startswith("_"):
            import_module(f"{ops.__name__}.{module.name}")


def collect_environment_info() -> dict[str, Any]:
    import_all_ops()
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0  # device_count ignores an outdated driver
    gpus = list(map(torch.cuda.get_device_name, range(gpu_count)))
    # Probing a GPU allocates memory on it, so only one GPU of each model is probed.
    gpu_reasons = {name: native.get_gpu_unavailable_reason(gpus.index(name)) for name in dict.fromkeys(gpus)}
    gpu_errors = filter(None, gpu_reasons.values())
    unavailable_reasons = {
        "cpu": native.load_library("cpu"),
        "cuda": native.load_library("cuda") or "; ".join(gpu_errors) or None,
    }
    return {
        "mmtk": __version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "cpu": {"threads": torch.get_num_threads(), "instructions": torch.backends.cpu.get_cpu_capability()},
        "gpus": gpus,
        "native": {device_type: reason is None for device_type, reason in unavailable_reasons.items()},
        "native_obstacles": {device_type: reason for device_type, reason in unavailable_reasons.items() if reason},
        "mismatched_kernels": {
            name: native.find_mismatched_kernels(gpus.index(name)) for name, reason in gpu_reasons.items() if not reason
        },
    }


def format_as_text(info: dict[str, Any]) -> list[str]:
    def format_kernel_status(device_type: str) -> str:
        reason = info["native_obstacles"].get(device_type)
        return f"no, the slow reference is used: {reason}" if reason else "yes"

    return [
        f"mmtk {info['mmtk']}, torch {info['torch']}, Python {info['python']}",
        f"CPU: {info['cpu']['threads']} threads, {info['cpu']['instructions']}",
        f"GPUs: {', '.join(info['gpus']) or 'none'}",
        f"CPU kernels: {format_kernel_status('cpu')}",
        f"CUDA kernels: {format_kernel_status('cuda')}",
        *(
            f"Self-check: {native.describe_mismatch(name, mismatched)}"
            if mismatched
            else f"Self-check: on the {name}, every kernel matches its reference"
            for name, mismatched in info["mismatched_kernels"].items()
        ),
    ]
