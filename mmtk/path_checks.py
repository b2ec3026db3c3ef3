"""Checks, before any work, that outputs can be written and would overwrite neither an input nor one another."""

import errno
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from mmtk.errors import MmtkError, UsageError
from mmtk.files import is_stream, resolve_path

STANDARD_STREAM = Path("-")
_MAX_COMPARED_ENTRIES = 1000  # a model directory has about ten; a directory of images may have millions


class PathArgument(NamedTuple):
    option: str  # how messages name it, such as --ref or FILE
    path: Path
    # For an input directory: glob patterns, matched from the right, of the files in it that are part of the input.
    content_patterns: Sequence[str] = ()

    def __str__(self) -> str:
        return f"{self.option} {self.path}"


def check_output_files(outputs: Sequence[PathArgument], inputs: Sequence[PathArgument]) -> None:
    """Files are compared by inode, so symbolic links, hard links and the shell's redirections count."""
    output_names: dict[object, str] = {}
    for output in outputs:
        is_stdout = output.path == STANDARD_STREAM
        name = "standard output" if is_stdout else str(output)
        file_id = _get_file_id(output.path, sys.stdout)
        if file_id and (input_name := _find_input(file_id, output.path, inputs)):
            raise UsageError(f"{name} would overwrite an input, {input_name}; write to another file")
        if key := file_id or (not is_stream(output.path) and resolve_path(output.path)):
            if key in output_names:
                raise UsageError(f"{name} would overwrite another output, {output_names[key]}; give each its own file")
            output_names[key] = name
        if not is_stream(output.path):
            _check_writable_file(output.path)


def check_output_directory(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise MmtkError(f"{path} is a file; expected an output directory")
    _check_writable_directory(path, resolve_path(path))


def check_input_file(path: Path) -> None:
    """Raises the OSError that opening it would. It is not opened, because that would disturb a FIFO's writer."""
    if path != STANDARD_STREAM and stat.S_ISDIR(path.stat().st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))


def is_pipe(path: Path) -> bool:
    status = _stat_path(path, sys.stdin)
    return status is not None and (stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode))


def _find_input(file_id: tuple[int, int], output_path: Path, inputs: Sequence[PathArgument]) -> str | None:
    for argument in inputs:
        if _get_file_id(argument.path, sys.stdin) == file_id:
            return "standard input" if argument.path == STANDARD_STREAM else str(argument)
        for path in _list_candidate_contents(argument, output_path):
            if _get_file_id(path, sys.stdin) == file_id:
                return f"{path} in {argument}"
    return None


def _list_candidate_contents(argument: PathArgument, output_path: Path) -> Iterator[Path]:
    """`output_path` if it is one of the input's files, and those at the top level, which may be links to it."""
    if not (argument.content_patterns and argument.path.is_dir() and os.access(argument.path, os.R_OK)):
        return
    directory = resolve_path(argument.path)
    with os.scandir(directory) as entries:
        top_level = [Path(entry.path) for entry in islice(entries, _MAX_COMPARED_ENTRIES)]
    for path in (resolve_path(output_path), resolve_path(output_path.parent) / output_path.name, *top_level):
        if path.is_relative_to(directory) and any(map(path.relative_to(directory).match, argument.content_patterns)):
            yield argument.path / path.relative_to(directory)


def _stat_path(path: Path, standard_stream: TextIO) -> os.stat_result | None:
    try:
        return os.fstat(standard_stream.fileno()) if path == STANDARD_STREAM else path.stat()
    except (OSError, ValueError, AttributeError):  # a host program may have replaced or closed the stream
        return None


def _get_file_id(path: Path, standard_stream: TextIO) -> tuple[int, int] | None:
    """None unless `path` is a regular file: a terminal or /dev/null may serve as input and output at once."""
    status = _stat_path(path, standard_stream)
    return (status.st_dev, status.st_ino) if status and stat.S_ISREG(status.st_mode) else None


def _check_writable_file(path: Path) -> None:
    if path.is_dir():
        raise MmtkError(f"{path} is a directory; expected an output file")
    if path.exists() and not os.access(path, os.W_OK):  # a rename would succeed where the shell's > does not
        raise MmtkError(f"cannot write {path}: the file is read-only; make it writable or choose another path")
    _check_writable_directory(path, resolve_path(path).parent)


def _check_writable_directory(path: Path, directory: Path) -> None:
    """Missing directories are created on writing, so the nearest existing one decides."""
    ancestor = next(filter(os.path.lexists, (directory, *directory.parents)))
    if not ancestor.is_dir():
        raise MmtkError(f"cannot write {path}: {ancestor} is not a directory; choose another path")
    if not os.access(ancestor, os.W_OK | os.X_OK):
        raise MmtkError(f"cannot write {path}: the directory {ancestor} is not writable; choose another path")
