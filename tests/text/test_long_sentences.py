import random

import pytest

from mmtk.text.long_sentences import split_long_sentences


def count_words(spans):
    return [len(span.split()) for span in spans]


def test_split_long_sentences_prefers_clause_boundaries():
    assert split_long_sentences(["a b c, d e, f g h i j k l"], 5, count_words) == ["a b c, d e,", "f g h i j", "k l"]


@pytest.mark.parametrize("seed", range(20))
def test_split_long_sentences_preserves_text_and_bounds_length(seed):
    rng = random.Random(seed)
    line = " ".join(
        "".join(rng.choices("abc犬.,。", [9, 9, 9, 9, 1, 1, 1], k=rng.choice([2, 5, 80]))) for _ in range(50)
    )
    segments = split_long_sentences([line], 20, lambda spans: [len(span.replace(" ", "")) for span in spans])
    assert "".join(segments).replace(" ", "") == line.replace(" ", "")
    assert all(0 < len(segment.replace(" ", "")) <= 30 for segment in segments)
