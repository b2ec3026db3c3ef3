"""Builds the kernels ahead of time against torch's stable ABI: a library for each instruction set, and for CUDA.

The pybind11 module of csrc/text/ is built for one Python version, so the wheel is too.
A library that fails to build is skipped, and mmtk then uses the reference ops. MMTK_STRICT_BUILD=1 fails instead,
also on warnings. MMTK_LIBRARIES=cpu_avx2,cuda,native_text builds only those.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import Extension, setup

if sys.version_info >= (3, 15):  # before torch is imported, which the build requirements omit on that version
    sys.exit("mmtk needs Python 3.12 to 3.14: run `uv python install 3.14`, then ./create-venv")

STRICT = os.environ.get("MMTK_STRICT_BUILD") == "1"
CSRC = Path("csrc")
STABLE_ABI = ["-DTORCH_TARGET_VERSION=0x020a000000000000", f"-I{CSRC.resolve()}"]
CXX_FLAGS = [*STABLE_ABI, "-O3", "-g0", "-fno-math-errno", "-fvisibility=hidden", "-Wall", *["-Werror"] * STRICT]
INSTRUCTION_SETS: dict[str, list[str]] = {"portable": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma", "-mf16c"]
    INSTRUCTION_SETS["avx512"] = [*INSTRUCTION_SETS["avx2"], "-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512dq"]


def find_cuda_home() -> str | None:
    """Queries nvcc, since torch's inference from its path is wrong when nvcc is a wrapper script."""
    if not shutil.which("nvcc"):
        return None
    dry_run = subprocess.run(["nvcc", "--dryrun", "-E", "-x", "cu", os.devnull], capture_output=True, text=True).stderr
    match = re.search(r"^#\$ TOP=(.+)$", dry_run, re.MULTILINE)
    return os.path.normpath(match[1]) if match else None


if "CUDA_HOME" not in os.environ and (cuda_home := find_cuda_home()):
    os.environ["CUDA_HOME"] = cuda_home

# torch reads CUDA_HOME as it is imported.
import torch  # noqa: E402
from torch.utils import cpp_extension  # noqa: E402


def write_unity_source(name: str, sources: list[Path]) -> str:
    """Parsing headers is most of a file's compile time, so files with the same headers are compiled together."""
    path = Path("build/sources", f"{name}.cpp")
    text = "".join(f'#include "{source.relative_to(CSRC).as_posix()}"\n' for source in sources)
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return str(path)


def find_op_sources(kernels: list[Path]) -> list[Path]:
    ops = [kernel.with_name(kernel.stem.rpartition("_")[0] + "_op.cpp") for kernel in kernels]
    return [op for op in ops if op.exists()]


def build_cpu_extension(instruction_set: str) -> Extension:
    name, kernels = f"cpu_{instruction_set}", sorted(CSRC.glob("*/*_cpu.cpp"))
    ops = [CSRC / "common/threads_op.cpp", *find_op_sources(kernels)]
    return cpp_extension.CppExtension(
        f"mmtk.ops._{name}",
        [write_unity_source(f"{name}_ops", ops), write_unity_source(f"{name}_kernels", kernels)],
        extra_compile_args=[*CXX_FLAGS, *INSTRUCTION_SETS[instruction_set]],
        py_limited_api=True,
    )


def build_cuda_extension() -> Extension:
    if not torch.cuda.is_available():
        os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "7.5;8.0;9.0+PTX")
    kernels = sorted(CSRC.glob("*/*_cuda.cu"))
    # Torch's flags forbid the conversions between float and the 16-bit types.
    conversions = ["-U__CUDA_NO_HALF_CONVERSIONS__", "-U__CUDA_NO_BFLOAT16_CONVERSIONS__"]
    return cpp_extension.CUDAExtension(
        "mmtk.ops._cuda",
        [write_unity_source("cuda_ops", find_op_sources(kernels)), *map(str, kernels)],
        extra_compile_args={
            "cxx": [*CXX_FLAGS, "-DUSE_CUDA"],
            "nvcc": [*STABLE_ABI, "-O3", *conversions, *["-Werror=all-warnings"] * STRICT],
        },
        py_limited_api=True,
    )


def build_text_extension() -> Extension:
    flags = ["-O3", "-Wall", *["-Werror"] * STRICT]
    return Pybind11Extension("mmtk.text._native_text", ["csrc/text/native_text.cpp"], extra_compile_args=flags)


def collect_extensions() -> list[Extension]:
    extensions = [*map(build_cpu_extension, INSTRUCTION_SETS), build_text_extension()]
    requested = os.environ.get("MMTK_LIBRARIES", "").split(",")
    # An image with only CUDA's runtime also has a CUDA_HOME.
    has_nvcc = cpp_extension.CUDA_HOME and Path(cpp_extension.CUDA_HOME, "bin/nvcc").exists()
    if has_nvcc and torch.version.cuda:
        extensions.append(build_cuda_extension())
    elif STRICT and (requested == [""] or "cuda" in requested):
        sys.exit("a strict build needs nvcc and a CUDA build of torch; or name the CPU libraries in MMTK_LIBRARIES")
    for library in extensions:
        library.optional = not STRICT
        # Also how the headers and the included sources reach an sdist.
        library.depends = [str(path) for path in sorted(CSRC.glob("*/*"))]
    return [library for library in extensions if requested == [""] or library.name.partition("._")[2] in requested]


class PerLibraryBuildExtension(cpp_extension.BuildExtension):
    """Torch checks nvcc before it builds anything, so a mismatched one would also fail the CPU libraries."""

    def build_extensions(self) -> None:
        all_extensions = self.extensions
        for library in all_extensions:
            self.extensions = [library]
            try:
                super().build_extensions()
            except Exception as error:
                if STRICT:
                    raise
                print(f"warning: {library.name} was not built: {error}", file=sys.stderr)
        self.extensions = all_extensions


setup(ext_modules=collect_extensions(), cmdclass={"build_ext": PerLibraryBuildExtension})
