"""Each sentence keeps its index, its length and its characters."""

import json
import unicodedata

import numpy as np
import pytest
import torch

from mmtk import MmtkError
from mmtk.cli.app import run
from mmtk.search.chunking import CHUNK_SIZES
from mmtk.text.sentence_processor import clean_target
from mmtk.text.subword_tokenizer import SubwordTokenizer
from mmtk.text.transliteration_processor import TransliterationProcessor
from mmtk.training.nmt.data.tokenized_corpus import TokenizedCorpus
from mmtk.training.nmt.validation import Validator

from .calls import CLI_CASES, TARGETS, FileVariant

EXPECTED_TRANSLATIONS = {
    "one two.": "eins zwei.",
    "": "",
    "five twelve. " * 1000: "fünf zwölf. " * 1000,
    "nine.": "neun.",
}


@pytest.mark.parametrize("batch_options", [[], ["--batch-size", "7"]], ids=["default", "batch size 7"])
@pytest.mark.parametrize("command", ["translate", "translate --records", "pseudo-triplet"])
def test_translation_handles_empty_and_2000_word_lines(toy_model, tmp_path, command, batch_options):
    lines = (
        EXPECTED_TRANSLATIONS
        if command == "translate"
        else [json.dumps({"src": source}) for source in EXPECTED_TRANSLATIONS]
    )
    (tmp_path / "in").write_text("\n".join(lines))
    run([*command.split(), *map(str, [toy_model, tmp_path / "in", "--out", tmp_path / "out", *batch_options])])
    output_lines = (tmp_path / "out").read_text("utf-8").splitlines()
    if command == "pseudo-triplet":
        output_lines = [json.loads(line)["tgt"] for line in output_lines]
    assert output_lines == [translation.strip() for translation in EXPECTED_TRANSLATIONS.values()]


@pytest.mark.parametrize("name", ["tokenize-model", "translate", "translate-word-list", "translate-records"])
def test_empty_line_keeps_its_output_index(run_case, name, baseline_output):
    first, empty, *rest = run_case(name, variant=FileVariant(lambda _, rows: [rows[0], "", *rows[1:]])).splitlines()
    assert [first, *rest] == baseline_output.splitlines() and empty in (
        "",
        '{"hypotheses": [{"text": "", "score": 0.0}]}',
    )


def test_dropping_empty_and_overlong_pairs_preserves_alignment(run_case, tmp_path, capsys):
    extra = {"src": ["", "x " * 2000, "alone"], "tgt": ["余り", "長い", ""]}
    variant = FileVariant(
        lambda name, rows: [rows[0], *extra.get(name, []), *rows[1:]] if name in extra else hold_out_dev_set(name, rows)
    )
    run_case("train-nmt-aligned", variant=variant)
    assert read_stored_targets(tmp_path / "out") == TARGETS
    assert capsys.readouterr().err.endswith("left out for a side that is empty or over 255 pieces: 3\n")


def test_rescore_reports_overlong_pair_by_file_index(run_case, monkeypatch):
    monkeypatch.setitem(CHUNK_SIZES, "cpu", 2)
    with pytest.raises(MmtkError, match="pair 7: "):
        variant = FileVariant(lambda _, rows: [*rows, "", {"src": "a", "tgt": "b " * 2000}])
        run_case("translate-rescore", "--device", "cpu", variant=variant)


def test_pseudo_triplet_treats_blank_target_as_missing(run_case, get_baseline_run):
    filled = run_case("pseudo-triplet", variant=FileVariant(lambda _, rows: [row | {"tgt": " "} for row in rows]))
    assert filled == get_baseline_run("pseudo-triplet")[0]


def hold_out_dev_set(name, rows):
    """The default dev pairs are also training pairs, which training would exclude."""
    if name == "dev":
        return [row | {"src": f"{row['src']} dev"} for row in rows]
    return [f"{row} dev" for row in rows] if name == "dev_src" else rows


def read_stored_targets(model):
    corpus = TokenizedCorpus.open(model / "resume" / "corpus")
    return SubwordTokenizer.load(model / "subwords.model").decode(
        corpus.target.select(np.arange(len(corpus))).drop_last_of_each().to_lists()
    )


@pytest.mark.parametrize("name", ["ingest", "ingest-tsv", "filter", "pseudo-triplet-images", "train-nmt", "bt-iterate"])
def test_full_width_digits_and_brackets_are_preserved(run_case, tmp_path, name):
    result = run_case(name, variant=FileVariant(hold_out_dev_set))
    if CLI_CASES[name].is_training:
        result = read_stored_targets(tmp_path / ("out/true-triplets/translator" if name == "bt-iterate" else "out"))
    assert "ガム（１）です。" in result


def test_clean_target_composes_only_accents():
    composed, unchanged = "Grüße Việt й ガ 한국", " （１）ｶﾞ \u212b \u095b \ufa19 ﬁ\u00a0a  b"
    assert clean_target(unicodedata.normalize("NFD", composed) + unchanged + " ") == composed + unchanged


def test_validator_scores_japanese_reference_100_against_itself():
    scorer = Validator([{"src": "a", "tgt": "私は犬が好きです。"}], "dev", torch.device("cpu")).scorer
    score = scorer.corpus(["私は犬が好きです。"])
    assert score.score == pytest.approx(100) and "ja-mecab" in score.signature


def test_transliteration_processor_matches_romanize():
    kana = "パーティー ウェブ ジェット シェア デュアル フュージョン トゥール ｺﾝﾋﾟｭｰﾀｰ カ\u3099 ア😀イ コンヤク コニャク"
    romaji = "pa-ti- webu jetto shea dyuaru fyu-jon tu-ru konpyu-ta- ga a😀i kon'yaku konyaku"
    processor = TransliterationProcessor.fit([("ア", "ア")], romaji=True)
    for preprocess in (processor.preprocess_source, processor.preprocess_target):
        assert list(map(preprocess, kana.split())) == romaji.split()
