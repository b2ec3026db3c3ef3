"""Only the command sets process-wide state, and it reports a broken environment in one line."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

from mmtk.cli.app import run
from mmtk.corpus.lines import write_line_batches
from mmtk.devices import choose_device
from mmtk.errors import MmtkError, UsageError
from mmtk.training.config import RuntimeConfig
from mmtk.training.run_directory import open_run

GOLDEN_MODELS = Path(__file__).parent / "models" / "golden_models"
MMTK = shlex.join([sys.executable, "-m", "mmtk"])
HOST_PROGRAM = """
import atexit, csv, ctypes, gc, os, signal, sys, warnings
import numpy, PIL.Image, safetensors.torch, sentencepiece, torch, typer

def get_state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    collector = gc.get_threshold(), gc.get_freeze_count(), gc.isenabled()
    torch_state = torch.get_num_threads(), torch.is_grad_enabled(), torch.backends.cudnn.benchmark
    return dict(
        handlers=handlers, gc=collector, torch=torch_state, environment=dict(os.environ),
        warnings=list(warnings.filters), csv=csv.field_size_limit(), rng=torch.get_rng_state().tolist(),
    )

symbols = []
sys.addaudithook(lambda event, arguments: event == "ctypes.dlsym" and symbols.append(arguments[1]))
before = get_state()
import mmtk
from mmtk.cli.app import run
mmtk.Translator(sys.argv[1], device="cpu").translate(["A dog."], [sys.argv[3]])
mmtk.Translator(sys.argv[2], device="cpu").translate(["Smith"])
run(["ingest", "--format", "tsv", "--quoted", "-o", os.devnull])
print([name for name, value in get_state().items() if value != before[name]] + ["mallopt"] * ("mallopt" in symbols))
"""


def run_shell(command, directory):
    result = subprocess.run(["bash", "-c", command], cwd=directory, input=b"", capture_output=True)
    return result.returncode, result.stdout.decode(), result.stderr.decode()


def test_library_leaves_process_state_unchanged(colored_triplets):
    arguments = [
        GOLDEN_MODELS / "format-1/translator",
        GOLDEN_MODELS / "format-2/transliterator",
        colored_triplets[0]["image"],
    ]
    result = subprocess.run([sys.executable, "-c", HOST_PROGRAM, *arguments], input=b'"a"\t"b"\n', capture_output=True)
    assert result.stdout == b"[]\n", result.stderr.decode()


def test_gpu_is_current_device_only_within_run(tmp_path, monkeypatch):
    guard, set_device = mock.MagicMock(), mock.Mock()
    monkeypatch.setattr(torch.cuda, "device", guard)
    monkeypatch.setattr(torch.cuda, "set_device", set_device)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert choose_device("cuda:2") == torch.device("cuda", 2)
    with open_run(tmp_path / "run", RuntimeConfig(device="cuda"), "train-nmt", {}, {}):
        guard.assert_called_once_with(3)
        assert guard.return_value.__enter__.called and not guard.return_value.__exit__.called
    assert guard.return_value.__exit__.called and not set_device.called


def test_exit_reports_no_nanobind_leaks():
    script = (
        "import atexit, sys; from mmtk.process import configure_process; configure_process();"
        "atexit.register(print, 'last message', file=sys.stderr); import torchvision"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"last message\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("romanize <&-", "standard input: Bad file descriptor"),
        ("ingest --src text --tgt - -o out <&-", "standard input: Bad file descriptor"),
        ("romanize text >&-", "standard output: Bad file descriptor"),
        ("--version >&-", "standard output: Bad file descriptor"),
        ("romanize text > /dev/full", "standard output: No space left on device"),
        ("romanize text -o /dev/full", "/dev/full: No space left on device"),
    ],
)
def test_unusable_stream_is_named_in_one_line(tmp_path, arguments, message):
    (tmp_path / "text").write_text("a\n")
    assert run_shell(f"{MMTK} {arguments}", tmp_path) == (1, "", f"mmtk: {message}\n")


def test_closed_stream_is_harmless_if_unused(tmp_path):
    (tmp_path / "records").write_text(record := '{"src": "a"}\n')
    assert run_shell(f"{MMTK} filter records 2>&-", tmp_path) == (0, record, "")
    assert run_shell(f"{MMTK} filter records -o out <&- >&- 2>&- && cat out", tmp_path) == (0, record, "")
    assert run_shell(f"{MMTK} filter missing 2>&-", tmp_path) == (1, "", "")


@pytest.mark.parametrize(
    ("arguments", "name"),
    [("-o out", "out"), ("-o out.gz", "out.gz"), ("--split test=5 -o out", "a temporary file in {} (TMPDIR)")],
)
def test_write_past_file_size_limit_names_the_file(tmp_path, arguments, name):
    (tmp_path / "records").write_text("".join(f'{{"src": "{index}"}}\n' for index in range(5000)))
    result = run_shell(f"ulimit -f 1; TMPDIR=$PWD {MMTK} filter records {arguments}", tmp_path)
    assert result == (1, "", f"mmtk: {name.format(tmp_path)}: File too large\n")
    assert os.listdir(tmp_path) == ["records"]


@pytest.mark.parametrize(
    "line", ["translate model --prefix", "ingest --src - --image-root", "train-nmt --out", "export model --out"]
)
def test_argument_that_is_not_utf8_is_usage_error(line):
    with pytest.raises(UsageError, match=rf"^{line.split()[-1]} caf\\xe9: .*not valid UTF-8"):
        run([*line.split(), os.fsdecode(b"caf\xe9")])


def test_name_that_is_not_utf8_is_rejected_only_where_it_would_be_written(tmp_path, monkeypatch):
    name = os.fsdecode(b"caf\xe9")
    (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / name)
    Path(name).write_text("a.jpg\n")
    run(["romanize", name, "-o", name + ".out"])
    assert Path(name + ".out").read_text() == "a.jpg\n"
    with pytest.raises(MmtkError, match=r"image path .*caf.* is not valid UTF-8"):
        run(["ingest", "--src", name, "--images", name])
    with pytest.raises(MmtkError, match=r"not valid UTF-8.*caf"):
        write_line_batches([["a", name]], Path("out"))


def test_failed_new_run_keeps_files_that_the_user_saved(tmp_path):
    with pytest.raises(MmtkError), open_run(tmp_path / "run", RuntimeConfig(device="cpu"), "train-nmt", {}, {}):
        (tmp_path / "run/subwords.model").touch()
        (tmp_path / "run/notes.txt").touch()
        raise MmtkError("failed")
    assert os.listdir(tmp_path / "run") == ["notes.txt"]


@pytest.mark.parametrize(("command", "expected"), [("translate", True), ("demo", True), ("filter", False)])
def test_command_tunes_allocator_if_it_uses_torch(command, expected):
    script = (
        "import sys; from mmtk.cli.app import main;"
        "sys.addaudithook(lambda event, arguments: event == 'ctypes.dlsym' and print(arguments[1])); main()"
    )
    result = subprocess.run([sys.executable, "-c", script, command, "--help"], capture_output=True, check=True)
    assert (b"mallopt" in result.stdout) == expected
