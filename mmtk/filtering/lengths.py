"""Sentence lengths that are comparable across languages."""

from collections.abc import Callable
from functools import cache, lru_cache

from mmtk.filtering.settings import LengthUnit
from mmtk.text.scripts import has_unspaced_script, is_segmented
from mmtk.text.word_tokenizer import build_word_tokenizer

_get_tokenizer = cache(build_word_tokenizer)


def count_words(text: str) -> int:
    """Counts space-separated words. Unsegmented Japanese is tokenized as by `mmtk tokenize --lang ja`."""
    if not has_unspaced_script(text):
        return len(text.split())
    return _count_japanese_words(text)


LENGTH_FUNCTIONS: dict[LengthUnit, Callable[[str], int]] = {
    "words": count_words,
    "characters": lambda text: len(text.strip()),
}


@lru_cache(maxsize=4)  # each length rule, and then joining, measures the same record
def _count_japanese_words(text: str) -> int:
    chunks = text.split()
    if is_segmented(text):
        return len(chunks)
    japanese = list(filter(has_unspaced_script, chunks))
    return len(chunks) - len(japanese) + len(_get_tokenizer("ja")(" ".join(japanese)).split())
