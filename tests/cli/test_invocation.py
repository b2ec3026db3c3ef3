"""Path checks, encodings and the joint commit, which every command gets from its parameters' annotations."""

import inspect
import os
import signal
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from mmtk.cli.app import COMMANDS, TyperGroup, _build_cli, run
from mmtk.cli.invocation import _get_option_name, get_path_role
from mmtk.cli.path_roles import FileOutput, StoredInput, TextInput
from mmtk.errors import MmtkError, UsageError

RECORDS = "".join(f'{{"src": "source {index}", "tgt": "target {index}"}}\n' for index in range(200))
SPLIT = ["filter", "records", "--split", "test=5", "--split", "dev=5", "-o", "train"]


def get_parameters(command):
    identifier = command.replace("-", "_")
    return inspect.signature(getattr(import_module(f"mmtk.cli.{identifier}"), identifier)).parameters.values()


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("records", "other", "model/log.jsonl", "model/round-1/translator/model.safetensors", "photos/a.jpg"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(RECORDS)
    Path("symlink").symlink_to("records")
    Path("hardlink").hardlink_to("records")
    Path("model-link").symlink_to("model")
    Path("model/subwords.model").symlink_to("../other")


@pytest.mark.parametrize("command", COMMANDS)
def test_command_declares_role_of_every_path_parameter(command):
    for parameter in get_parameters(command):
        value_type, info = parameter.annotation.__origin__, parameter.annotation.__metadata__[0]
        has_path_metavar = any(word in (info.metavar or "") for word in ("FILE", "DIR", "MODEL", "RECORDS"))
        if "Path" in str(value_type) or has_path_metavar:
            assert get_path_role(parameter), parameter.name


@pytest.mark.parametrize("command", COMMANDS)
def test_command_with_text_input_takes_encoding(command):
    reads_text = any(isinstance(get_path_role(parameter), TextInput) for parameter in get_parameters(command))
    options = _build_cli([command], TyperGroup).commands[command].params
    assert reads_text == any(option.name == "encoding" for option in options)


@pytest.mark.parametrize(
    "line",
    [
        "score other --ref records -o records",
        "score records --ref other -o symlink",
        "translate model records -o records",
        "translate model symlink -o hardlink",
        "translate model other --mask-words records -o ./photos/../records",
        "translate model records -o model-link/log.jsonl",
        "translate model records -o other",
        "tokenize records --learn records",
        "tokenize other --model records -o records",
        "romanize records -o records",
        "ingest --src other --tgt records -o records",
        "ingest --src records --image-root photos -o photos/a.jpg",
        "filter records --stats -o records",
        "filter other --exclude records -o records",
        "filter records --split symlink=5",
        "filter records --split new=5 -o photos/../new",
        "pseudo-triplet model records -o records",
        "score-images other --ref records -o records",
        "report model --out model/log.jsonl",
        "report model-link --out model/round-1/translator/model.safetensors",
    ],
)
def test_output_that_overwrites_another_path_is_rejected(line):
    before = read_files()
    with pytest.raises(UsageError, match="would overwrite"):
        run(line.split())
    assert read_files() == before


def test_every_input_option_is_protected_from_out():
    for command in COMMANDS:
        parameters = {_get_option_name(parameter): parameter for parameter in get_parameters(command)}
        if "--out" not in parameters or not isinstance(get_path_role(parameters["--out"]), FileOutput):
            continue
        required = ["model"] * (command in ("translate", "pseudo-triplet", "report"))
        for option, parameter in parameters.items():
            is_input = isinstance(get_path_role(parameter), TextInput | StoredInput)
            if is_input and "OptionInfo" in str(parameter.annotation):
                with pytest.raises(UsageError, match=f"--out records would overwrite an input, {option} records"):
                    run([command, *required, option, "records", "--out", "records"])


@pytest.mark.parametrize(("stream", "mode", "arguments"), [("stdin", "r", "-o records"), ("stdout", "a", "records")])
def test_redirected_standard_stream_counts_as_its_file(monkeypatch, stream, mode, arguments):
    with open("records", mode) as file, monkeypatch.context() as patch, pytest.raises(UsageError, match="overwrite"):
        patch.setattr(sys, stream, file)
        run(["filter", *arguments.split()])
    assert Path("records").read_text() == RECORDS


def test_unrelated_file_in_input_directory_can_be_replaced():
    for _ in range(2):
        run(["ingest", "--src", "/dev/null", "--image-root", "photos", "-o", "photos/records.jsonl"])
    run(["filter", "/dev/null", "-o", "/dev/null"])
    assert Path("photos/records.jsonl").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("translate model records -o model/log.jsonl/x", "log.jsonl is not a directory"),
        ("translate model records -o photos", "is a directory"),
        ("translate model records -o model/read-only", "the file is read-only"),
        ("translate model records -o photos/new/file", "photos is not writable"),
        ("train-nmt records --out photos/new", "photos is not writable"),
        ("train-nmt records --out other", "is a file"),
    ],
)
def test_unwritable_output_is_rejected_before_model_loads(monkeypatch, line, message):
    Path("model/read-only").touch(0o444)
    # Permissions do not apply to root, which may be running the tests.
    monkeypatch.setattr(
        os, "access", lambda path, mode: mode == os.R_OK or Path(path).name not in ("read-only", "photos")
    )
    with pytest.raises(MmtkError, match=message):
        run(line.split())


def test_missing_input_is_reported_before_model_loads():
    with pytest.raises(FileNotFoundError, match="missing"):
        run(["translate", "model", "missing"])


@pytest.mark.parametrize("last_output", [["--split", "other/dev=5"], ["-o", "/dev/full"]])
def test_failed_output_leaves_all_outputs_unchanged(last_output):
    run(SPLIT)
    before = read_files()
    with pytest.raises((MmtkError, OSError), match=r"other/dev|/dev/full"):
        run([*SPLIT, "--seed", "2", *last_output])
    assert read_files() == before


@pytest.mark.parametrize("rename_index", range(6))
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_signal_during_commit_never_mixes_old_and_new_outputs(signal_number, rename_index):
    outputs = [Path("train"), Path("test"), Path("dev")]
    run(SPLIT)
    before = read_files()
    script = (
        "import itertools, os, signal, sys; from mmtk.cli.app import main; count = itertools.count();"
        f"sys.addaudithook(lambda event, _: event == 'os.rename' and next(count) == {rename_index}"
        f" and signal.raise_signal({int(signal_number)})); main()"
    )
    status = subprocess.run([sys.executable, "-c", script, *SPLIT, "--seed", "2"], capture_output=True).returncode
    if signal_number == signal.SIGTERM:
        assert status == 143 and read_files() == before
        return
    assert status == -signal.SIGKILL
    assert len({path.read_bytes() == before[path] for path in outputs if path.exists()}) <= 1
    assert set(before.values()) <= set(read_files().values())
    for _ in range(2):  # the first keeps the backups of missing outputs
        run(SPLIT)
    assert read_files() == before


@pytest.mark.parametrize("hypotheses", [[], ["hypotheses"]])
def test_score_reads_hypotheses_as_utf8_beside_encoded_reference(run_cli, hypotheses):
    text = "Zwei Männer überqueren die große Straße .\n"
    Path("hypotheses").write_text(text, "utf-8")
    Path("reference").write_text(text, "cp1252")
    assert "100.00" in run_cli("score", *hypotheses, "--ref", "reference", "--encoding", "cp1252", stdin=text).stdout


def test_encoding_of_standard_input_is_named_with_a_hyphen(run_cli):
    Path("source").write_text("dog\n")
    arguments = ["ingest", "--src", "source", "--tgt", "-", "--encoding"]
    assert "--encoding -=NAME" in run_cli(*arguments, "cp932", stdin="犬\n".encode("cp932"), check=False).stderr
    assert "犬" in run_cli(*arguments, "-=cp932", stdin="犬\n".encode("cp932")).stdout


@pytest.mark.parametrize(("value", "message"), [("other=cp932", "other is not an input"), ("records=x", "is unknown")])
def test_invalid_encoding_option_is_usage_error(value, message):
    with pytest.raises(UsageError, match=message):
        run(["filter", "records", "--encoding", value])


@pytest.mark.parametrize(
    ("line", "expected"), [("romanize", "inu"), ("score --ref reference --metric accuracy", "100.00")]
)
def test_encoding_applies_to_default_standard_input(run_cli, line, expected):
    Path("reference").write_text("イヌ\n", "utf-8")
    assert expected in run_cli(*line.split(), "--encoding", "-=cp932", stdin="イヌ\n".encode("cp932")).stdout
