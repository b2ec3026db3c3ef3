"""Readings of kanji, from pykakasi's dictionary.

Its converter is not used, because it drops or repeats the characters around those that it does not know.
"""

import gc
import re
from functools import cache, lru_cache
from typing import Any

from mmtk.process import owns_process
from mmtk.text.scripts import KANJI

_NEXT_KANJI = re.compile(f"[々{KANJI}]")
_VARIATION_SELECTOR = re.compile(f"(?<=[{KANJI}])[\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_MAX_WORD_LENGTH = 16
_LOOKUP_CACHE_SIZE = 1 << 14


def to_kana(text: str) -> str:
    """Replaces each word that starts with a kanji by its reading. Unknown kanji are unchanged."""
    text = _VARIATION_SELECTOR.sub("", text)
    chunks = []
    position = 0
    while kanji := _NEXT_KANJI.search(text, position):
        start = kanji.start()
        if kanji[0] == "々" and start > 0 and text[start - 1] != "々":  # the dictionary lacks this doubled word
            reading, length = _find_reading(text[start - 1])[0], 1
        else:
            reading, length = _find_reading(text[start : start + _get_max_word_length(text[start : start + 2])])
        chunks += [text[position:start], reading or kanji[0]]
        position = start + max(length, 1)
    return "".join([*chunks, text[position:]])


@lru_cache(_LOOKUP_CACHE_SIZE)
def _get_max_word_length(prefix: str) -> int:
    """The maximum length of a dictionary word that starts with the two characters of `prefix`."""
    prefix = _load_dictionaries()[0].convert(prefix)
    return _get_max_lengths_by_prefix(prefix[0]).get(prefix, 1)


@cache
def _get_max_lengths_by_prefix(kanji: str) -> dict[str, int]:
    words = sorted(_load_dictionaries()[1].load(kanji) or (), key=len)
    return {word[:2]: min(len(word), _MAX_WORD_LENGTH) for word in words}


@lru_cache(_LOOKUP_CACHE_SIZE)
def _find_reading(text: str) -> tuple[str, int]:
    """The reading and length of the longest word that `text` starts with."""
    variants, dictionary = _load_dictionaries()
    text = variants.convert(text)
    words = dictionary.load(text[0]) or {}
    for length in range(len(text), 0, -1):
        for reading, required_context in words.get(text[:length], ()):
            if required_context is None:
                return reading, length
    return "", 0


@cache
def _load_dictionaries() -> tuple[Any, Any]:
    """The kanji variant table, and words by first kanji. Loaded lazily, so kana-only input never loads them."""
    from pykakasi.kanji import Itaiji, Kanwa

    if not owns_process():
        return Itaiji(), Kanwa()
    gc.disable()  # garbage collection while a million small objects are allocated doubles the load time
    try:
        return Itaiji(), Kanwa()
    finally:
        gc.freeze()  # otherwise the next collection would traverse them all
        gc.enable()
