import pytest

from mmtk.errors import MmtkError
from mmtk.text.subword_tokenizer import SubwordTokenizer


@pytest.fixture(scope="module")
def subwords():
    return SubwordTokenizer.train(["a dog runs", "犬が走る"] * 5, 300)


def test_decode_inverts_encode(subwords):
    lines = [
        "１２（３）ｶﾞ",
        "",
        "a  b\tc\u00a0d",
        "dog &apos;s .",
        "e\u0301 \u2581 😀",
        "<s> </s> <0x41>",
        "a\u2028b\rc",
    ]
    assert subwords.decode(subwords.encode(lines)) == lines
    assert subwords.decode(subwords.encode_as_pieces(lines)) == lines


def test_character_tokenizer_round_trips_unseen_space():
    tokenizer = SubwordTokenizer.train(["ice", "cream"], 300, units="characters")
    assert tokenizer.decode(tokenizer.encode(["ice cream\u2581"])) == ["ice cream\u2581"]


def test_decode_replaces_newline_byte_with_space(subwords):
    assert subwords.decode([["▁a", "<0x0A>", "a"]]) == ["a a"]


def test_train_rejects_large_alphabet_unless_grow_is_set():
    lines = ["".join(map(chr, range(0x4E00, 0x4F00)))]
    with pytest.raises(MmtkError, match=r"--vocab-size \d+ or more"):
        SubwordTokenizer.train(lines, 300)
    assert len(SubwordTokenizer.train(lines, 300, grow=True)) > 516


def test_train_samples_whole_corpus_and_both_sides(monkeypatch):
    monkeypatch.setattr("mmtk.text.subword_tokenizer._MAX_TRAINING_CHARACTERS", 2000)
    lines = ["first", "erste"] * 5000 + ["last", "letzte"] * 5000
    assert {"▁first", "▁erste", "▁last", "▁letzte"} <= set(SubwordTokenizer.train(lines, 400).get_vocabulary())
