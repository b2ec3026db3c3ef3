import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmtk.text import batch_tokenizer, line_filter
from mmtk.text.batch_tokenizer import BatchTokenizer
from mmtk.text.native import load_native_text
from mmtk.text.ragged_array import RaggedArray
from mmtk.text.sentence_processor import clean_source, remove_invalid_characters
from mmtk.text.sentence_splitter import split_sentences
from mmtk.text.subword_tokenizer import EOS, SubwordTokenizer

CORPUS = ["a dog runs.", "犬が走る。", "ein\u00a0Hund läuft\t!"] * 5
LINES = st.lists(st.text("a dog runs.犬が。ä😀\u00a0\u2581\u0301\t\n", max_size=12), max_size=8)
requires_native = pytest.mark.skipif(load_native_text() is None, reason="the native text module is not built")


@pytest.fixture(scope="module", params=["subwords", "words", "characters"])
def subwords(request):
    return SubwordTokenizer.train(CORPUS, 320, units=request.param)


@pytest.fixture(scope="module", params=[pytest.param("native", marks=requires_native), "python"])
def tokenizer(request, subwords):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "python":
            patch.setattr(batch_tokenizer, "load_native_text", lambda: None)
        return BatchTokenizer(subwords)


def encode_with_sentencepiece(subwords, lines):
    return [[*token_ids, EOS] for token_ids in subwords.encode(lines)]


@settings(deadline=None, max_examples=50)
@given(LINES)
def test_encode_matches_sentencepiece(subwords, tokenizer, lines):
    assert tokenizer.encode(lines).to_lists() == encode_with_sentencepiece(subwords, lines)


@settings(deadline=None, max_examples=50)
@given(LINES)
def test_decode_matches_sentencepiece(subwords, tokenizer, lines):
    token_ids = subwords.encode(lines)
    actual = tokenizer.decode(RaggedArray.from_lists(token_ids), np.arange(len(lines))[::-1])
    assert actual == [remove_invalid_characters(text).strip() for text in subwords.decode(token_ids)][::-1]


def test_decode_yields_valid_text_for_any_bytes(subwords, tokenizer):
    vocabulary = subwords.get_vocabulary()
    expected_by_bytes = {
        b"a\x00b\x1b\x7f": "ab",
        b"a\xe3\x81b\xff": "ab",
        b"a\rb\tc\nd": "a b c d",
        "\ufeffa\x9b\ufffd\u2028b\x85".encode(): "a b",
        "犬😀\u200c".encode(): "犬😀\u200c",
    }
    token_ids = RaggedArray.from_lists(
        [[vocabulary.index(f"<0x{byte:02X}>") for byte in text] for text in expected_by_bytes]
    )
    assert tokenizer.decode(token_ids, np.arange(len(expected_by_bytes))) == list(expected_by_bytes.values())


def test_decode_removes_control_characters_of_learned_pieces():
    subwords = SubwordTokenizer.train(["a\x1b\x9b b\ufffd"] * 5, 300)
    token_ids = RaggedArray.from_lists(subwords.encode(["a\x1b\x9b b\ufffd"]))
    assert BatchTokenizer(subwords).decode(token_ids, np.arange(1)) == ["a b"]


def test_large_batch_round_trips(subwords, tokenizer):
    lines = [f"a dog{' runs' * (index % 7)}{f' {index}' * (index % 2)}" for index in range(3000)]
    token_ids = tokenizer.encode(lines)
    assert token_ids.to_lists() == encode_with_sentencepiece(subwords, lines)
    assert tokenizer.decode(token_ids.drop_last_of_each(), np.arange(len(lines))) == lines


@requires_native
def test_word_cache_encodes_each_word_once_until_it_is_full(monkeypatch):
    subwords, encoded_words = SubwordTokenizer.train(CORPUS, 320), []
    encode_in_chunks = subwords.encode_in_chunks
    monkeypatch.setattr(
        subwords, "encode_in_chunks", lambda words: encoded_words.extend(words) or encode_in_chunks(words)
    )
    monkeypatch.setattr(batch_tokenizer, "_WORD_CACHE_BYTES", 10_000)
    tokenizer = BatchTokenizer(subwords)
    for lines in (["a dog", "a a"], ["dog runs"], ["x" * 10_000], ["a"]):
        tokenizer.encode(lines)
    assert encoded_words == ["a", "dog", "runs", "x" * 10_000, "a"]


@requires_native
def test_word_cache_recovers_from_failed_call():
    subwords = SubwordTokenizer.train(CORPUS, 320)
    tokenizer = BatchTokenizer(subwords)
    with pytest.raises(TypeError, match="expected str, got NoneType"):
        tokenizer.encode(["a dog"] * 2000 + [None])
    assert tokenizer.encode(["runs a"]).to_lists() == encode_with_sentencepiece(subwords, ["runs a"])


@requires_native
def test_line_filter_skips_only_clean_single_sentences():
    plain = ["A dog runs.", "a dog runs .", "Läuft er?!", "Собака бежит.", "犬が走る。"]
    irregular = ["", " a", "a ", "a  b", "a\tb", "a\u00a0b", "e\u0301", "\u200ba", "A. B", "犬？猫", "कुत्ता। बिल्ली"]
    assert line_filter.find_irregular_lines(plain + irregular) == list(range(len(plain), len(plain + irregular)))


def test_line_filter_knows_every_terminator_of_the_segmenter():
    characters = (chr(code) for first, last in line_filter._NFC_STABLE_RANGES for code in range(first, last + 1))
    terminators = {mark for mark in characters if len(split_sentences(f"A dog runs{mark} The man sits", "en")) > 1}
    assert terminators == set(line_filter._TERMINATORS)


def test_line_filter_ranges_are_unchanged_by_clean_source():
    characters = [chr(code) for first, last in line_filter._NFC_STABLE_RANGES for code in range(first, last + 1)]
    assert list(map(clean_source, characters)) == characters
    assert not any(map(unicodedata.combining, characters))
    decompositions = (unicodedata.decomposition(chr(code)).split() for code in range(0x20000))
    second_halves = {chr(int(pair[1], 16)) for pair in decompositions if len(pair) == 2 and pair[0][0] != "<"}
    assert not second_halves & set(characters)
