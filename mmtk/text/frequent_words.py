"""Selects the entries of a word-level vocabulary."""

import re
from collections import Counter
from collections.abc import Iterable

from mmtk.text.scripts import has_unspaced_script
from mmtk.text.word_tokenizer import build_word_tokenizer

_WORD = re.compile(r"'?\w+|[^\w\s]+")
_MAX_WORD_LENGTH = 40
_MAX_CHARACTERS_PER_SEGMENTED_WORD = 6  # looser than `is_segmented`, so that a very short line stays one entry


def find_frequent_words(lines: Iterable[str]) -> list[str]:
    """Words with a count of 2 or more, most frequent first. One after a space or a line start has a leading space."""
    counts: Counter[str] = Counter()
    tokenize_japanese = None
    for line in lines:
        is_unspaced = len(line) > _MAX_CHARACTERS_PER_SEGMENTED_WORD * (line.count(" ") + 1)
        for run in line.split():
            if not has_unspaced_script(run):
                first, *remaining = _WORD.findall(run)
            elif is_unspaced:
                tokenize_japanese = tokenize_japanese or build_word_tokenizer("ja")
                first, *remaining = tokenize_japanese(run).split() or [run]
            else:
                first, remaining = run, []
            counts.update([" " + first, *remaining])
    return [word for word, count in counts.most_common() if count > 1 and 1 < len(word) <= _MAX_WORD_LENGTH]
