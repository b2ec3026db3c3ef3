"""The on-disk cache of recomputable data: its location, size limit and write failures."""

import math
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from mmtk.errors import MmtkError, UsageError
from mmtk.progress import log_message
from mmtk.staging import remove_stale_staging

DEFAULT_MAX_GIGABYTES = 50.0
# Only what matches these is ever evicted, because MMTK_CACHE may name a directory that holds other files too.
_HEX = "[0-9a-f]"
_ENTRY_PATTERNS = {f"regions/*/{_HEX * 2}": _HEX * 30, "bert": _HEX * 32}  # by the pattern of their directory
_HEADROOM_FRACTION = 0.1  # of the limit; eviction frees this much more, so that the next scan is not due at once

_free_bytes: dict[Path, float] = {}  # for each cache directory, as of this process's last scan and its writes since
_unwritable_directories: set[Path] = set()


class _Entry(NamedTuple):
    last_use_time: float
    size: int
    path: Path


def get_cache_directory() -> Path:
    if override := os.environ.get("MMTK_CACHE"):
        return Path(override)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mmtk")


def is_cache_writable() -> bool:
    """False once a write has failed in this process."""
    return get_cache_directory() not in _unwritable_directories


@contextmanager
def guard_cache_write() -> Iterator[None]:
    """If the block fails to write, it is aborted with one warning, and the caller continues without the cache."""
    try:
        yield
    except (OSError, MmtkError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if not isinstance(cause, OSError):
            raise
        if is_cache_writable():
            _unwritable_directories.add(get_cache_directory())
            hint = "continuing uncached. Set MMTK_CACHE"
            log_message(f"{get_cache_directory()}: cannot write the cache ({cause.strerror}); {hint}")


def mark_used(entry: int | str | Path) -> None:
    """Eviction uses the modification time, because many file systems do not record access times."""
    with suppress(OSError):
        os.utime(entry)


def reserve_space(byte_count: int, in_use: Collection[str] = ()) -> None:
    """Call before writing. Evicts the least recently used entries, other than `in_use`, to stay within the limit."""
    directory = get_cache_directory()
    if _free_bytes.get(directory, 0) < byte_count:
        max_bytes, entries = _get_max_bytes(), sorted(_list_entries(directory))
        free_bytes = max_bytes - sum(entry.size for entry in entries)
        if free_bytes < byte_count:
            for entry in entries:
                if free_bytes >= byte_count + _HEADROOM_FRACTION * max_bytes:
                    break
                if str(entry.path) not in in_use:
                    _remove_entry(entry.path)
                    free_bytes += entry.size
        _free_bytes[directory] = free_bytes
    _free_bytes[directory] -= byte_count


def _get_max_bytes() -> float:
    text = os.environ.get("MMTK_CACHE_GB") or str(DEFAULT_MAX_GIGABYTES)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 1e9
    raise UsageError(f"MMTK_CACHE_GB={text}: expected a number of gigabytes, such as {DEFAULT_MAX_GIGABYTES:g}")


def _list_entries(directory: Path) -> Iterator[_Entry]:
    for parent_pattern, entry_pattern in _ENTRY_PATTERNS.items():
        for parent in directory.glob(parent_pattern):
            remove_stale_staging(parent)
            for path in parent.glob(entry_pattern):
                with suppress(OSError):  # another process may evict it
                    status = path.stat()
                    size = sum(file.stat().st_size for file in path.iterdir()) if path.is_dir() else status.st_size
                    yield _Entry(status.st_mtime, size, path)


def _remove_entry(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
