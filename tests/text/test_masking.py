from unittest import mock

import pytest

from mmtk.text import masking
from mmtk.text.masking import WordMasker, WordSet
from mmtk.text.subword_tokenizer import SubwordTokenizer


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("A light blue, LIGHT bluebird", ["light", "light blue", "blue"], ["light blue", "LIGHT"]),
        ("İstanbul ΟΔΟΣ cat", ["istanbul", "οδος", "cat"], ["İstanbul", "ΟΔΟΣ", "cat"]),
        ("赤いTシャツとred帽子とbred", ["tシャツ", "red", "帽子"], ["Tシャツ", "red", "帽子"]),
        ("c++ and c+", ["c++", "andy"], ["c++"]),
    ],
)
def test_word_set_finds_longest_whole_words(text, words, expected):
    assert [text[start:end] for start, end in WordSet(words).find_spans(text)] == expected


def test_word_set_lookups_do_not_grow_with_word_count():
    def count_lookups(word_count):
        words = WordSet(f"{'abcdefghijklmnopqrstuvwxyz'[index % 26]}{index:06}" for index in range(word_count))
        words._words = mock.MagicMock(wraps=words._words)
        list(words.find_spans("a man in a blue shirt is standing on a ladder"))
        return words._words.__contains__.call_count

    assert count_lookups(63_000) == count_lookups(26) == 11


@pytest.mark.parametrize("collection", [list, tuple, set, dict.fromkeys])
def test_masker_builds_word_set_once_for_equal_words(collection, monkeypatch):
    built = []
    monkeypatch.setattr(masking, "WordSet", built.append)
    masker = WordMasker(SubwordTokenizer.train(["a dog"], 300))
    for words in (["a"], ["a"], ["dog"]):
        masker.get_word_set(collection(words))
    assert list(map(list, built)) == [["a"], ["dog"]]


def test_masker_notices_modified_list():
    masker, words = WordMasker(SubwordTokenizer.train(["a dog"], 300)), ["a"]
    masker.get_word_set(words)
    words[0] = "dog"
    assert list(masker.get_word_set(words).find_spans("a dog")) == [(2, 5)]
