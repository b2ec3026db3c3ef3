"""The pairs that train-nmt excludes, and the corpus statistics that the model stores."""

import json

import numpy as np
import pytest

from mmtk import MmtkError, Translator
from mmtk.cli.app import run
from mmtk.models.translation_model import TranslationModel
from mmtk.training.nmt.data.tokenized_corpus import TokenizedCorpus

PAIRS = [{"src": f"Ein Hund {index} läuft.", "tgt": f"A dog {index} runs."} for index in range(6)]


@pytest.fixture
def train_command(write_records, tmp_path):
    def run_training(records, *options, dev=None, name="model"):
        arguments = [write_records(tmp_path / "train", records), "--out", tmp_path / name, "--max-steps", 1, *options]
        if dev:
            arguments += ["--dev", write_records(tmp_path / "dev", dev)]
        run(["train-nmt", "--preset", "tiny", "--layers", "1", "--device", "cpu", *map(str, arguments)])
        return tmp_path / name

    return run_training


def count_segments(model, line):
    return len(Translator(model).hypotheses([line], beam=1, max_length=2, attention=True)[0][0].attention)


def test_dev_pairs_are_excluded_and_counted(train_command, capsys):
    dev = [PAIRS[0], {"src": " Ein  Hund 1 la\u0308uft.", "tgt": "A dog  1 runs. "}, PAIRS[2] | {"tgt": "Another."}]
    for _ in ("new", "resumed"):
        model = train_command([*PAIRS, PAIRS[0], {"src": "", "tgt": "Empty."}], dev=dev)
        assert capsys.readouterr().err.splitlines()[-1] == (
            "train-nmt: training pairs left out for a side that is empty or over 255 pieces: 1; "
            "training pairs left out for being in the dev set: 3"
        )
    corpus = TokenizedCorpus.open(model / "resume/corpus")
    sources = TranslationModel.load(model).subwords.decode(corpus.source.select(np.arange(len(corpus))).to_lists())
    assert sources == [pair["src"] for pair in PAIRS[2:]]


def test_dev_set_equal_to_training_set_is_kept_and_announced(train_command, capsys):
    assert len(TokenizedCorpus.open(train_command(PAIRS, dev=PAIRS) / "resume/corpus")) == len(PAIRS)
    assert "the dev set contains every training pair" in capsys.readouterr().err


def test_corpus_without_usable_pair_is_rejected(train_command):
    with pytest.raises(MmtkError, match=r"every pair is left out \(1 for a side .*, 6 for being in the dev set\)"):
        train_command([*PAIRS, {"src": "Leer.", "tgt": ""}], dev=PAIRS)


def test_image_encoder_without_images_is_reported(train_command, capsys):
    train_command([pair | {"img": "a.jpg"} for pair in PAIRS], "--picture-encoder", "small")
    assert capsys.readouterr().err.endswith('records without an "image" for --picture-encoder: 6\n')


def test_languages_are_stored_inherited_and_used(train_command):
    model = train_command(PAIRS, "--src-lang", "de", "--tgt-lang", "en", "--joint")
    tuned = train_command(PAIRS, "--init", model, name="tuned")
    for directory, expected in {model: ("de", "en"), model / "reverse": ("en", "de"), tuned: ("de", "en")}.items():
        loaded = TranslationModel.load(directory)
        assert (loaded.source_language, loaded.target_language) == expected
    line = "Hund bzw. Katze. Maus."
    assert (count_segments(model, line), count_segments(model / "reverse", line)) == (2, 3)


def test_config_stores_statistics_and_generation_settings(train_command):
    config = json.loads((train_command(PAIRS, "--src-lang", "de") / "config.json").read_bytes())
    assert config["format_version"] == 4
    assert config["statistics"].keys() == {"max_source_length", "length_ratio", "spaced_target", "single_sentences"}
    assert config["generation"].keys() == {"beam", "length_penalty", "min_length"}


@pytest.mark.parametrize("code", ["German", "", "de de"])
def test_invalid_language_code_is_rejected(train_command, code):
    with pytest.raises(MmtkError, match=r"--src-lang .*expected an ISO 639 code"):
        train_command(PAIRS, "--src-lang", code)


def test_model_of_multi_sentence_lines_gets_whole_lines(train_command):
    model = train_command([pair | {"src": f"{pair['src']} Er ist da."} for pair in PAIRS], "--joint")
    line = "Ein Hund. Er ist da."
    assert (count_segments(model, line), count_segments(model / "reverse", line)) == (1, 2)
