import pytest

from mmtk.errors import MmtkError
from mmtk.filtering.lengths import count_words


def test_dedupe_keeps_first_of_identical_records(run_filter):
    records = [
        {"src": "a", "tgt": "läuft", "id": 1},
        {"src": "a", "tgt": "la\u0308uft", "id": 2},
        {"src": "A", "tgt": "läuft"},
        {"src": "al", "tgt": "äuft"},
        {"src": "a", "tgt": "läuft", "image": "/a.jpg"},
    ]
    assert run_filter(records, dedupe=True) == [records[0], *records[2:]]


@pytest.mark.parametrize(
    ("record", "is_kept"),
    [
        ({"src": "it &apos;s a &quot; dog &quot; .", "tgt": "x"}, False),
        ({"src": "x", "tgt": "ｲﾇ が 3 匹 。"}, False),
        ({"src": "イヌが３匹。"}, False),
        ({"src": "x", "image": "/test.jpg"}, False),
        ({"src": "♪ ?"}, False),
        ({"src": "It's a cat.", "tgt": "イヌが４匹。"}, True),
        ({"src": "", "tgt": "..."}, True),
        ({"src": "किताबों"}, True),
    ],
)
def test_exclude_ignores_tokenization(run_filter, write_records, tmp_path, record, is_kept):
    first = write_records(tmp_path / "a", [{"src": "It’s a “Dog”.", "tgt": "イヌが３匹。", "image": "/test.jpg"}])
    second = write_records(tmp_path / "b", [{"src": "", "tgt": "♪"}, {"src": "!", "tgt": "किताब"}])
    assert run_filter([record], exclude=(first, second)) == [record] * is_kept


def test_exclude_rejects_records_with_unknown_keys(run_filter, write_records, tmp_path):
    with pytest.raises(MmtkError, match='lacks "src"'):
        run_filter([("a", "b")], exclude=(write_records(tmp_path / "a", [{"en": "a"}]),))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("私は犬が好きです。", 7),
        ("私 は 犬 が 好き で す 。", 8),
        ("He was named Sesshu, or 犬", 6),
        (" a\tdog. ", 2),
        ("", 0),
    ],
)
def test_count_words_tokenizes_japanese(text, expected):
    assert count_words(text) == expected


def test_length_limits_are_inclusive_and_apply_to_both_sides(run_filter):
    valid_pair = ("I like dogs.", "私は犬が好きです。")
    pairs = [valid_pair, ("a b", "c d e"), ("a b c", "私は白い犬が好きです。"), ("a b c", "")]
    assert run_filter(pairs, min_length=3, max_length=7) == [valid_pair]
    assert run_filter.report.dropped == {"too short": 2, "too long": 1}
    assert run_filter(pairs, max_ratio=2.5) == pairs[:2]
    assert run_filter(pairs, max_length=5, length_unit="characters") == [pairs[1], pairs[3]]


def test_captions_support_min_length_but_not_max_ratio(run_filter):
    assert run_filter([{"src": "a dog"}, {"src": "dog"}], min_length=2) == [{"src": "a dog"}]
    with pytest.raises(MmtkError, match='line 1: the record has no "tgt"'):
        run_filter([{"src": "a dog"}], max_ratio=2)


def test_hashes_distinguish_strings_with_equal_internal_bytes(run_filter, write_records, tmp_path):
    pairs = [("ok", ""), ("歯", ""), ("", "ok")]
    assert run_filter(pairs, dedupe=True) == pairs
    assert run_filter(pairs, exclude=(write_records(tmp_path / "test", [{"src": "OK!"}]),)) == [("歯", "")]


@pytest.mark.parametrize("record", [{}, {"src": "a}, {b"}, {"src": "a", "notes": [{}, {}]}, {"src": "a\nb\u2028c"}])
def test_filter_writes_one_line_per_record(run_filter, record):
    assert run_filter([{"src": "x"}, record, record]) == [{"src": "x"}, record, record]
