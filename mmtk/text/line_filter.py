"""Finds the few lines of a batch that need per-line work in Python: normalization, or sentence segmentation."""

from collections.abc import Sequence

import numpy as np

from mmtk.text.native import load_native_text

_PLAIN, _SPACE, _TERMINATOR, _IRREGULAR = range(4)  # CharacterClass in csrc/text/native_text.cpp
# Inclusive code point ranges without whitespace that NFC never changes, in any order: Latin, Greek, Cyrillic,
# general punctuation, CJK punctuation, kana, CJK ideographs, Hangul syllables and fullwidth forms.
_NFC_STABLE_RANGES = [
    (0x21, 0x7E), (0xA1, 0x2FF), (0x388, 0x482), (0x48A, 0x52F), (0x1E00, 0x1EFF), (0x2010, 0x2027),
    (0x3001, 0x3029), (0x3041, 0x3096), (0x30A1, 0x30FF), (0x4E00, 0x9FFF), (0xAC00, 0xD7A3), (0xFF01, 0xFF9F),
]  # fmt: skip
_TERMINATORS = ".!?․。．！？｡"  # those within these ranges at which the segmenter can end a sentence


def _build_character_classes() -> np.ndarray:
    classes = np.full(0x10000, _IRREGULAR, np.uint8)
    for first, last in _NFC_STABLE_RANGES:
        classes[first : last + 1] = _PLAIN
    classes[list(map(ord, _TERMINATORS))] = _TERMINATOR
    classes[ord(" ")] = _SPACE
    return classes


_CHARACTER_CLASSES = _build_character_classes()


def find_irregular_lines(lines: list[str]) -> Sequence[int]:
    """Ascending indices that include every line that is empty, that `clean_source` changes, or that has text after
    a sentence terminator."""
    native = load_native_text()
    return native.find_irregular_lines(lines, _CHARACTER_CLASSES) if native else range(len(lines))
