"""Splits sentences that are longer than a model's training sentences."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

# Boundaries from strongest to weakest; each split is at the end of a match.
_BOUNDARIES = (re.compile(r"[;:,.!?…] |[；：、，。！？]"), re.compile(r" "), re.compile(r".", re.DOTALL))
# A sentence is translated better whole, even if it is somewhat too long.
_LENGTH_TOLERANCE = 1.5

CountTokens = Callable[[Sequence[str]], list[int]]


def split_long_sentences(sentences: Sequence[str], max_length: int, count_tokens: CountTokens) -> list[str]:
    """Splits sentences far over `max_length` tokens at clauses, then words, then characters."""
    segments: list[str] = []
    for sentence, token_count in zip(sentences, count_tokens(sentences), strict=True):
        fits = token_count <= max_length * _LENGTH_TOLERANCE
        segments += [sentence] if fits else _split_text(sentence, max_length, count_tokens, 0)
    return [segment.strip() for segment in segments if segment.strip()]


def _split_text(text: str, max_length: int, count_tokens: CountTokens, level: int) -> list[str]:
    """Splits at the boundaries of `level`, then merges adjacent spans up to `max_length` tokens."""
    ends = [match.end() for match in _BOUNDARIES[level].finditer(text)]
    spans = [text[start:end] for start, end in pairwise([0, *ends, len(text)]) if start < end]
    segments: list[str] = []
    remaining_tokens = 0
    for span, token_count in zip(spans, count_tokens([span.strip() for span in spans]), strict=True):
        if token_count > max_length and level + 1 < len(_BOUNDARIES):
            segments += _split_text(span, max_length, count_tokens, level + 1)
            remaining_tokens = 0
        elif segments and token_count <= remaining_tokens:
            segments[-1] += span
            remaining_tokens -= token_count
        else:
            segments.append(span)
            remaining_tokens = max_length - token_count
    return segments
