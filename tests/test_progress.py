import os
import pty
import re
import subprocess
import sys

from mmtk import progress
from mmtk.progress import Progress

NESTED_PROGRESS_SCRIPT = """
from mmtk import progress
from mmtk.corpus.lines import write_line_batches
progress.BAR_DELAY_SECONDS = progress.BAR_INTERVAL_SECONDS = 0
with progress.Progress("rounds", 2) as outer:
    for number in range(2):
        with progress.Progress("[steps]", 3) as inner:
            inner.advance()
            progress.log_message(f"message {number}")
            write_line_batches([[f"data {number}"]])
            inner.advance()
            print(f"printed {number}")
        outer.advance()
"""


def render_terminal(output):
    rows, row = [""], 0
    for part in re.split(r"(\x1b\[[0-9;?]*[A-Za-z]|\n|\r)", output):
        if part == "\n":
            row += 1
            rows.append("")
        elif part == "\x1b[1A":
            row -= 1
        elif part == "\x1b[2K":
            rows[row] = ""
        elif not part.startswith(("\x1b", "\r")):
            rows[row] += part
    return "\n".join(rows).rstrip().split("\n")


def test_progress_logs_after_interval_and_excludes_resumed_work_from_rate(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(progress, "monotonic", lambda: now)
    with Progress("train", 1000, "steps", done=500) as task:
        task.advance(50, "loss 2.5")
        assert capsys.readouterr().err == ""
        now = 20
        task.advance(50)
    assert capsys.readouterr().err == "train: 600/1,000 steps, 5/s, 0:01:20 left, loss 2.5\n"


def test_bars_leave_only_output_and_messages_on_terminal():
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        [sys.executable, "-c", NESTED_PROGRESS_SCRIPT], stdout=terminal, stderr=terminal, env=environment
    ):
        os.close(terminal)
        output = b""
        try:
            while block := os.read(screen, 4096):
                output += block
        except OSError:  # how Linux reports that the other end has closed
            pass
    os.close(screen)
    assert b"[steps]" in output and b"left" in output
    assert render_terminal(output.decode()) == [
        f"{kind} {n}" for n in range(2) for kind in ("message", "data", "printed")
    ]
