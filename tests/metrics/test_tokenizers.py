"""Splitting lines into cached chunks must not change the tokens of sacreBLEU's tokenizers."""

import random

import pytest
import sacrebleu

from mmtk.metrics.tokenizers import load_tokenizer

FRAGMENTS = [*"ab1..,,-'   \t\xa0\nüž×(٣€中中犬の。", "&amp;", "&", "lt;", "<skipped>"]


@pytest.mark.parametrize("name", ["13a", "intl", "zh", "char", "none", "ja-mecab"])
def test_load_tokenizer_matches_sacrebleu(name):
    rng, tokenizer, reference_tokenizer = (
        random.Random(0),
        load_tokenizer(name),
        sacrebleu.BLEU(tokenize=name).tokenizer,
    )
    for _ in range(4000):
        line = "".join(rng.choices(FRAGMENTS, k=rng.randrange(12)))
        assert tokenizer.split(line) == reference_tokenizer(line.rstrip()).split(), line
