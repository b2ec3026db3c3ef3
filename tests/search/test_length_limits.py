import json
import shutil

import numpy as np
import pytest

from mmtk import MmtkError, Translator
from mmtk.cli.app import run
from mmtk.search.engine import InferenceEngine, Translations
from mmtk.text.ragged_array import RaggedArray

LONG_TARGET = (
    "Ein alter Mann mit einem roten Hut sitzt am frühen Morgen auf der langen Bank im Park und liest seine Zeitung"
)
PAIRS = {"A man": LONG_TARGET, "A dog runs over the green grass": "Hund", "A cat sleeps on the old red sofa": "Katze"}


@pytest.fixture(scope="module")
def model(train_tiny_model, tmp_path_factory):
    records = [{"src": source, "tgt": target} for source, target in PAIRS.items()]
    records += records[1:] * 4
    return train_tiny_model(
        records * 10, tmp_path_factory.mktemp("long") / "model", 150, layers=1, dropout=0.0, label_smoothing=0.0
    )


def copy_with_margins(model, directory, margins):
    config = json.loads((model / "config.json").read_bytes())
    del config["length_margins"]
    (shutil.copytree(model, directory / "copy") / "config.json").write_text(
        json.dumps(config | ({"length_margins": margins} if margins else {}))
    )
    return directory / "copy"


@pytest.mark.parametrize("decoding", [{}, {"beam": 1}, {"nbest": 3}, {"sample": True, "top_k": 1, "nbest": 2}], ids=str)
@pytest.mark.parametrize("stores_margins", [True, False])
def test_translator_writes_whole_long_target(model, tmp_path, stores_margins, decoding):
    translator = Translator(model if stores_margins else copy_with_margins(model, tmp_path, None))
    lines = translator.hypotheses([*PAIRS, *PAIRS], **decoding)
    assert [(line[0].text, line[0].truncated) for line in lines] == [(target, False) for target in PAIRS.values()] * 2
    assert {len(line) for line in lines} == {decoding.get("nbest", 1)}
    assert translator.translate(list(PAIRS), **decoding) == list(PAIRS.values())
    assert translator.counts.truncated == 0


def test_stored_margin_needs_no_second_search(model, monkeypatch):
    search, calls = InferenceEngine.search, []
    monkeypatch.setattr(InferenceEngine, "search", lambda *arguments: calls.append(None) or search(*arguments))
    assert Translator(model).translate("A man") == LONG_TARGET and len(calls) == 1


def test_second_search_is_discarded_if_also_truncated(model, tmp_path):
    translator = Translator(copy_with_margins(model, tmp_path, {"usual": 10, "maximum": 12}))
    ((hypothesis,),) = translator.hypotheses(["A man"], beam=1)
    assert hypothesis.truncated and hypothesis.text.split() == LONG_TARGET.split()[:15]
    assert translator.counts.truncated == 1


def test_repetitive_output_is_not_searched_again(model, tmp_path, monkeypatch):
    calls = []

    def repeat_until_limit(engine, sources, max_lengths, *arguments):
        calls.append(max_lengths)
        token_ids = RaggedArray(np.arange(max_lengths[0] - 1) % 3 + 270, max_lengths - 1)
        return Translations(np.arange(1), np.zeros(1), token_ids)

    monkeypatch.setattr(InferenceEngine, "search", repeat_until_limit)
    translator = Translator(copy_with_margins(model, tmp_path, None))
    translator.translate("A man")
    assert (len(calls), translator.counts.truncated) == (1, 1)


def test_max_length_truncates_and_counts_lines(model):
    translator = Translator(model)
    assert translator.translate([*PAIRS, "", "A man"], max_length=3, beam=1) == [
        "Ein alter Mann",
        "Hund",
        "Katze",
        "",
        "Ein alter Mann",
    ]
    assert translator.counts.truncated == 2
    ((hypothesis,),) = translator.hypotheses(["A man. A man."], max_length=1, beam=1)
    assert hypothesis.truncated and len(hypothesis) == 3 and translator.counts.truncated == 3
    assert translator.translate(["A man"], prefixes=["Ein alter Mann mit"], max_length=2) == ["Ein alter"]


@pytest.mark.parametrize("max_length", [0, 1024])
def test_max_length_out_of_range_is_rejected(model, max_length):
    with pytest.raises(MmtkError, match="--max-length must be from 1 to 1023"):
        Translator(model).translate("A man", max_length=max_length)


@pytest.mark.parametrize("command", ["translate --records", "translate --records --nbest 1", "pseudo-triplet"])
def test_command_reports_truncated_lines(model, write_records, tmp_path, capsys, command):
    path = write_records(tmp_path / "in", [{"src": source} for source in PAIRS])
    run([*command.split(), str(model), str(path), "--beam", "1"])
    assert capsys.readouterr().err == ""
    run([*command.split(), str(model), str(path), "--beam", "1", "--max-length", "3"])
    output, errors = capsys.readouterr()
    assert errors == f"{command.split()[0]}: translations truncated at the length limit: 1\n"
    assert output.count('"truncated": true') == ("--nbest" in command)
