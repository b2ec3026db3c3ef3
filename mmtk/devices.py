"""Selection of the compute device and dtype."""

import os
import re

import torch

from mmtk.errors import MmtkError, UsageError

_ALLOCATION_FAILURE = re.compile("allocate memory|out of memory|bad_alloc", re.IGNORECASE)


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is a GPU if there is one. Under torchrun, each process takes the GPU of its local rank."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device_type, _, index_text = name.partition(":")
    if device_type not in ("cpu", "cuda") or not (index_text == "" or index_text.isdecimal()):
        raise UsageError(f"--device {name}: expected auto, cpu, cuda or cuda:N")
    if device_type == "cpu":
        return torch.device("cpu")
    index = int(index_text or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise MmtkError(f"--device {name}: torch detects {torch.cuda.device_count()} GPUs; pass --device cpu")
    return torch.device("cuda", index)


def device_guard(device: torch.device) -> torch.cuda.device:
    """Makes a GPU this thread's current device within a `with` block. For the CPU it does nothing."""
    return torch.cuda.device(device.index if device.type == "cuda" else -1)


def get_compute_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 if the hardware supports it natively, else float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float32
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return torch.bfloat16 if has_avx512 and torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def cpu_supports_simd() -> bool:
    """Whether the CPU kernels in use are built for AVX2 or better, which int8 products and float16 need to be fast."""
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    # Cached casts would go stale inside a CUDA graph.
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16, cache_enabled=False)


def is_out_of_memory(error: BaseException) -> bool:
    """Torch's CPU allocator, mmap, CUDA and C++ code report it as a RuntimeError that only its message identifies."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(_ALLOCATION_FAILURE.search(str(error)))
