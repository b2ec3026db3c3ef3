import pytest

from mmtk.corpus.lines import read_lines
from mmtk.text.scripts import uses_spaces


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Donaudampfschifffahrtsgesellschaft", True),
        ("He was born in the old city of 京都.", True),
        ("개가 달린다.", True),
        ("犬 が 走 る 。", True),
        ("犬が走る。", False),
        ("これは New York Times の記事です。", False),
        ("狗在跑。", False),
    ],
)
def test_uses_spaces_classifies_sentence(text, expected):
    assert uses_spaces(text) is expected


@pytest.mark.parametrize(
    ("name", "expected"), [("kyoto/dev.en", True), ("kyoto/dev.ja", False), ("tanaka/dev.ja", True)]
)
def test_uses_spaces_classifies_real_corpus(corpus_directory, name, expected):
    results = list(map(uses_spaces, read_lines(corpus_directory / "enja" / name)))
    assert results.count(expected) > 0.95 * len(results)
