"""Each file variant gives the baseline output, or an error that names the cause."""

import inspect
import itertools
import json
import os
import re
import subprocess
import sys
import unicodedata
from importlib import import_module
from pathlib import Path

import pytest

from mmtk import MmtkError
from mmtk.cli.app import COMMANDS
from mmtk.cli.invocation import get_path_role
from mmtk.cli.path_roles import TextInput
from mmtk.errors import UsageError

from .calls import (
    ALIGNED,
    CLI_CASES,
    COMMANDS_WITHOUT_TEXT_INPUT,
    SAMPLES,
    SOURCES,
    FileVariant,
    read_result,
    select_cases,
)


def test_cli_cases_cover_every_command_and_text_input_option():
    assert {case.command for case in CLI_CASES.values()} == set(COMMANDS) - COMMANDS_WITHOUT_TEXT_INPUT
    for command in set(COMMANDS) - COMMANDS_WITHOUT_TEXT_INPUT:
        identifier = command.replace("-", "_")
        parameters = inspect.signature(getattr(import_module(f"mmtk.cli.{identifier}"), identifier)).parameters
        words = {word for case in CLI_CASES.values() if case.command == command for word in case.line.split()}
        for name, parameter in parameters.items():
            if isinstance(get_path_role(parameter), TextInput) and "OptionInfo" in str(parameter.annotation):
                assert "--" + name.replace("_", "-") in words, (command, name)


def reorder_keys_and_add_blank_rows(name, rows):
    """Adds blank rows only to files that are not line-aligned."""
    rows = [row if isinstance(row, str) else json.dumps(dict(reversed(row.items()))) for row in rows]
    return rows if name in ALIGNED else [line for row in rows for line in (row, "", " ")]


def map_sentences(change, keys=("src", "tgt", "prefix")):
    def edit(name, rows):
        return [
            change(row) if isinstance(row, str) else row | {key: change(row[key]) for key in keys if key in row}
            for row in rows
        ]

    return edit


DECOMPOSE_AND_PAD = map_sentences(lambda text: unicodedata.normalize("NFD", text) + "  ")


def parse_json_lines(result):
    return [json.loads(line) if line.startswith('{"') else line for line in result.split("\n")]


def normalize_text(result):
    return re.sub(r' +(?=["<\n])', "", unicodedata.normalize("NFC", result))


@pytest.mark.parametrize("name", CLI_CASES)
def test_bom_crlf_blank_rows_and_key_order_do_not_change_output(run_case, name, baseline_output):
    result = run_case(name, variant=FileVariant(reorder_keys_and_add_blank_rows, "utf-8-sig", "\r\n", ""))
    assert result == baseline_output or (
        CLI_CASES[name].echoes_input and parse_json_lines(result) == parse_json_lines(baseline_output)
    )


@pytest.mark.parametrize("name", select_cases(lambda case: not case.is_verbatim))
def test_trailing_spaces_and_nfd_do_not_change_output(run_case, name, baseline_output):
    result = run_case(name, variant=FileVariant(DECOMPOSE_AND_PAD))
    assert (
        normalize_text(result) == normalize_text(baseline_output)
        if CLI_CASES[name].echoes_input
        else result == baseline_output
    )


@pytest.mark.parametrize("name", CLI_CASES)
def test_gzipped_shift_jis_with_japanese_file_name_is_read(run_case, tmp_path, name, baseline_output):
    options = [f"--encoding={tmp_path}/対訳 (2) hyp.gz=cp932"] * (name == "score")
    assert (
        run_case(
            name, "--encoding", "cp932", *options, variant=FileVariant(encoding="cp932", file_name="対訳 (2) {}.gz")
        )
        == baseline_output
    )


@pytest.mark.parametrize("name", select_cases(lambda case: len(case.inputs) > 1))
def test_encoding_applies_to_each_input_separately(run_case, tmp_path, name, baseline_output):
    encodings = dict(zip(CLI_CASES[name].inputs, itertools.cycle(["utf-16", "euc-jp", "cp932"])))
    paths = {sample: FileVariant(encoding=encoding).save(sample, tmp_path) for sample, encoding in encodings.items()}
    assert (
        run_case(name, *(f"--encoding={paths[sample]}={encodings[sample]}" for sample in paths), **paths)
        == baseline_output
    )


@pytest.mark.parametrize("name", select_cases(lambda case: len(case.inputs) > 1 and "--contrast" not in case.line))
def test_encoding_without_file_name_skips_pipe(run_case, make_filled_pipe, name, baseline_output):
    sample = CLI_CASES[name].inputs[0]
    pipes = {sample: make_filled_pipe(FileVariant().encode(sample))}
    assert run_case(name, "--encoding", "cp932", variant=FileVariant(encoding="cp932"), **pipes) == baseline_output


@pytest.mark.parametrize("name", CLI_CASES)
def test_piped_utf_16_is_read_for_every_input(run_case, make_filled_pipe, name, baseline_output):
    pipes = {
        sample: make_filled_pipe(FileVariant(encoding="utf-16").encode(sample)) for sample in CLI_CASES[name].inputs
    }
    options = [f"--encoding={pipes['hyp']}=utf-16"] if name == "score" else []
    assert run_case(name, "--encoding", "utf-16", *options, **pipes) == baseline_output


@pytest.mark.parametrize(
    ("name", "sample"), [(name, sample) for name, case in CLI_CASES.items() for sample in case.inputs]
)
def test_wrong_encoding_is_reported_with_location_and_no_output(run_case, tmp_path, name, sample):
    for encoding in ("cp932", "euc-jp", "utf-16"):
        path = FileVariant(encoding=encoding, file_name="foreign").save(sample, tmp_path)
        with pytest.raises(MmtkError, match=r"foreign, line 1: .*--encoding"):
            run_case(name, **{sample: path})
        assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", select_cases(lambda case: case.command != "tokenize" or "--lang en" in case.line))
def test_unicode_line_separators_in_source_are_spaces(run_case, name, baseline_output):
    breaks = itertools.cycle("\u2028\x85\f\r")
    insert_breaks = map_sentences(lambda text: text.replace(" ", next(breaks), 1), keys=["src"])
    variant = FileVariant(lambda sample, rows: rows if sample == "images" else insert_breaks(sample, rows))
    result = run_case(name, variant=variant)
    assert (
        result.count("\n") == baseline_output.count("\n") if CLI_CASES[name].echoes_input else result == baseline_output
    )


@pytest.mark.parametrize(
    ("name", "sample"),
    [(name, sample) for name, case in CLI_CASES.items() for sample in case.inputs[1:] if sample in ALIGNED],
)
def test_line_count_mismatch_is_rejected_with_both_counts(run_case, tmp_path, name, sample):
    short_path, count = (
        FileVariant(lambda _, rows: rows[1:], file_name="short").save(sample, tmp_path),
        len(SAMPLES[sample]),
    )
    with pytest.raises(MmtkError, match=rf"has {count} .*has {count - 1}\b|has {count - 1} .*has {count}\b"):
        run_case(name, **{sample: short_path})
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", select_cases(lambda case: len(case.inputs) > 1))
def test_stdin_is_rejected_for_two_inputs(run_case, name):
    first, *_, last = CLI_CASES[name].inputs
    with pytest.raises(UsageError, match="only one"):
        run_case(name, **dict.fromkeys([first, last], Path("-")))


@pytest.mark.parametrize("words", ["", " \n\n", "dogs, cats\n", "dogs\rcats\r"], ids=repr)
def test_mask_words_rejects_unusable_list(run_case, tmp_path, words):
    (tmp_path / "list").write_bytes(words.encode())
    with pytest.raises(MmtkError, match=r"list.*expected one"):
        run_case("translate", words=tmp_path / "list")


def test_ascii_locale_does_not_change_output(fixture_paths, get_baseline_run, tmp_path):
    """The image names are not ASCII, so only the default encoding of files and streams is set to ASCII."""
    names = [name for name in CLI_CASES if "bert" not in name and name != "score-images"]  # slow to import
    inputs, lines = {sample: FileVariant().save(sample, tmp_path) for sample in SAMPLES}, []
    for name in names:
        lines.append(CLI_CASES[name].build_arguments(fixture_paths | inputs | {"out": tmp_path / f"{name}.out"}))
    lines.append(["ingest", "--src", str(inputs["src"])])
    script = (
        "import json, locale, sys; from mmtk.cli.app import main, run; *others, last = json.load(sys.stdin);"
        "locale.setlocale(locale.LC_ALL, 'C'); sys.stdout.reconfigure(encoding='ascii');"
        "list(map(run, others)); sys.argv[1:] = last; main()"
    )
    environment = os.environ | {"LC_ALL": "C.UTF-8", "PYTHONUTF8": "0"}
    process = subprocess.run(
        [sys.executable, "-c", script], input=json.dumps(lines).encode(), capture_output=True, env=environment
    )
    assert process.returncode == 0 and SOURCES[0] in process.stdout.decode(), process.stderr.decode()
    for name in names:
        assert read_result(tmp_path / f"{name}.out", inputs) == get_baseline_run(name)[0], name
