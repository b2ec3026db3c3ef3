"""Messages and progress on standard error: a bar on a terminal, an occasional plain line in a log."""

import sys
from collections.abc import Generator, Iterable
from datetime import timedelta
from time import monotonic
from typing import Any, Self

BAR_DELAY_SECONDS = 1.0
BAR_INTERVAL_SECONDS = 0.2
LOG_INTERVAL_SECONDS = 15.0


def log_message(message: str) -> None:
    """Writes one line on standard error, above any bars."""
    was_shown = _display.erase()
    print(message, file=sys.stderr, flush=True)
    if was_shown:
        _display.draw()


def hide_progress_bars() -> None:
    """Call before writing to standard output. If it is a terminal, the bars are hidden while output continues."""
    if sys.stdout.isatty():
        _display.erase()
        _display.hidden_until = monotonic() + BAR_DELAY_SECONDS


class Progress:
    """Counts work inside a `with` block. `done` is the count from an earlier run, which the rate excludes."""

    def __init__(self, label: str, total: int | None = None, unit: str = "lines", done: int = 0) -> None:
        self.label = label
        self.total = total
        self.unit = unit
        self.done = done
        self._initial_count = done
        self._note = ""
        self._is_terminal = sys.stderr.isatty()
        self._start_time = monotonic()
        self._next_report_time = self._start_time + (BAR_DELAY_SECONDS if self._is_terminal else LOG_INTERVAL_SECONDS)

    def __enter__(self) -> Self:
        _display.tasks.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _display.tasks.remove(self)
        if _display.erase() and _display.tasks:
            _display.draw()

    def advance(self, count: int = 1, note: str = "") -> None:
        """`note`, such as the current loss, is displayed until the next one replaces it."""
        self.done += count
        self._note = note or self._note
        now = monotonic()
        if now < self._next_report_time:
            return
        if self._is_terminal:
            self._next_report_time = now + BAR_INTERVAL_SECONDS
            _display.draw()
        else:
            self._next_report_time = now + LOG_INTERVAL_SECONDS
            log_message(f"{self.label}: {self.format_status()}")

    def format_status(self) -> str:
        rate = (self.done - self._initial_count) / max(monotonic() - self._start_time, 1e-9)
        count = f"{self.done:,}/{self.total:,}" if self.total else f"{self.done:,}"
        fields = [f"{count} {self.unit}", f"{rate:,.0f}/s" if rate >= 100 else f"{rate:.2g}/s"]
        if self.total and rate > 0:
            fields.append(f"{timedelta(seconds=round(max(self.total - self.done, 0) / rate))} left")
        return ", ".join(filter(None, [*fields, self._note]))


def track_progress(batches: Iterable[list[str]], label: str, total: int | None) -> Generator[list[str], None, None]:
    """Yields `batches` unchanged and reports the line count."""
    with Progress(label, total) as progress:
        for lines in batches:
            yield lines
            progress.advance(len(lines))


class _ProgressDisplay:
    """The progress bars at the bottom of the terminal, one for each nested task."""

    def __init__(self) -> None:
        self.tasks: list[Progress] = []
        self.hidden_until = 0.0
        self._live: Any = None

    def draw(self) -> None:
        if monotonic() < self.hidden_until:
            return
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        table = Table.grid(padding=(0, 1))
        for task in self.tasks:
            table.add_row(Text(task.label), ProgressBar(task.total, task.done, width=20), Text(task.format_status()))
        if self._live is None:
            # rich sends redirected output to its own console, which is right only if both are the terminal.
            self._live = Live(
                console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty()
            )
            self._live.start()
            self._live.console.show_cursor()  # or a killed process would leave it hidden
        self._live.update(table, refresh=True)

    def erase(self) -> bool:
        """Returns whether any bars were displayed."""
        live, self._live = self._live, None
        if live is not None:
            live.stop()
        return live is not None


_display = _ProgressDisplay()
