"""Exclusive access to a run's directory."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmtk.errors import MmtkError


@contextmanager
def lock_directory(directory: Path, lock_path: Path, hint: str) -> Iterator[None]:
    """Holds an flock on `lock_path`. The kernel releases it when the process exits, so a leftover file is harmless."""
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    with lock_path.open("w") as file:  # NFS locks only what is open for writing
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MmtkError(f"{directory}: another run is using this directory; wait for it or {hint}") from None
        yield
