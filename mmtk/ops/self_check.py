"""Compares every kernel with its reference on a small input. A GPU model runs this once, and caches the outcome.

The references run on the CPU in float32, since loading torch's own CUDA kernels for them would take seconds.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from mmtk.cache import get_cache_directory
from mmtk.devices import get_compute_dtype, is_out_of_memory
from mmtk.errors import MmtkError
from mmtk.files import atomic_file
from mmtk.ops.static_inputs import map_tensors

# Relative to the largest expected value.
_TOLERANCES = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}


class CheckInputs:
    """Makes the same inputs for a kernel on its device and for the reference, which gets them in float32."""

    def __init__(self, device: torch.device, dtype: torch.dtype, is_kernel: bool) -> None:
        self.is_kernel, self._device, self._dtype = is_kernel, device if is_kernel else torch.device("cpu"), dtype
        self._generator = torch.Generator().manual_seed(0)

    def draw(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        values = torch.randn(shape, generator=self._generator).to(dtype or self._dtype)
        return (values.to(self._device) if self.is_kernel else values.float()).requires_grad_()

    def upload[Nested](self, nested: Nested) -> Nested:
        return map_tensors(lambda tensor: tensor.to(self._device), nested)

    def add_gradients(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        grad_outputs = [self.draw(*output.shape).detach().to(output.dtype) for output in outputs]
        return [*outputs, *torch.autograd.grad(outputs, inputs, grad_outputs)]


class KernelCheck(NamedTuple):
    """A forward kernel's check covers its backward kernel too."""

    kernel_name: str
    run: Callable[[CheckInputs], list[Tensor]]  # the kernel or the reference, as its argument says
    needs_16_bits: bool

    def passes(self, device: torch.device, dtypes: Sequence[torch.dtype]) -> bool:
        usable_dtypes = [dtype for dtype in dtypes if dtype != torch.float32 or not self.needs_16_bits]
        # A new thread has none of the caller's inference mode, autocast or stream.
        with ThreadPoolExecutor(1) as thread:
            return all(thread.map(partial(self._matches_reference, device), usable_dtypes))

    def _matches_reference(self, device: torch.device, dtype: torch.dtype) -> bool:
        expected = self.run(CheckInputs(device, dtype, is_kernel=False))
        try:
            actual = [tensor.detach().cpu() for tensor in self.run(CheckInputs(device, dtype, is_kernel=True))]
        except RuntimeError as error:  # a failed launch
            if is_out_of_memory(error):  # transient, so it must not be cached
                raise
            return False
        return all(
            (result.float() - reference.float()).abs().max()
            <= (_TOLERANCES[dtype] * reference.abs().max() if reference.is_floating_point() else 0)
            for result, reference in zip(actual, expected, strict=True)
        )


def check_gpu(gpu: int, library_path: str, checks: Sequence[KernelCheck]) -> list[str]:
    """The kernels that fail their checks. Outcomes are cached by GPU model, torch version and build of the kernels."""
    library, device = os.stat(library_path), torch.device("cuda", gpu)
    key = f"{torch.cuda.get_device_name(gpu)} {torch.__version__} {library.st_size} {library.st_mtime_ns}"
    path = get_cache_directory() / "kernel-checks" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    outcomes: dict[str, bool] = {}
    with contextlib.suppress(OSError, ValueError):
        outcomes = json.loads(path.read_bytes())
    if unchecked := [check for check in checks if check.kernel_name not in outcomes]:
        dtypes = list({torch.float32, torch.float16, get_compute_dtype(device)})
        outcomes |= {check.kernel_name: check.passes(device, dtypes) for check in unchecked}
        with contextlib.suppress(OSError, MmtkError), atomic_file(path) as temporary:  # else every run checks
            temporary.write_text(json.dumps(outcomes))
    return [check.kernel_name for check in checks if not outcomes[check.kernel_name]]
