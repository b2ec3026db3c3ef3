"""Process-wide state. Only the `mmtk` command sets it; as a library, mmtk leaves its host's process unchanged."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3

_is_configured = False


def configure_process() -> None:
    global _is_configured
    _is_configured = True
    _configure_standard_streams()
    # Torch's threads spin for milliseconds between ops. Beside another busy process, as in a pipeline, that makes both
    # tens of times slower. OpenMP reads this as torch is imported.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    signal.signal(signal.SIGTERM, lambda signum, _: sys.exit(128 + signum))  # so that partial files are removed
    gc.set_threshold(20_000)  # loading torch and batching lines allocate many objects and almost no cycles
    atexit.register(_skip_final_collection)
    # `corpus.images` has its own limit on pixels, and ignores corrupt EXIF tags.
    warnings.filterwarnings("ignore", r"Image size \(\d+ pixels\) exceeds limit", RuntimeWarning)
    warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


def owns_process() -> bool:
    """Whether this process is the `mmtk` command, rather than a program that imported mmtk."""
    return _is_configured


def keep_freed_memory() -> None:
    """Torch has no caching allocator on a CPU, and glibc unmaps each large tensor: every step would page-fault."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 1 << 28)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        mallopt(_M_TOP_PAD, 1 << 24)


def redirect_to_null(descriptor: int, flags: int = os.O_WRONLY) -> None:
    null_descriptor = os.open(os.devnull, flags)
    if null_descriptor != descriptor:
        os.dup2(null_descriptor, descriptor)
        os.close(null_descriptor)


def _configure_standard_streams() -> None:
    """Opens the null device on each closed descriptor, so that the next opened file does not reuse it.

    Standard input and output are opened in the wrong direction, so that using them still fails with EBADF.
    """
    closed_stream_flags = {"stdin": os.O_WRONLY, "stdout": os.O_RDONLY, "stderr": os.O_WRONLY}
    for descriptor, (name, flags) in enumerate(closed_stream_flags.items()):
        if getattr(sys, name) is None:
            redirect_to_null(descriptor, flags)
            setattr(sys, name, open(descriptor, "w" if descriptor else "r", closefd=False))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _skip_final_collection() -> None:
    """Collecting torch's objects at exit takes up to a second, and frees only what the kernel frees anyway.

    An extension that is built with nanobind, such as triton, then lists its uncollected objects as leaks. It does so
    after the interpreter has shut down and has no switch in Python, so standard error is disconnected here, last.
    """
    gc.freeze()
    if any(subclass.__module__ == "nanobind" for subclass in object.__subclasses__()):
        sys.stderr.flush()
        redirect_to_null(2)
