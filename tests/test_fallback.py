"""Fallbacks and warnings when the kernels are unavailable. The GPUs here are fakes."""

import functools
from types import SimpleNamespace

import pytest
import torch

from mmtk import Translator
from mmtk.devices import get_compute_dtype
from mmtk.ops import native
from mmtk.ops.environment_info import collect_environment_info, format_as_text
from mmtk.search import engine

NO_KERNEL_IMAGE = "no kernel image is available for execution on the device"
# GPU name: its compute capability, and the result of `native._probe`.
FAKE_GPUS = {
    "H100": ((9, 0), (None, 90)),
    "T4": ((7, 5), (None, 75)),
    "V100": ((7, 0), (NO_KERNEL_IMAGE, 0)),
    "A100": ((8, 0), (None, 75)),  # the driver would JIT-compile the T4's code
}


@pytest.fixture
def mock_gpus(monkeypatch):
    """Resets the kernel state, as in a new process on the named GPUs."""

    def install_gpus(*gpus, rank=0, mismatched=()):
        monkeypatch.setattr(native, "find_mismatched_kernels", lambda gpu: list(mismatched) * (gpus[gpu] == "T4"))
        monkeypatch.setenv("LOCAL_RANK", str(rank))
        for name in ("_load_or_warn", "_warn_once", "_check_and_report"):
            monkeypatch.setattr(native, name, functools.cache(getattr(native, name).__wrapped__))
        monkeypatch.setattr(native, "_probe", lambda gpu: FAKE_GPUS[gpus[gpu]][1])
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, "get_device_name", gpus.__getitem__)
        monkeypatch.setattr(
            torch.cuda, "get_device_capability", lambda gpu: FAKE_GPUS[gpus[getattr(gpu, "index", gpu)]][0]
        )

    monkeypatch.setattr(native, "load_library", lambda _: None)
    return install_gpus


def check_availability(gpus, name="add_norm"):
    """The availability of a new op that has every kernel, on each of `gpus`. None is the CPU."""
    kernel = object.__new__(native.Kernel)
    kernel.name = name
    kernel.op, kernel._built = SimpleNamespace(has_kernel_for_dispatch_key=lambda _: True), {}
    return [
        kernel.is_available_for(SimpleNamespace(is_cuda=gpu is not None, get_device=lambda gpu=gpu: gpu))
        for gpu in gpus
    ]


@pytest.mark.parametrize("order", [[0, 1, 2, None], [2, 1, None, 0]])
def test_availability_is_per_gpu_and_warning_is_logged_once(mock_gpus, capsys, order):
    mock_gpus("H100", "V100", "V100")
    for _ in range(2):
        assert check_availability(order * 2) == [gpu in (0, None) for gpu in order * 2]
    (line,) = capsys.readouterr().err.splitlines()
    assert (
        "slow reference in place of the CUDA kernels: "
        f"the build does not support the V100 ({NO_KERNEL_IMAGE}); reinstall" in line
    )


def test_build_without_bfloat16_supports_only_float32_gpus(mock_gpus):
    mock_gpus("T4", "A100")
    assert check_availability([0, 1]) == [True, False]
    assert [get_compute_dtype(torch.device("cuda", gpu)) for gpu in (0, 1)] == [torch.float32, torch.bfloat16]


@pytest.mark.parametrize("gpus", [["V100"] * 3, ["H100", "V100", "V100"], ["V100", "H100", "V100"]])
def test_torchrun_processes_log_one_warning_in_total(mock_gpus, capsys, gpus):
    for rank, name in enumerate(gpus):
        mock_gpus(*gpus, rank=rank)
        assert check_availability([rank]) == [name == "H100"]
    assert capsys.readouterr().err.count("\n") == 1


def test_info_names_unsupported_gpu(mock_gpus):
    mock_gpus("H100", "V100", "V100")
    environment = collect_environment_info()
    assert environment["native"] == {"cpu": True, "cuda": False}
    assert format_as_text(environment)[4].count("does not support the V100") == 1
    mock_gpus("H100", "T4")
    assert collect_environment_info()["native"] == {"cpu": True, "cuda": True}


def test_mismatched_kernel_is_replaced_on_that_gpu_alone_and_reported(mock_gpus, capsys):
    mock_gpus("H100", "T4", mismatched=["beam_step"])
    assert check_availability([0, 1, None], "beam_step") == [True, False, True]
    assert check_availability([0, 1], "add_norm") == [True, True]
    (line,) = capsys.readouterr().err.splitlines()
    assert "on the T4, beam_step failed the self-check" in line
    environment = collect_environment_info()
    assert environment["mismatched_kernels"] == {"H100": [], "T4": ["beam_step"]}
    assert format_as_text(environment)[-2:] == [
        "Self-check: on the H100, every kernel matches its reference",
        line.replace("mmtk: ", "Self-check: "),
    ]


@pytest.mark.parametrize(
    ("version", "library", "reason"),
    [
        (None, "any.so", "this torch has no CUDA"),
        ("12.8", None, "not built; reinstall mmtk with the nvcc of CUDA 12.8"),
        ("12.8", __file__, "loading failed ("),
    ],
    ids=["cpu-only torch", "no nvcc", "broken"],
)
def test_load_library_returns_unavailable_reason(monkeypatch, version, library, reason):
    monkeypatch.delenv("MMTK_NATIVE", raising=False)
    monkeypatch.setattr(torch.version, "cuda", version)
    monkeypatch.setattr(native, "find_library_path", lambda _: library)
    assert reason in native.load_library.__wrapped__("cuda")


def test_search_with_references_captures_no_cuda_graph(toy_model, monkeypatch, reference_only):
    """The references synchronize with the device, which would break a graph capture."""
    monkeypatch.setattr(engine, "supports_cuda_graphs", lambda _: True)
    monkeypatch.setattr(engine, "SearchGraphCache", None)
    with reference_only():
        assert Translator(toy_model, device="cpu").translate(["one two."]) == ["eins zwei."]
