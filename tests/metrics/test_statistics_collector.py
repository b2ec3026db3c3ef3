"""Compares the statistics of BLEU, chrF and TER with sacreBLEU's."""

import random

import pytest
import sacrebleu
from sacrebleu.metrics.lib_ter import translation_edit_rate

from mmtk.corpus.lines import read_lines
from mmtk.metrics import Scorer, Settings, ter_shifts

FRAGMENTS = [
    *"aab1.,-' ",
    " ",
    " ",
    "\t",
    "\xa0",
    "\n",
    "B",
    "Σ",
    "İ",
    "😀",
    "&amp;",
    "&",
    "lt;",
    "<skipped>",
    "(",
    "٣",
]


@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("file_count", [1, 3])
@pytest.mark.parametrize("metric", ["bleu", "chrf", "ter"])
def test_statistics_match_sacrebleu_on_random_text(metric, file_count, lowercase):
    rng = random.Random(file_count)
    hypotheses, *references = (
        ["".join(rng.choices(FRAGMENTS, k=rng.randrange(25))) for _ in range(200)] for _ in range(1 + file_count)
    )
    reference_metric = {
        "bleu": sacrebleu.BLEU(lowercase, effective_order=True),
        "chrf": sacrebleu.CHRF(lowercase=lowercase),
        "ter": sacrebleu.TER(case_sensitive=not lowercase),
    }[metric]
    scorer = Scorer(references, metric, Settings(lowercase=lowercase, case_sensitive=not lowercase))
    if file_count > 1:  # sacreBLEU takes only None for a missing reference
        references = [[line if line.strip() else None for line in lines] for lines in references]
    assert scorer.collect_statistics(hypotheses).statistics.tolist() == reference_metric._extract_corpus_statistics(
        hypotheses, references
    )
    assert scorer.corpus(hypotheses).score == reference_metric.corpus_score(hypotheses, references).score


@pytest.mark.parametrize("metric", ["bleu", "chrf", "ter"])
@pytest.mark.parametrize(("hypothesis", "reference"), [("", ""), ("a", ""), ("", "a")])
def test_score_matches_sacrebleu_on_empty_lines(metric, hypothesis, reference):
    expected = getattr(sacrebleu, metric.upper())().corpus_score([hypothesis], [[reference]])
    assert Scorer([reference], metric).corpus([hypothesis]).score == expected.score


@pytest.mark.parametrize(
    ("pair_count", "max_length", "vocabulary_size"), [(300, 10, 3), (40, 25, 8), (2, 45, 2), (10, 90, 150)]
)
def test_count_edits_matches_sacrebleu(pair_count, max_length, vocabulary_size):
    rng = random.Random(max_length)
    for _ in range(pair_count):
        sides = [[str(rng.randrange(vocabulary_size)) for _ in range(rng.randint(1, max_length))] for _ in range(2)]
        assert ter_shifts.count_edits(*sides) == translation_edit_rate(*sides)[0]


def test_count_edits_matches_sacrebleu_outside_band(monkeypatch):
    pairs = [([*"abcd"], line) for gap in range(20, 60) for line in ([*"abcd", *"x" * gap], [*"x" * gap, *"cdab"])]
    expected = [translation_edit_rate(*pair)[0] for pair in pairs]
    assert [ter_shifts.count_edits(*pair) for pair in pairs] == expected
    monkeypatch.setattr(ter_shifts, "_BAND_WIDTH", 100)
    assert [ter_shifts.count_edits(*pair) for pair in pairs] != expected


def test_count_edits_matches_sacrebleu_on_real_output(corpus_directory):
    files = [list(read_lines(corpus_directory / "scoring/wmt17" / name))[::30] for name in ("hyp.FBK.de", "ref.de")]
    for hypothesis, reference in zip(*files, strict=True):
        sides = hypothesis.split(), reference.split()
        assert ter_shifts.count_edits(*sides) == translation_edit_rate(*sides)[0]
