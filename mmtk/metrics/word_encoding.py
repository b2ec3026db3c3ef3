"""Encodes each word as one character, so that fast string routines can compare sentences."""

from collections.abc import Sequence
from itertools import count, repeat


def encode_words_as_characters(hypothesis: Sequence[str], reference: Sequence[str]) -> tuple[str, str]:
    """All words that are not in `reference` map to NUL."""
    characters = dict(zip(reference, map(chr, count(1)), strict=False))
    return "".join(map(characters.get, hypothesis, repeat("\0"))), "".join(map(characters.__getitem__, reference))
