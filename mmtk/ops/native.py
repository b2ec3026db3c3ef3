"""Loads the compiled libraries, and decides for each op and device whether its kernel or its reference runs."""

import ctypes
import functools
import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from mmtk.ops.self_check import CheckInputs, KernelCheck, check_gpu
from mmtk.progress import log_message

_SCHEMAS = torch.library.Library("mmtk", "DEF")
_MIN_BFLOAT16_ARCHITECTURE = 80
_DOCS_HINT = "(see docs/installing.md)"
CHECKS: list[KernelCheck] = []  # of the ops that have been imported
type RunCheck = Callable[[CheckInputs], list[Tensor]]


class Kernel:
    """An op of csrc, as `torch.ops.mmtk.<name>`. `fake` gives its outputs' shapes to tracers."""

    def __init__(self, schema: str, fake: Callable[..., Any]) -> None:
        self.name = _SCHEMAS.define(schema)
        self.op = getattr(torch.ops.mmtk, self.name).default
        torch.library.register_fake(self.op, fake, lib=_SCHEMAS)
        self._built: dict[int | None, bool] = {}  # by GPU, and None for the CPU

    def register_backward(self, backward: Callable[..., Any], setup_context: Callable[..., None]) -> None:
        torch.library.register_autograd(self.op, backward, setup_context=setup_context, lib=_SCHEMAS)

    def register_check(self, needs_16_bits: bool = False) -> Callable[[RunCheck], None]:
        """Decorates the function that runs this op on a small input, for the self-check of a GPU."""
        return lambda run: CHECKS.append(KernelCheck(self.name, run, needs_16_bits))

    def is_available_for(self, tensor: Tensor) -> bool:
        """Whether a kernel is to run on this tensor's device."""
        gpu = tensor.get_device() if tensor.is_cuda else None
        if gpu not in self._built:
            key = "CPU" if gpu is None else "CUDA"
            is_built = _load_or_warn(gpu) and self.op.has_kernel_for_dispatch_key(key)
            self._built[gpu] = is_built and (gpu is None or self.name not in _check_and_report(gpu, len(CHECKS)))
        return self._built[gpu]


def find_library_path(device_type: str) -> str | None:
    """The CPU kernels are built once for each instruction set. This follows torch and ATEN_CPU_CAPABILITY."""
    capability = torch.backends.cpu.get_cpu_capability().lower()
    cpu_variant = capability if capability in ("avx2", "avx512") else "portable"
    spec = find_spec("mmtk.ops._cuda" if device_type == "cuda" else f"mmtk.ops._cpu_{cpu_variant}")
    return spec.origin if spec else None


@functools.cache
def load_library(device_type: str) -> str | None:
    """Registers the kernels for "cpu" or "cuda". Returns why they cannot be used, or None if they can."""
    if os.environ.get("MMTK_NATIVE") == "0":
        return "MMTK_NATIVE is 0"
    if device_type == "cuda" and not torch.version.cuda:
        return "this torch has no CUDA support; install a CUDA build"
    path = find_library_path(device_type)
    compiler = f"the nvcc of CUDA {torch.version.cuda}" if device_type == "cuda" else "g++"
    if path is None:
        return f"the library was not built; reinstall mmtk with {compiler} on PATH {_DOCS_HINT}"
    try:
        torch.ops.load_library(path)
    except OSError as error:
        return f"loading failed ({error.__cause__ or error}); reinstall mmtk with {compiler} on PATH {_DOCS_HINT}"
    return None


def get_gpu_unavailable_reason(gpu: int) -> str | None:
    """Why the CUDA kernels cannot be used on this GPU, or None if they can."""
    if reason := load_library("cuda"):
        return reason
    error_message, architecture = _probe(gpu)
    major, minor = torch.cuda.get_device_capability(gpu)
    # The driver would JIT-compile such code for a newer GPU, but its bfloat16 kernels are empty.
    if not error_message and architecture < _MIN_BFLOAT16_ARCHITECTURE <= 10 * major + minor:
        error_message = "built for GPUs with no bfloat16"
    name = torch.cuda.get_device_name(gpu)
    return (
        error_message
        and f"the build does not support the {name} ({error_message}); reinstall mmtk on this machine {_DOCS_HINT}"
    )


def find_mismatched_kernels(gpu: int) -> list[str]:
    """The kernels whose results on this GPU model differ from their references. The library must support the GPU."""
    return check_gpu(gpu, str(find_library_path("cuda")), CHECKS)


def describe_mismatch(gpu_name: str, kernel_names: list[str]) -> str:
    return f"on the {gpu_name}, {', '.join(kernel_names)} failed the self-check and the slow reference is used instead"


@functools.cache
def _check_and_report(gpu: int, _check_count: int) -> list[str]:
    """All kernels at once, since a kernel's own first use may fall within a graph capture."""
    mismatched = find_mismatched_kernels(gpu)
    if mismatched and _should_warn(gpu):
        _warn_once(f"mmtk: {describe_mismatch(torch.cuda.get_device_name(gpu), mismatched)}")
    return mismatched


def _probe(gpu: int) -> tuple[str | None, int]:
    """See csrc/common/probe_cuda.cu."""
    probe, architecture = ctypes.CDLL(find_library_path("cuda")).mmtk_probe_gpu, ctypes.c_int()
    probe.restype = ctypes.c_char_p
    with torch.cuda.device(gpu):
        error_message = probe(ctypes.byref(architecture))
    return error_message and error_message.decode(), architecture.value


@functools.cache
def _load_or_warn(gpu: int | None) -> bool:
    reason = load_library("cpu") if gpu is None else get_gpu_unavailable_reason(gpu)
    if reason and _should_warn(gpu):
        _warn_once(
            f"mmtk: using the slow reference in place of the {'CPU' if gpu is None else 'CUDA'} kernels: {reason}"
        )
    return reason is None


def _should_warn(gpu: int | None) -> bool:
    """Among torchrun's local processes, only the first with each device model logs warnings."""
    rank = int(os.environ.get("LOCAL_RANK", 0))
    if gpu is None or gpu != rank:
        return rank == 0
    return torch.cuda.get_device_name(gpu) not in map(torch.cuda.get_device_name, range(gpu))


_warn_once = functools.cache(log_message)
