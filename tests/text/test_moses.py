"""Text without combining marks or joiners must be tokenized exactly as sacremoses does."""

import random

import pytest
from sacremoses import MosesTokenizer

from mmtk.corpus.lines import read_lines
from mmtk.text.moses import UnicodeMosesTokenizer

WORDS = "a s I l Mr No Art bzw etc dogs Über ºC ǅ пр li ssa 犬 한 ख़ 1 23 ² DOTMULTI \u0481 %s &apos; &quot; &amp; @-@"
FRAGMENTS = [*WORDS.split(), *".,'" * 4, *'-"`:?$%&(<)„“…', *" " * 30, "\t", "\xa0", "\x01"]


def generate_lines(count):
    rng = random.Random(0)
    return ["".join(rng.choices(FRAGMENTS, k=rng.randint(0, 14))) for _ in range(count)]


def assert_same_tokens(language, escape, lines):
    original, corrected = MosesTokenizer(language), UnicodeMosesTokenizer(language)
    for line in lines:
        assert corrected.tokenize(line, escape=escape) == original.tokenize(line, escape=escape), line


@pytest.mark.parametrize(
    ("language", "escape"), [("en", False), ("en", True), ("de", False), ("fr", True), ("fi", False), ("ru", False)]
)
def test_tokenizer_matches_sacremoses_on_random_lines(language, escape):
    assert_same_tokens(language, escape, generate_lines(500))


@pytest.mark.parametrize(("name", "language"), [("enja/kyoto/dev.en", "en"), ("multi30k/raw/val.de", "de")])
def test_tokenizer_matches_sacremoses_on_real_corpus(corpus_directory, name, language):
    assert_same_tokens(language, True, read_lines(corpus_directory / name))
