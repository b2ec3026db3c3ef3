"""The loop of the commands that write one output line per input line."""

from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

from mmtk.cores import get_cpu_count
from mmtk.corpus.lines import count_lines, is_stdin, read_line_batches, write_line_batches
from mmtk.progress import track_progress

_LINE_BATCH_SIZE = 2000
_MIN_BYTES_PER_WORKER = 1 << 20
_MAX_WORKERS = 4


def convert_lines(
    convert: Callable[[list[str]], list[str]],
    label: str,
    file: Path | None,
    output_path: Path | None,
    *,
    fork: bool = False,
) -> None:
    """With `fork`, a large file is converted by worker processes. `convert` must then not start threads."""
    batches, total = read_line_batches(file, _LINE_BATCH_SIZE), count_lines(file)
    if fork and (worker_count := _choose_worker_count(file)) > 1:
        from mmtk.process_pool import convert_in_workers

        with closing(convert_in_workers(convert, batches, worker_count)) as converted:
            write_with_progress(converted, label, total, output_path)
    else:
        write_with_progress(map(convert, batches), label, total, output_path)


def write_with_progress(batches: Iterable[list[str]], label: str, total: int | None, output_path: Path | None) -> None:
    with closing(track_progress(batches, label, total)) as tracked:  # erases the bar before an error is printed
        write_line_batches(tracked, output_path)


def _choose_worker_count(file: Path | None) -> int:
    """Zero for a pipe, because prefetching would delay the output."""
    source = Path("/dev/stdin") if file is None or is_stdin(file) else file
    size = source.stat().st_size if source.is_file() else 0
    return min(get_cpu_count(), _MAX_WORKERS, size // _MIN_BYTES_PER_WORKER)
