"""Behavior with pipes and FIFOs. tests/cli covers the exit statuses."""

import io
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Thread

import pytest

from mmtk.corpus.records import read_records
from mmtk.training.run_directory import get_saved_input_path

from .calls import CLI_CASES, SAMPLES, FileVariant, get_descriptor_path, select_cases

STREAMING_CASES = select_cases(
    lambda case: case.command in ("tokenize", "romanize", "filter", "pseudo-triplet", "translate") or "tsv" in case.line
)
STREAMING_CASES.remove("tokenize-learn")


@pytest.mark.parametrize("name", STREAMING_CASES)
def test_streaming_command_outputs_line_before_input_closes(run_case, make_pipe, name, baseline_output):
    (input_reader, input_writer), (output_reader, output_writer) = make_pipe(), make_pipe()
    sample = CLI_CASES[name].inputs[0]
    with ThreadPoolExecutor() as threads, input_writer, output_writer:
        future = threads.submit(
            run_case, name, out=get_descriptor_path(output_writer), **{sample: get_descriptor_path(input_reader)}
        )
        input_writer.write(FileVariant().encode(sample).splitlines(keepends=True)[0])
        first_line = threads.submit(output_reader.readline).result(120).decode()
        assert first_line == baseline_output.splitlines(keepends=True)[0]
        input_writer.close()
        future.result(120)


@pytest.mark.parametrize("name", select_cases(lambda case: not case.is_training and "--learn" not in case.line))
def test_closed_output_raises_broken_pipe_error(run_case, make_pipe, monkeypatch, name):
    """`main` turns this error, and no other, into a silent exit."""
    reader, writer = make_pipe()
    reader.close()
    stdout = io.TextIOWrapper(writer)  # unbuffered below, so that closing it raises no second error
    with monkeypatch.context() as patch, pytest.raises(BrokenPipeError):
        patch.setattr(sys, "stdout", stdout)
        run_case(name, out=Path("-"))


@pytest.mark.parametrize("name", ["train-nmt", "pretrain-bert", "train-t2i", "bt-iterate"])
def test_piped_input_is_saved_for_resume(run_case, make_filled_pipe, name, baseline_output):
    assert (
        run_case(name, **{sample: make_filled_pipe(FileVariant().encode(sample)) for sample in CLI_CASES[name].inputs})
        == baseline_output
    )
    assert run_case(name, **{sample: make_filled_pipe(b"") for sample in CLI_CASES[name].inputs}) == baseline_output


def test_bt_iterate_saves_latest_piped_test_set(run_case, make_filled_pipe, get_baseline_run, tmp_path):
    saved_path = get_saved_input_path(shutil.copytree(get_baseline_run("bt-iterate")[1], tmp_path / "out"), "test")
    saved_path.write_text('{"src": "an earlier", "tgt": "test set"}\n')
    run_case("bt-iterate", test=make_filled_pipe(FileVariant().encode("test")))
    assert [record["src"] for record in read_records(saved_path)] == [record["src"] for record in SAMPLES["test"]]


@pytest.mark.parametrize("name", ["ingest", "score", "score-contrast", "train-nmt", "train-nmt-aligned", "bt-iterate"])
def test_inputs_are_read_from_fifos_with_one_writer(run_case, tmp_path, name, baseline_output):
    fifos = {sample: tmp_path / f"{sample}.fifo" for sample in CLI_CASES[name].inputs}
    for path in fifos.values():
        os.mkfifo(path)

    def write_fifos():
        with ExitStack() as stack:  # no FIFO ends before all are open
            for sample, path in fifos.items():
                stack.enter_context(path.open("wb")).write(FileVariant().encode(sample))

    results = []
    threads = [
        Thread(target=target, daemon=True) for target in (write_fifos, lambda: results.append(run_case(name, **fifos)))
    ]
    for thread in threads:
        thread.start()
    threads[1].join(timeout=120)
    assert results == [baseline_output]
