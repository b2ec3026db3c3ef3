import os

import pytest
import torch

from mmtk.devices import cpu_supports_simd
from mmtk.ops import native

# Set by test_other_builds.py: the CUDA kernels, compiled for the CPU, then replace the CPU kernels.
if emulated := os.environ.get("MMTK_EMULATED_LIBRARY"):
    native.find_library_path = lambda device_type: emulated


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Each device that has the kernel which the test's module names as KERNEL."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    assert native.load_library(request.param) is None
    if not request.module.KERNEL.is_available_for(torch.empty(0, device=request.param)):
        pytest.skip("this op has no kernel for that device")
    torch.manual_seed(0)
    return torch.device(request.param)


@pytest.fixture
def assert_near():
    """Compares with a float32 reference, to the precision of the dtype, relative to the reference's largest value."""

    def check(actual, expected, dtype):
        tolerance = {torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}[dtype]
        scale = max(float(expected.detach().abs().max()), 1e-3) if expected.numel() else 1.0
        torch.testing.assert_close(actual.float(), expected.float(), rtol=0, atol=tolerance * scale)

    return check


@pytest.fixture
def is_cuda_kernel(device):
    return device.type == "cuda" or bool(emulated)


@pytest.fixture(params=[torch.float32, torch.bfloat16, torch.float16], ids=str)
def dtype(request, is_cuda_kernel):
    if request.param == torch.float16 and not is_cuda_kernel and not cpu_supports_simd():
        pytest.skip("on a CPU, float16 needs AVX2")
    return request.param


@pytest.fixture(autouse=True)
def _use_multiple_threads():
    """Even on one core, so that the kernels' work partitioning is tested."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(2, threads))
    yield
    torch.set_num_threads(threads)
