import pytest

from mmtk.cli.app import run
from mmtk.text.subword_tokenizer import SubwordTokenizer


def test_tokenize_lowercases_after_moses_rules(run_cli):
    result = run_cli("tokenize", "--lang", "en", "--lowercase", stdin="Mr. Lee ran. He fell.\n")
    assert result.stdout == "mr. lee ran . he fell .\n"


def test_tokenize_subwords_round_trip(run_cli, tmp_path):
    model = tmp_path / "joint.spm"
    run_cli("tokenize", "--learn", model, "--vocab-size", 300, stdin="a dog\truns\nein Hund\xa0läuft\n" * 50)
    text = "ein  dog\tläuft\xa0 \n\n（１２３）😀\n"
    tokens = run_cli("tokenize", "--model", model, stdin=text).stdout
    assert tokens.startswith("▁ein ") and tokens.count("\n") == 3
    assert run_cli("tokenize", "--model", model, "--reverse", stdin=tokens).stdout == text


def test_tokenize_matches_official_multi30k(run_cli, corpus_directory):
    options = ["--lang", "en", "--lowercase", "--escape", "--normalize-punctuation"]
    result = run_cli("tokenize", corpus_directory / "multi30k/raw/val.en", *options)
    assert result.stdout == (corpus_directory / "multi30k/tok/val.en").read_text(encoding="utf-8")


@pytest.mark.parametrize("word", ["zebra ", "縞馬"])
def test_learn_uses_lines_over_32768_bytes(tmp_path, word):
    (tmp_path / "text").write_text("a dog runs\n" + word * 20_000 + "\n", encoding="utf-8")
    run(["tokenize", str(tmp_path / "text"), "--learn", str(tmp_path / "model"), "--vocab-size", "300"])
    assert word.strip() in [piece.lstrip("▁") for piece in SubwordTokenizer.load(tmp_path / "model").get_vocabulary()]
