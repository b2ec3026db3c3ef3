"""Behavior common to all commands: help, exit statuses, signals and closed pipes."""

import signal
import subprocess
import sys

import pytest

from mmtk import MmtkError, __version__
from mmtk.cli.app import COMMANDS, run

STREAMING_COMMANDS = [
    ["tokenize", "--lang", "de"],
    ["tokenize", "--lang", "ja"],
    ["romanize"],
    ["ingest", "--format", "tsv"],
]


def start_cli(*arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-m", "mmtk", *arguments], **pipes)


def test_version_option_prints_version(run_cli):
    assert run_cli("--version").stdout == f"mmtk {__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_example_on_its_own_line(run_cli, command):
    lines = run_cli(command, "--help").stdout.split("\n")
    assert any(line.startswith("    ") and f"mmtk {command}" in line for line in lines)


def test_help_lists_commands_without_importing_torch(run_cli):
    result = run_cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert all(f"\n  {command} " in result.stdout for command in COMMANDS)
    assert "torch" not in result.stderr.split()


@pytest.mark.parametrize(
    "arguments", [*STREAMING_COMMANDS, ["score", "--ref", "ref", "--metric", "bleu", "--metric", "ribes"]]
)
def test_text_command_does_not_import_torch(run_cli, tmp_path, arguments):
    (tmp_path / "ref").write_text("a\n")
    imported = run_cli(*arguments, stdin="a\tb\n", env={"PYTHONPROFILEIMPORTTIME": "1"}, cwd=tmp_path).stderr.split()
    assert "typer" in imported and "torch" not in imported


@pytest.mark.parametrize("arguments", STREAMING_COMMANDS)
def test_command_streams_output_and_exits_silently_on_sigint(arguments):
    with start_cli(*arguments) as process:
        process.stdin.write(b"dog\tHund\n")
        process.stdin.flush()
        assert b"Hund" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (130, b"")


@pytest.mark.parametrize("arguments", STREAMING_COMMANDS)
def test_command_exits_silently_on_closed_pipe(arguments):
    with start_cli(*arguments) as process:
        process.stdout.close()
        assert process.communicate(b"dog\tHund\n")[1] == b""
        assert process.returncode == 141


@pytest.mark.parametrize("arguments", STREAMING_COMMANDS)
def test_command_normalizes_windows_file_in_c_locale(run_cli, arguments):
    baseline_output = run_cli(*arguments, stdin="Grüße\tzwei\n\nein\u2028Satz\x85mit\fvielen\rBrüchen\tdrei\n").stdout
    windows_text = "\ufeffGrüße\tzwei\r\n\r\nein\u2028Satz\x85mit\fvielen\rBrüchen\tdrei"
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert run_cli(*arguments, stdin=windows_text, env=ascii_only).stdout == baseline_output
    assert "ü" in baseline_output and baseline_output.count("\n") == (2 if arguments[0] == "ingest" else 3)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["romanize", "missing.txt"], 1, "missing.txt: No such file"),
        (["romanize", "."], 1, "Is a directory"),
        (["romanize", "-o", "out"], 1, "standard input, line 2: not utf-8"),
        (["romanize", "--encoding", "sjis2"], 2, "sjis2"),
        (["tokenize"], 2, "--lang"),
        (["ingest", "--tgt", "/dev/null", "--format", "tsv"], 2, "--src"),
        (["ingest", "--src", "-", "--tgt", "-"], 2, "only one"),
    ],
)
def test_failure_prints_one_line_and_writes_nothing(run_cli, tmp_path, arguments, status, message):
    result = run_cli(*arguments, stdin="a\n犬\n".encode("cp932"), check=False, cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_run_executes_in_process_and_propagates_errors(tmp_path):
    (tmp_path / "in").write_text("inu\n")
    run(["romanize", str(tmp_path / "in"), "--reverse", "-o", str(tmp_path / "out")])
    assert (tmp_path / "out").read_bytes().decode() == "イヌ\n"
    with pytest.raises(MmtkError):
        run(["tokenize"])
