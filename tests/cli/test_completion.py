import os
import shlex
import subprocess
import sys

import pytest

# Bash itself calls a completion function only at a terminal, with these variables set.
BASH_SCRIPT = """
mmtk --install-completion > /dev/null
source ~/.bashrc
read -ra registered <<< "$(complete -p mmtk)"
echo "${registered[*]:1:2}"
for line; do
  read -ra COMP_WORDS <<< "$line"
  COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
  "${registered[-2]}" mmtk
  echo "${COMPREPLY[*]}"
done
"""


@pytest.fixture
def run_bash(tmp_path):
    (tmp_path / "mmtk").write_text(f'#!/usr/bin/env bash\nexec {shlex.quote(sys.executable)} -m mmtk "$@"\n')
    (tmp_path / "mmtk").chmod(0o755)

    def run(script, *arguments, home=tmp_path):
        environment = os.environ | {"HOME": str(home), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
        command = ["bash", "-c", script, "bash", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


def test_bash_completes_commands_options_and_choices_but_not_files(run_bash):
    result = run_bash(
        BASH_SCRIPT, "mmtk train-", "mmtk translate nmt --bea", "mmtk info --format j", "mmtk translate nm"
    )
    assert result.stdout.split("\n") == ["-o default", "train-nmt train-t2i", "--beam", "jsonl", "", ""], result.stderr


def test_install_completion_reports_unwritable_home_in_one_line(run_bash, tmp_path):
    result = run_bash("mmtk --install-completion; exit", home=tmp_path / "mmtk/home")
    assert (result.returncode, result.stderr) == (1, f"mmtk: {tmp_path}/mmtk/home: Not a directory\n")


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_zsh_and_fish_completion_does_not_import_torch(run_cli, shell):
    request = {
        "_MMTK_COMPLETE": f"complete_{shell}",
        "_TYPER_COMPLETE_FISH_ACTION": "get-args",
        "_TYPER_COMPLETE_ARGS": "mmtk train-nmt --out nmt --precision b",
    }
    result = run_cli(env=request | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "bf16" in result.stdout and "fp32" not in result.stdout
    assert "typer" in result.stderr.split() and "torch" not in result.stderr.split()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        *((f"{command} --preset ti", "tiny") for command in ("train-nmt", "train-t2i", "bt-iterate", "pretrain-bert")),
        ("score --metric ri", "ribes"),
        ("score-images --metric f", "fid"),
        ("translate --precision i", "int8"),
        ("translate --device cu", "cuda"),
    ],
)
def test_completion_lists_option_values(run_cli, line, expected):
    request = {"_MMTK_COMPLETE": "complete_bash", "COMP_WORDS": f"mmtk {line}", "COMP_CWORD": "3"}
    assert run_cli(env=request).stdout.split() == [expected]
