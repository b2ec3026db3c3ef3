import pytest

from mmtk.errors import MmtkError
from mmtk.text.word_list import parse_word_list

COUNTS = {"Smith": 1200, "de Niro": 3, "Lee": 40}


@pytest.mark.parametrize(
    ("text", "extra_counts"),
    [
        ("Smith\t1200\n\nde Niro\t3\t\n\t\nLee\t40 ", {}),
        ("word\tcount\nSmith\t1,200\nde Niro\t3\nLee\t40", {}),
        ("Surnames\n\nname\tcount\nSmith,1200\nde Niro,3\nLee,40,", {"Surnames": 3}),
        ("Jones\n  1,200 Smith\n      3 de Niro\n     40 Lee", {"Jones": 3}),
        ('"Smith","1,200"\n"de Niro";"3"\n# rare\n"Lee",40', {}),
        ("count,name\n1200,Smith\n3,de Niro\n40,Lee", {"count,name": 3}),
        ("Smith 1000\nSmith\t200\n3 de Niro\nLee 40", {}),
        ("Smith 1,200\nde Niro\u30003\nLee，40", {}),
        ("Smith;1 200\nde Niro;3\nLee;40\nApollo 11\t1\u202f000", {"Apollo 11": 1000}),
    ],
)
def test_parse_word_list_accepts_common_layouts(text, extra_counts):
    assert parse_word_list(text.split("\n"), "list") == COUNTS | extra_counts


def test_parse_word_list_counts_lines_without_counts():
    assert parse_word_list(["Lee", "Kim", "Lee"], "list") == {"Lee": 2, "Kim": 1}


def test_parse_word_list_rejects_invalid_count_after_header():
    with pytest.raises(MmtkError, match="line 2"):
        parse_word_list(["word\tcount", "a\tn/a", "b\t1", "c\t2", "d\t3"], "list")


def test_counts_need_tab_keeps_numbers_in_words():
    lines = ["Route 66", '"Smith, Jr."', "10,000", "red\t5"]
    assert list(parse_word_list(lines, "list", counts_need_tab=True)) == ["Route 66", "Smith, Jr.", "10,000", "red"]


@pytest.mark.parametrize(
    "lines",
    [
        *([], ["smith", "john\tジョン"], ["a\t1\t2"], ["smith\t1.200"], ["a\rb"], ["red, green"], ["0,a,7", "1,b,9"]),
        *(["SMITH 1.006 1.006 1"], ["1 Smith 2,442", "2 Lee 900"], ["Births", "Mary,F,7065", "Anna,F,2604"]),
    ],
)
def test_parse_word_list_rejects_invalid_input(lines):
    with pytest.raises(MmtkError, match=r"^list"):
        parse_word_list(lines, "list")
