import gc
from unittest import mock

import pytest
import torch

from mmtk.ops import add_norm, native, self_check
from mmtk.ops.environment_info import import_all_ops

import_all_ops()
KERNEL = add_norm.KERNEL
KERNELS = {kernel.name: kernel for kernel in gc.get_objects() if type(kernel) is native.Kernel}
CHECKS = {check.kernel_name: check for check in native.CHECKS}


@pytest.fixture(params=CHECKS)
def check(request, device):
    if not KERNELS[request.param].op.has_kernel_for_dispatch_key(device.type.upper()):
        pytest.skip("this op has no kernel for that device")
    return CHECKS[request.param]


def test_self_check_passes_a_correct_kernel(check, device, dtype):
    assert check.passes(device, [dtype])


def test_self_check_covers_every_cuda_op():
    checked = {name + suffix for name in CHECKS for suffix in ("", "_backward")}
    assert KERNELS.keys() - checked <= {"int8_linear"}  # it has no CUDA kernel


def test_self_check_finds_a_wrong_result(check, device, monkeypatch):
    op = KERNELS[check.kernel_name].op
    monkeypatch.setattr(KERNELS[check.kernel_name], "op", lambda first, *rest: op(first.flip(-1), *rest))
    assert not check.passes(device, [torch.bfloat16])


def test_self_check_finds_a_failed_launch(device, monkeypatch):
    monkeypatch.setattr(add_norm._BACKWARD, "op", mock.Mock(side_effect=RuntimeError("too many resources")))
    assert not CHECKS["add_norm"].passes(device, [torch.float32])


def test_self_check_does_not_count_out_of_memory_as_a_mismatch(device, monkeypatch):
    monkeypatch.setattr(KERNEL, "op", mock.Mock(side_effect=RuntimeError("mmtk kernel: out of memory")))
    with pytest.raises(RuntimeError, match="out of memory"):
        CHECKS["add_norm"].passes(device, [torch.float32])


def test_self_check_is_independent_of_the_callers_state(device):
    rng_state = torch.get_rng_state()
    with torch.inference_mode():
        assert CHECKS["add_norm"].passes(device, [torch.float32])
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize(("cache_name", "expected_runs"), [("cache", 2), ("library.so/cache", 3)])
def test_check_gpu_caches_by_gpu_model_if_it_can(tmp_path, monkeypatch, cache_name, expected_runs):
    (library := tmp_path / "library.so").touch()
    monkeypatch.setenv("MMTK_CACHE", str(tmp_path / cache_name))
    monkeypatch.setattr(torch.cuda, "get_device_name", ["H100", "H100", "T4"].__getitem__)
    monkeypatch.setattr(self_check, "get_compute_dtype", lambda _: torch.bfloat16)
    monkeypatch.setattr(self_check.KernelCheck, "passes", passes := mock.Mock(return_value=False))
    assert [self_check.check_gpu(gpu, library, [CHECKS["add_norm"]]) for gpu in range(3)] == [["add_norm"]] * 3
    assert passes.call_count == expected_runs
