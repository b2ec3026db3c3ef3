"""Atomic output: a file, a directory or the set of a command's outputs is replaced completely or not at all."""

import errno
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from mmtk.errors import MmtkError
from mmtk.staging import StagedOutput, remove_stale_staging

_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass
class _Transaction:
    targets: set[Path]
    cleanup: ExitStack
    outputs: dict[Path, StagedOutput] = field(default_factory=dict)


_transaction: ContextVar[_Transaction | None] = ContextVar("transaction", default=None)


@contextmanager
def commit_together(paths: Iterable[Path]) -> Iterator[None]:
    """Defers `atomic_file`'s replacement of `paths` until the block succeeds.

    A nested block joins an outer one that has targets. The commands that the demo runs therefore commit one by one.
    """
    targets = {resolve_path(path) for path in paths if not is_stream(path)}
    for parent in {target.parent for target in targets}:
        remove_stale_staging(parent)
    if (outer := _transaction.get()) and outer.targets:
        outer.targets |= targets
        yield
        return
    with ExitStack() as cleanup:
        transaction = _Transaction(targets, cleanup)
        cleanup.callback(_transaction.reset, _transaction.set(transaction))
        yield
        _commit_outputs(list(transaction.outputs.values()))


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yields a temporary path that replaces `path` if the block succeeds. Devices and FIFOs are written directly."""
    if path.is_dir():
        raise MmtkError(f"{path} is a directory; expected an output file")
    if is_stream(path):
        with name_write_errors(path):
            yield path
        return
    with ExitStack() as cleanup:
        output = cleanup.enter_context(_stage_output(path))
        output.path.touch()
        yield output.path
        _fsync_path(output.path)
        if output.target.exists():
            shutil.copymode(output.target, output.path)
        if (transaction := _transaction.get()) and output.target in transaction.targets:
            transaction.outputs[output.target] = output
            transaction.cleanup.push(cleanup.pop_all())
        else:
            _commit_outputs([output])


@contextmanager
def atomic_directory(path: Path, replaced_names: Collection[str] | None = None) -> Iterator[Path]:
    """Yields an empty temporary directory that replaces `path` if the block succeeds.

    With `replaced_names`, the other entries of `path` are preserved. Otherwise they are deleted.
    """
    if path.exists() and not path.is_dir():
        raise MmtkError(f"{path} is a file; expected an output directory")
    remove_stale_staging(resolve_path(path).parent)
    with _stage_output(path) as output:
        output.path.mkdir()
        yield output.path
        for file in output.path.rglob("*"):
            _fsync_path(file)
        if replaced_names is not None and output.target.is_dir():
            shutil.copytree(
                output.target,
                output.path,
                symlinks=True,
                ignore=lambda parent, _: replaced_names if Path(parent) == output.target else (),
                copy_function=_link_or_copy,
                dirs_exist_ok=True,
            )
        _commit_outputs([output])


@contextmanager
def name_write_errors(name: Path | str) -> Iterator[None]:
    """A write that fails for lack of space raises an OSError without a file name. Sets it to `name`."""
    try:
        yield
    except OSError as error:
        if error.filename is None and error.errno in _NO_SPACE_ERRORS:
            error.filename = str(name)
        raise


def is_stream(path: Path) -> bool:
    """Whether `path` is written in place: a device, a FIFO or an open file descriptor."""
    # /dev/stdout looks like a regular file once the shell redirects it, but a rename would disconnect the shell.
    descriptor_directories = (Path("/dev/fd"), Path("/proc/self/fd"))
    is_descriptor = str(path) in ("-", "/dev/stdout", "/dev/stderr") or path.parent in descriptor_directories
    return is_descriptor or (path.exists() and not path.is_file() and not path.is_dir())


def resolve_path(path: Path) -> Path:
    """`Path.resolve`, which before Python 3.13 raises RuntimeError for a symbolic link loop."""
    return Path(os.path.realpath(path))


@contextmanager
def _stage_output(path: Path) -> Iterator[StagedOutput]:
    try:
        output = StagedOutput(resolve_path(path))
    except OSError as error:
        raise MmtkError(f"cannot write {path}: {error.strerror}; choose another path") from error
    with closing(output), name_write_errors(path):
        try:
            yield output
        except OSError as error:
            if str(error.filename2 or error.filename).startswith(str(output.directory)):  # a copy names two files
                raise OSError(error.errno, error.strerror, str(path)) from error
            raise


def _commit_outputs(outputs: Sequence[StagedOutput]) -> None:
    """Every old target is moved away before any new one appears, so even SIGKILL cannot leave a mix of the two."""
    if len(outputs) == 1 and outputs[0].path.is_file():
        outputs[0].replace_target()
        return
    try:
        for output in outputs:
            output.back_up_target()
        for output in outputs:
            output.replace_target()
    except BaseException:
        for output in outputs:
            output.withdraw_replacement()
        for output in outputs:
            output.restore_target()
        raise


def _link_or_copy(source: str, destination: str) -> None:
    """A hard link stays complete even while another program writes to the file. Some file systems have none."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def _fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
