"""Hidden directories in which outputs are written before they replace their targets.

The writer holds a lock on a file in its directory. The kernel releases it when the process ends, so an unlocked
directory was left by a killed writer.
"""

import fcntl
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

_PREFIX, _LOCK_FILE, _BACKUP_DIRECTORY = ".partial-", "lock", "old"
_STAGING_NAME = re.compile(r"\.partial-[0-9a-f]{8}")


class StagedOutput:
    """`path` is where the replacement of `target`, a file or a directory, is to be written."""

    def __init__(self, target: Path) -> None:
        self.target = target
        target.parent.mkdir(parents=True, exist_ok=True)
        self.directory, self._lock_descriptor = _create_locked_directory(target.parent)
        self.path = self.directory / f"new{target.suffix}"  # some writers choose a format by the suffix
        self._backup_path = self.directory / _BACKUP_DIRECTORY / target.name

    def back_up_target(self) -> None:
        if self.target.exists():
            self._backup_path.parent.mkdir()
            self.target.rename(self._backup_path)

    def replace_target(self) -> None:
        self.path.replace(self.target)

    def withdraw_replacement(self) -> None:
        if not self.path.exists():
            self.target.rename(self.path)

    def restore_target(self) -> None:
        if self._backup_path.exists():
            self._backup_path.rename(self.target)

    def close(self) -> None:
        os.close(self._lock_descriptor)  # first, because NFS cannot remove a directory that holds an open file
        with suppress(OSError):
            if not _holds_only_copy(self.directory):
                shutil.rmtree(self.directory, ignore_errors=True)


def is_staging_name(name: str) -> bool:
    return bool(_STAGING_NAME.fullmatch(name))


def remove_stale_staging(parent: Path) -> None:
    """Removes what killed writers left directly in `parent`. Skips what is in use or cannot be removed."""
    try:
        names = list(filter(is_staging_name, os.listdir(parent)))
    except OSError:
        return
    for name in names:
        path = parent / name
        with suppress(OSError), (path / _LOCK_FILE).open("r+") as lock:  # a user's directory has no lock file
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not _holds_only_copy(path):
                shutil.rmtree(path)


def _holds_only_copy(directory: Path) -> bool:
    """True if a commit was killed after it had moved the target away, and nothing has replaced the target since."""
    return any(not (directory.parent / backup.name).exists() for backup in directory.glob(f"{_BACKUP_DIRECTORY}/*"))


def _create_locked_directory(parent: Path) -> tuple[Path, int]:
    while True:  # another process may remove the directory as stale before it is locked
        directory = parent / f"{_PREFIX}{os.urandom(4).hex()}"
        directory.mkdir()
        with suppress(FileNotFoundError):
            descriptor = os.open(directory / _LOCK_FILE, os.O_WRONLY | os.O_CREAT, 0o666)
            with suppress(OSError):  # on a file system without locks, `remove_stale_staging` cannot lock it either
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.fstat(descriptor).st_nlink:
                return directory, descriptor
            os.close(descriptor)
