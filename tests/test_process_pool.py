import os
import signal
import subprocess
import sys

import pytest

from mmtk.cli.app import run
from mmtk.process_pool import convert_in_workers

# A new process has no threads, so it may fork. It is given an affinity mask of two cores.
TWO_CORE_SCRIPT = "import os; os.sched_getaffinity = lambda _: {0, 1}; from mmtk.cli.app import main; main()"
LINE_COUNT = 300_000


@pytest.fixture
def romanize_process(tmp_path):
    (tmp_path / "in").write_text("".join(f"ア{index}\n" for index in range(LINE_COUNT)), encoding="utf-8")
    command = [sys.executable, "-c", TWO_CORE_SCRIPT, "romanize", tmp_path / "in"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout.read(100_000).startswith(b"a0\na1\n")  # past the batch that the parent converts
        yield process


def test_workers_preserve_line_order(romanize_process):
    with open(f"/proc/{romanize_process.pid}/task/{romanize_process.pid}/children") as children:
        assert len(children.read().split()) == 2
    assert romanize_process.stdout.read().decode() == "".join(f"a{index}\n" for index in range(LINE_COUNT))[100_000:]
    assert romanize_process.wait() == 0


def test_workers_exit_silently_on_sigint(romanize_process):
    os.killpg(romanize_process.pid, signal.SIGINT)
    assert (romanize_process.communicate(timeout=60)[1], romanize_process.returncode) == (b"", 130)


def test_workers_exit_silently_on_closed_pipe(romanize_process):
    romanize_process.stdout.close()
    assert (romanize_process.stderr.read(), romanize_process.wait()) == (b"", 141)


def test_workers_exit_with_killed_parent(romanize_process):
    romanize_process.kill()
    assert romanize_process.communicate(timeout=60)[1] == b""  # returns only when all have closed the pipes


def test_convert_in_workers_never_forks_a_host_program():
    assert set(convert_in_workers(lambda _: os.getpid(), iter(range(10)), 2)) == {os.getpid()}


def test_score_forks_without_threads_and_keeps_the_order(tmp_path, capsys):
    for name, stride in (("hypotheses", 2), ("references", 3)):
        (tmp_path / name).write_text(
            "".join(f"a dog runs after {index // stride % 2} cats\n" for index in range(20_000))
        )
    arguments = ["score", str(tmp_path / "hypotheses"), "--ref", str(tmp_path / "references"), "--sentences"]
    script = "import os; os.register_at_fork(before=lambda: os.write(2, b'fork ')); " + TWO_CORE_SCRIPT
    result = subprocess.run([sys.executable, "-Wdefault", "-c", script, *arguments], capture_output=True, text=True)
    run(arguments)
    assert (result.stderr, result.stdout) == ("fork fork ", capsys.readouterr().out)
