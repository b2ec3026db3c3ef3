import math
import random

import pytest
import sacrebleu
from sacrebleu.significance import PairedTest

from mmtk.metrics import Scorer, segment_statistics


def _add_noise(lines, probability, seed):
    rng = random.Random(seed)
    return [
        " ".join(word if rng.random() > probability else "x" * rng.randint(0, 5) for word in line) for line in lines
    ]


_rng = random.Random(0)
WORDS = [[f"w{_rng.randrange(500)}" for _ in range(_rng.randint(1, 12))] for _ in range(101)]
REFERENCE, BASELINE, SYSTEM, WEAK = (
    _add_noise(WORDS, probability, seed) for seed, probability in enumerate((0, 0.2, 0.18, 0.7))
)


@pytest.mark.parametrize(
    ("metric", "metric_class"), [("bleu", sacrebleu.BLEU), ("chrf", sacrebleu.CHRF), ("ter", sacrebleu.TER)]
)
def test_interval_and_p_value_match_sacrebleu(metric, metric_class, monkeypatch):
    monkeypatch.setattr(segment_statistics, "_SAMPLE_CHUNK_SIZE", 1)
    monkeypatch.setattr(segment_statistics, "SHUFFLES", 2000)
    systems = [("baseline", BASELINE), ("system", SYSTEM)]
    test = PairedTest(systems, {metric: metric_class(references=[REFERENCE])}, None, "ar", 2000, n_ar_confidence=1000)
    _, (baseline, system) = test()[1].values()
    scorer = Scorer(REFERENCE, metric)
    low, high = scorer.interval(BASELINE)
    assert (high - low) / 2 == pytest.approx(baseline.ci, rel=1e-4)
    actual = scorer.p_value(SYSTEM, BASELINE)
    assert 0.01 < actual < 0.99
    if metric == "ter":  # integer edit counts often tie, and sacreBLEU excludes ties
        monkeypatch.setattr(segment_statistics, "_TOLERANCE", -1e-9)
        assert scorer.p_value(SYSTEM, BASELINE) <= system.p_value < actual
    else:
        assert actual == system.p_value


@pytest.mark.parametrize("metric", ["bleu", "chrf", "ter", "ribes", "accuracy", "top-2", "mrr", "cer"])
def test_interval_and_p_value_support_every_metric(metric, monkeypatch):
    monkeypatch.setattr(segment_statistics, "SHUFFLES", 999)
    scorer = Scorer(REFERENCE, metric)
    low, high = scorer.interval(SYSTEM)
    assert low < scorer.corpus(SYSTEM).score < high
    assert Scorer(REFERENCE, metric).interval(SYSTEM) == (low, high)
    assert scorer.p_value(SYSTEM, list(SYSTEM)) == 1
    assert scorer.p_value(SYSTEM, WEAK) == scorer.p_value(WEAK, SYSTEM) == 0.001


def test_accuracy_significance_matches_binomial():
    scorer = Scorer(["a"] * 400, "accuracy")
    system, baseline = ["a"] * 200 + ["b"] * 200, ["b"] * 9 + ["a"] * 194 + ["b"] * 197
    assert scorer.interval(system) == pytest.approx((50 - 4.9, 50 + 4.9), abs=0.6)
    sign_test = 2 * sum(math.comb(12, wins) for wins in range(4)) / 2**12  # 9 lines won, 3 lost
    assert scorer.p_value(system, baseline) == pytest.approx(sign_test, abs=0.01)


def test_scorer_recomputes_mutated_hypotheses():
    scorer, lines = Scorer(["a", "b"], "accuracy"), ["a", "b"]
    assert scorer.corpus(lines).score == 100
    lines[0] = "c"
    assert scorer.corpus(lines).score == 50
