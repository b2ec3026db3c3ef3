"""Runs the op tests on the builds that this machine does not select by default."""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
TORCH = Path(torch.__file__).parent


def run_op_tests(**environment):
    # MMTK_OP_TESTS narrows `-k`; opcheck is about registration, which all builds share.
    selection = f"not opcheck and ({os.environ.get('MMTK_OP_TESTS', 'test_')})"
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-k", selection, HERE, "--ignore", __file__]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert " passed" in result.stdout


def build_emulated_library(build_directory):
    kernels = sorted(set(CSRC.glob("*/*_cuda.cu")) - {CSRC / "common/probe_cuda.cu"})
    ops = [op for kernel in kernels if (op := kernel.with_name(kernel.name.replace("_cuda.cu", "_op.cpp"))).exists()]
    (build_directory / "ops.cpp").write_text("".join(f'#include "{op}"\n' for op in ops))
    flags = ["-std=c++20", "-O1", "-fPIC", "-DTORCH_TARGET_VERSION=0x020a000000000000"]
    flags += [
        "-fsanitize=alignment,bounds",
        "-fsanitize-undefined-trap-on-error",
        *os.environ.get("CXXFLAGS", "").split(),
    ]
    flags += [f"-I{path}" for path in (CSRC, HERE / "emulator", TORCH / "include")]

    def compile_source(source):
        subprocess.run(
            ["g++", *flags, "-c", "-x", "c++", source, "-o", build_directory / f"{source.stem}.o"], check=True
        )
        return build_directory / f"{source.stem}.o"

    with ThreadPoolExecutor() as pool:
        objects = list(pool.map(compile_source, [build_directory / "ops.cpp", *kernels]))
    subprocess.run(
        ["g++", "-shared", *objects, f"-L{TORCH / 'lib'}", "-ltorch_cpu", "-o", build_directory / "lib.so"], check=True
    )
    return build_directory / "lib.so"


@pytest.mark.skipif(sys.platform != "linux", reason="the emulator needs glibc's ucontext")
def test_cuda_kernels_under_emulation(tmp_path):
    run_op_tests(MMTK_EMULATED_LIBRARY=str(build_emulated_library(tmp_path)))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has several builds")
@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_older_instruction_sets(capability):
    if capability == "avx2" and torch.backends.cpu.get_cpu_capability() != "AVX512":
        pytest.skip("this CPU runs that build already, or cannot")
    run_op_tests(ATEN_CPU_CAPABILITY=capability)
