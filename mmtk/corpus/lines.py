"""Line-based text I/O. All decoding and encoding of text happens here."""

import codecs
import select
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

from mmtk.corpus.compression import find_compression, open_compressor, read_decompressed
from mmtk.corpus.encodings import EncodedPath, check_encoding
from mmtk.errors import MmtkError, UsageError
from mmtk.files import atomic_file, name_write_errors
from mmtk.path_checks import STANDARD_STREAM, is_pipe
from mmtk.progress import hide_progress_bars

MAX_LINE_CHARACTERS = 1_000_000
_MAX_BATCH_CHARACTERS = 16_000_000
_READ_BYTES = 1 << 16
# A writer that sends full blocks probably has more data, so wait up to `_REFILL_SECONDS` for it.
_BLOCK_BYTES = 4096
_REFILL_SECONDS = 0.05
_ZIP_MAGIC_NUMBER = b"PK\x03\x04"

# Undecodable bytes become NUL, which also indicates UTF-16, so one search locates either error.
codecs.register_error("mmtk-nul", lambda error: ("\0", error.end))


def is_stdin(path: Path | None) -> bool:
    return path is None or str(path) == "-"


def get_display_name(path: Path | None) -> str:
    return "standard input" if is_stdin(path) else str(path)


def read_line_batches(path: Path | None, max_lines: int = 10_000) -> Iterator[list[str]]:
    """Yields up to `max_lines` lines at a time. On a pipe, yields the available lines instead of blocking."""
    lines: list[str] = []
    partial_line = ""
    pending_characters = 0
    for text, _, has_more in _decode_with_line_limit(path):
        text = partial_line + text
        new_lines = text.split("\n")
        partial_line = new_lines.pop()
        if "\r" in text or "\ufeff" in text:  # `cat` leaves the BOM of each file at the start of a line
            new_lines = [line.removesuffix("\r").removeprefix("\ufeff") for line in new_lines]
        lines += new_lines
        pending_characters += len(text) - len(partial_line)
        can_wait = has_more and pending_characters < _MAX_BATCH_CHARACTERS
        ready_count = len(lines) - len(lines) % max_lines if can_wait else len(lines)
        if ready_count:
            yield from (lines[start : start + max_lines] for start in range(0, ready_count, max_lines))
            lines = lines[ready_count:]
            pending_characters = sum(map(len, lines))
    if last_line := partial_line.removeprefix("\ufeff"):
        lines.append(last_line.removesuffix("\r"))
    if lines:
        yield lines


def read_lines(path: Path | None) -> Iterator[str]:
    return chain.from_iterable(read_line_batches(path))


def read_text(path: Path | None, max_characters: int) -> str:
    """Reads a whole file with no limit on line length, for formats such as JSON."""
    chunks = []
    character_count = 0
    for text, _, _ in _decode_blocks(path):
        chunks.append(text)
        character_count += len(text)
        if character_count > max_characters:
            raise MmtkError(f"{get_display_name(path)}: longer than {max_characters:,} characters; split it into parts")
    return "".join(chunks).removeprefix("\ufeff")


def count_lines(path: Path | None) -> int | None:
    """Validates a file and counts its lines. Returns None for a pipe, which can be read only once."""
    if not _is_regular_file(path):
        return None
    count, tail = 0, "\n"
    for text, newline_count, _ in _decode_with_line_limit(path):
        count += newline_count
        tail = (tail + text[-2:])[-2:]
    return count + (not tail.endswith(("\n", "\n\ufeff")))


def read_aligned(paths: Sequence[Path | None]) -> Iterator[tuple[str, ...]]:
    """Yields line n of every file as a tuple. Unequal line counts are rejected before the first tuple."""
    with ExitStack() as stack:
        spools = {path: stack.enter_context(open_spool()) for path in paths if not _is_regular_file(path)}
        results = read_inputs([(path, partial(_count_and_rewind, path, spools.get(path))) for path in paths])
        counts, readers = zip(*results, strict=True)
        for path, count in zip(paths, counts, strict=True):
            check_same_length(get_display_name(paths[0]), counts[0], get_display_name(path), count)
        yield from zip(*readers, strict=True)


def read_inputs[Result](readers: Sequence[tuple[Path | None, Callable[[], Result]]]) -> list[Result]:
    """Calls each path's reader. Several pipes are read concurrently, since one writer may feed them in any order."""
    if sum(is_pipe(path or STANDARD_STREAM) for path, _ in readers) < 2:
        return [read() for _, read in readers]
    from mmtk.threads import call_in_daemon_threads

    return call_in_daemon_threads([read for _, read in readers])


@contextmanager
def open_spool() -> Iterator[IO[str]]:
    """Opens a temporary text file. If its disk is full, the error names the directory."""
    with (
        name_write_errors(f"a temporary file in {tempfile.gettempdir()} (TMPDIR)"),
        tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n") as spool,
    ):
        yield spool


def check_stdin_used_once(paths: Sequence[Path | None]) -> None:
    if sum(map(is_stdin, paths)) > 1:
        raise UsageError("standard input can be used for only one of the files; pass paths for the others")


def check_same_length(name: str, count: int, other_name: str, other_count: int) -> None:
    if count != other_count:
        raise MmtkError(
            f"{name} has {count} line{'s' * (count != 1)} but {other_name} has {other_count}; "
            "they must match line for line (blank lines count, and only LF ends a line)"
        )


def write_line_batches(batches: Iterable[Iterable[str]], path: Path | None = None) -> None:
    """Writes UTF-8 lines to standard output batch by batch, or atomically to a file, compressed by its suffix."""
    blocks = map(_encode_lines, batches)
    if path is None or str(path) in ("-", "/dev/stdout"):
        for block in blocks:
            hide_progress_bars()
            with _name_stream_errors("standard output"):
                sys.stdout.flush()
                remaining = memoryview(block)
                while remaining:  # with PYTHONUNBUFFERED, a write may be short
                    remaining = remaining[sys.stdout.buffer.write(remaining) :]
                sys.stdout.buffer.flush()
        return
    # Appending, because /dev/fd/N may be a file that the shell has already written to.
    with atomic_file(path) as temporary, temporary.open("ab") as file, open_compressor(file, path.suffix) as writer:
        for block in blocks:
            with name_write_errors(path):
                writer.write(block)
                file.flush()


def _encode_lines(lines: Iterable[str]) -> bytes:
    try:
        return "\n".join([*lines, ""]).encode()
    except UnicodeEncodeError as error:  # decoded text has no surrogates, so they come from a file name
        line = error.object[error.object.rfind("\n", 0, error.start) + 1 :].partition("\n")[0]
        raise MmtkError(
            f"the output would contain a path that is not valid UTF-8; rename the file or directory: {line[:300]!a}"
        ) from None


@contextmanager
def _name_stream_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = error.filename or name
        raise


def _is_regular_file(path: Path | None) -> bool:
    return path is not None and not is_stdin(path) and path.is_file()


def _count_and_rewind(path: Path | None, spool: IO[str] | None) -> tuple[int, Iterator[str]]:
    """A pipe can be read only once, so its lines are copied to `spool`."""
    if spool is None:
        return count_lines(path) or 0, read_lines(path)
    count = 0
    for batch in read_line_batches(path):
        spool.write("\n".join([*batch, ""]))
        count += len(batch)
    spool.seek(0)
    return count, (line[:-1] for line in spool)


def _decode_with_line_limit(path: Path | None) -> Iterator[tuple[str, int, bool]]:
    line_number, length = 1, 0
    for text, newline_count, has_more in _decode_blocks(path):
        length += text.index("\n") if newline_count else len(text)
        if length > MAX_LINE_CHARACTERS:  # the other lines lie within one read, which is shorter
            raise MmtkError(
                f"{get_display_name(path)}, line {line_number}: longer than {MAX_LINE_CHARACTERS:,} characters; put "
                "one sentence or record on each line, ended by LF (for a JSON array, `jq -c '.[]'` does that)"
            )
        if newline_count:
            line_number, length = line_number + newline_count, len(text) - text.rindex("\n") - 1
        yield text, newline_count, has_more


def _decode_blocks(path: Path | None) -> Iterator[tuple[str, int, bool]]:
    """Yields each decoded block, its number of LFs, and whether the next block can be read without blocking."""
    encoding = path.encoding if isinstance(path, EncodedPath) else "utf-8"
    check_encoding(encoding)
    decoder = codecs.getincrementaldecoder(encoding)("mmtk-nul")
    line_number = 1
    for block, has_more in chain(_read_blocks(path), [(b"", True)]):
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError:  # UTF-16 with no BOM bypasses the error handler
            text = "\0"
        valid_text, nul, _ = text.partition("\0")
        newline_count = valid_text.count("\n")
        line_number += newline_count
        if nul:
            raise MmtkError(
                f"{get_display_name(path)}, line {line_number}: not {encoding} text, or has a NUL; set its encoding "
                f"with --encoding {path or '-'}=NAME (such as cp932 for Shift-JIS, euc-jp, utf-16, utf-16-le or cp1252)"
            )
        yield text, newline_count, has_more


def _read_blocks(path: Path | None) -> Iterator[tuple[bytes, bool]]:
    name, source = get_display_name(path), sys.stdin.fileno() if path is None or is_stdin(path) else path
    with _name_stream_errors(name), open(source, "rb", closefd=source is path) as stream:
        first_bytes = stream.peek()  # a pipe has no suffix, and downloads often have the wrong one
        if first_bytes.startswith(_ZIP_MAGIC_NUMBER):
            raise MmtkError(
                f"{name}: not text, but a zip archive or an Excel workbook; "
                "unpack it, or save the sheet as TAB-separated text"
            )
        if compression := find_compression(first_bytes):
            yield from ((block, True) for block in read_decompressed(stream, compression, name, _READ_BYTES))
        elif first_bytes:
            poll = select.poll()
            poll.register(stream, select.POLLIN)
            while block := stream.read1(_READ_BYTES):
                yield block, bool(poll.poll(1000 * _REFILL_SECONDS if len(block) >= _BLOCK_BYTES else 0))
