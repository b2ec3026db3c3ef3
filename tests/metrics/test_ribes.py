"""Compares RIBES with a direct implementation of its definition, on seeded random sentences."""

import math
import random
from itertools import combinations
from statistics import fmean

import pytest

from mmtk import score
from mmtk.metrics import Scorer, Settings, ribes_alignment


def align_by_definition(hypothesis, reference):
    def find_starts(ngram, words):
        return [start for start in range(len(words)) if words[start : start + len(ngram)] == ngram]

    for index in range(len(hypothesis)):
        spans = [span for n in range(len(hypothesis)) for span in ((index - n, index), (index, index + n))]
        for first, last in spans:
            if first >= 0 and last < len(hypothesis):
                ngram = hypothesis[first : last + 1]
                if len(find_starts(ngram, hypothesis)) == len(find_starts(ngram, reference)) == 1:
                    yield find_starts(ngram, reference)[0] + index - first
                    break


def score_by_definition(hypothesis, reference, alpha, beta):
    hypothesis, reference = hypothesis.lower().split(), reference.lower().split()
    positions = list(align_by_definition(hypothesis, reference))
    if len(positions) < 2 and not len(positions) == len(reference) == 1:
        return 0
    kendall = fmean([earlier < later for earlier, later in combinations(positions, 2)] or [1])
    brevity = min(1, math.exp(1 - len(reference) / len(hypothesis)))
    return kendall * (len(positions) / len(hypothesis)) ** alpha * brevity**beta


def make_sentences(seed, count=300, min_length=0):
    """The vocabulary is small, so that most words need context to align."""
    rng = random.Random(seed)
    return [" ".join(rng.choices("abAcdefg"[: 1 + index % 8], k=rng.randint(min_length, 12))) for index in range(count)]


def score_sentences(hypotheses, references, **settings):
    return [result.score for result in Scorer(references, "ribes", Settings(**settings)).sentences(hypotheses)]


@pytest.fixture(params=["search", "automaton"])
def alignment_method(request, monkeypatch):
    if request.param == "automaton":
        monkeypatch.setattr(ribes_alignment, "_MAX_DIRECT_SEARCH_WORDS", 0)


def test_align_words_matches_definition(alignment_method):
    for hypothesis, reference in zip(*(map(str.split, make_sentences(seed, 2000)) for seed in (0, 1)), strict=True):
        assert ribes_alignment.align_words(hypothesis, reference) == list(align_by_definition(hypothesis, reference))


@pytest.mark.parametrize(("file_count", "alpha", "beta"), [(1, 0.25, 0.10), (3, 0.25, 0.10), (2, 1.5, 0.7)])
def test_ribes_matches_definition(file_count, alpha, beta):
    hypotheses, references = make_sentences(0), [make_sentences(1 + file, min_length=1) for file in range(file_count)]
    expected = [
        max(score_by_definition(hypothesis, reference, alpha, beta) for reference in row)
        for hypothesis, *row in zip(hypotheses, *references, strict=True)
    ]
    assert len(set(expected)) > 50
    settings = {"ribes_alpha": alpha, "ribes_beta": beta}
    assert score_sentences(hypotheses, references, **settings) == pytest.approx(expected)
    assert score(hypotheses, references, "ribes", **settings).score == pytest.approx(fmean(expected))


def test_ribes_is_invariant_to_word_renaming():
    hypotheses, references = make_sentences(0), make_sentences(1)
    scores = score_sentences(hypotheses, references)
    assert all(0 <= result <= 1 for result in scores)
    renamed = ([line.upper().replace("B", "other") for line in lines] for lines in (hypotheses, references))
    assert score_sentences(*renamed) == scores


def test_ribes_is_maximum_over_references():
    hypotheses, first, second = map(make_sentences, range(3))
    single_scores = score_sentences(hypotheses, first), score_sentences(hypotheses, second)
    assert (
        score_sentences(hypotheses, [first, second])
        == score_sentences(hypotheses, [second, first])
        == list(map(max, *single_scores))
    )


def test_ribes_of_permutation_and_its_reverse_sum_to_one(alignment_method):
    rng = random.Random(0)
    orders = [rng.sample(range(length), length) for length in range(2, 60)]
    references, shuffled, backwards = (
        [" ".join(map(str, arrange(order))) for order in orders] for arrange in (sorted, list, reversed)
    )
    assert set(score_sentences(references, references)) == {1}
    sums = map(sum, zip(score_sentences(shuffled, references), score_sentences(backwards, references), strict=True))
    assert list(sums) == pytest.approx([1] * len(orders))


def test_align_words_handles_long_repetitive_line():
    assert ribes_alignment.align_words(["a"] * 20_000, ["a"] * 20_000) == [0, 19_999]
