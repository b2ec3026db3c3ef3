"""Counts of input that was ignored, truncated or skipped, which a command reports in its last line."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mmtk.progress import log_message

_counts: ContextVar[Counter[str] | None] = ContextVar("omission_counts", default=None)


@contextmanager
def report_omissions(command_name: str) -> Iterator[None]:
    """If the block succeeds and omitted anything, writes one line on standard error."""
    counts: Counter[str] = Counter()
    token = _counts.set(counts)
    try:
        yield
    finally:
        _counts.reset(token)
    if counts:
        log_message(f"{command_name}: " + "; ".join(f"{label}: {count:,}" for label, count in counts.items()))


def count_omitted(description: str, count: int = 1, *, is_total: bool = False) -> None:
    """With `is_total`, `count` covers a whole corpus that may be read again, so the largest count is kept."""
    if count and (counts := _counts.get()) is not None:
        counts[description] = max(counts[description], count) if is_total else counts[description] + count
