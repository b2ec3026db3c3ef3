import pytest

from mmtk.corpus.lines import read_lines
from mmtk.filtering.transliterations import compute_letter_distance

TRANSLITERATED = [
    ("computer", "コンピューター"),
    ("knife", "ナイフ"),
    ("Ｌｉｇｈｔ", "ﾗｲﾄ"),
    ("network administrator", "ネットワーク・アドミニストレータ"),
    ("Jürgen", "ユルゲン"),
]
TRANSLATED = [
    ("scalpel", "メス"),
    ("bread", "パン"),
    ("personal computer", "パソコン"),
    ("video card", "サウンドカード"),
]
OTHER_SCRIPTS = [
    ("sushi", "すし"),
    ("data", "データ化"),
    ("データ", "データ"),
    ("-", "ー"),
    ("", "ア"),
    ("a" * 300, "ア"),
]


@pytest.mark.parametrize("order", [1, -1])
def test_filter_keeps_only_transliterations_in_either_direction(run_filter, order):
    pairs = [pair[::order] for pair in TRANSLITERATED + TRANSLATED + OTHER_SCRIPTS]
    assert run_filter(pairs, transliterations=True) == pairs[: len(TRANSLITERATED)]
    assert run_filter.report.dropped == {
        "not katakana and Latin": len(OTHER_SCRIPTS),
        "not alike": len(TRANSLATED),
    }


def test_max_distance_applies_letter_distance(run_filter):
    assert [compute_letter_distance("メス", word) for word in ("MESU", "mesa", "mes", "scalpel")] == [0, 2, 1, 9]
    pairs = [("scalpel", "メス"), ("pillbox", "トーチカ")]
    assert run_filter(pairs, transliterations=True, max_distance=9) == pairs[:1]
    assert run_filter(pairs, transliterations=True, max_distance=8) == []


def test_min_similarity_overrides_threshold(run_filter):
    assert run_filter(TRANSLATED, transliterations=True, min_similarity=0) == TRANSLATED


def test_filter_keeps_real_names_and_drops_mismatched_ones(run_filter, corpus_directory):
    names = [tuple(line.split("\t")) for line in read_lines(corpus_directory / "katakana/names/dev.tsv")]
    assert len(run_filter(names, transliterations=True)) > 0.9 * len(names)
    mismatched = [(names[index - 1][0], katakana) for index, (_, katakana) in enumerate(names)]
    assert len(run_filter(mismatched, transliterations=True)) < 0.02 * len(names)
