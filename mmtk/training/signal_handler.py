"""Defers SIGINT and SIGTERM until the current step has ended and been checkpointed."""

import signal
import threading
from typing import Any


class DeferredSignalHandler:
    """Inside a `with` block, the first signal is only recorded in `signal`. A repeat goes to the previous handler."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[signal_number] = signal.signal(signal_number, self._record_signal)

    def __exit__(self, *_exception: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    def _record_signal(self, signal_number: int, _frame: object) -> None:
        self.signal = signal_number
        signal.signal(signal_number, self._previous_handlers[signal_number])
