from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmtk.text.sentence_processor import clean_source
from mmtk.text.sentence_splitter import split_sentences

# The boundaries are marked with |.
LINES = {
    "en": [
        "A man is on a bus. |A girl is in a car. |A dog is on a bed.",
        "Is it you? |Yes it is.",
        "A man reads a book. |2 men ride bikes.",
        "Look! |2 men ride bikes. |Why? |3 wheels.",
        "Dr. Smith of the U.S. Army met J. K. Lee at Mt. Fuji.",
        '"Why?" |She paid 3.50 for it... |Fine!',
        "It was left to me. |We went home.",
        "1. Open the box. |2. Close the door.",
        "It runs on Node.JS at https://example.com/a?id=42 today.",
        "a dog runs . |is it you ? |yes it is ! |good .",
        "dr. smith is in the u.s. army .",
        "he says &quot; hi . &quot;",
        "he says &quot; hi . &quot; |she leaves .",
        "the boys &apos; dog runs . |the girls ' cat sits . |the men ' hats fall .",
    ],
    "de": [
        "Er kam am 3. Mai an. |Sie blieb.",
        "Er lebte im 19. Jahrhundert, z. B. in Haus Nr. 5 mit ca. 60 Katzen.",
        "Sie wurde eröffnet. |60 Personen leben dort.",
        "ein hund läuft am 3. mai . |ein mann sitzt .",
    ],
    "ru": ["Мужчина читает книгу. |Женщина поёт."],
    "hi": ["कुत्ता है। |बिल्ली है।"],
    "ja": [
        "犬ですか？|猫です。",
        "「犬だ。」と言う。|1972年に来た。",
        "Dr. Smithは医者です。",
        "私 は 犬 。 |猫 です 。",
    ],
    "pt-BR": ["O Sr. Silva chegou. |Ela saiu."],
}
CASES = [(language, line) for language, lines in LINES.items() for line in lines]


@pytest.mark.parametrize(("language", "line"), [*CASES, *((None, line) for code, line in CASES if code != "pt-BR")])
def test_split_sentences_finds_boundaries(language, line):
    assert split_sentences(line.replace("|", ""), language) == [sentence.strip() for sentence in line.split("|")]


@pytest.mark.parametrize(
    "line",
    [
        'A man holds a 5" nail. |A girl is in a car. |A boy holds a 6" nail.',
        'A sign says "No 5" today. |A sign says "No 6" today.',
        "A man reads a book . |a girl is in a car .",
    ],
)
def test_split_sentences_handles_inch_marks_and_mixed_case(line):
    assert split_sentences(line.replace("|", ""), None) == [sentence.strip() for sentence in line.split("|")]


def test_split_sentences_uses_abbreviations_of_language():
    line = "Er wohnt bei Hr. Meier bzw. Frau Schulz."
    assert split_sentences(line, "de") == [line] != split_sentences(line, "en")


@settings(deadline=None)
@given(
    st.lists(st.sampled_from([*"aBß1犬と.!?。？\"'()「」 😀ŉ", ". ", "&quot;", "&apos;", "am 3. "])).map("".join),
    st.sampled_from([None, "de", "ja", "xx"]),
)
def test_split_sentences_drops_only_spaces(text, language):
    line = clean_source(text)
    sentences = split_sentences(line, language)
    assert all(sentences) and "".join(sentences).replace(" ", "") == line.replace(" ", "")


@pytest.mark.parametrize("unit", ["1. ", "a dog . ", '. " ', "am 3. ", "&quot;. "])
def test_split_sentences_keeps_all_of_a_very_long_line(unit):
    line = (unit * (200_000 // len(unit))).strip()
    assert "".join(split_sentences(line, None)).replace(" ", "") == line.replace(" ", "")


@pytest.mark.parametrize("name", ["raw/val.en", "raw/val.de", "tok/val.en", "tok/val.de"])
def test_split_sentences_separates_joined_multi30k_lines(corpus_directory, name):
    lines = [clean_source(line) for line in (corpus_directory / "multi30k" / name).read_text().splitlines()]
    assert all(split_sentences(line, name[-2:]) == [line] for line in lines)
    pairs = list(map(list, pairwise(line for line in lines if line.endswith("."))))
    assert sum(split_sentences(" ".join(pair), name[-2:]) == pair for pair in pairs) >= 0.995 * len(pairs)
