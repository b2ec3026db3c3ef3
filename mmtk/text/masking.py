"""Masks source words, so that a model has to use the image."""

import copy
import re
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from mmtk.text.scripts import FIRST_CJK_CHARACTER
from mmtk.text.sentence_processor import clean_source
from mmtk.text.subword_tokenizer import EOS, SPACE_MARK, UNK, SubwordTokenizer

_BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")
_SPACED_LETTER = re.compile(f"[^\\W{FIRST_CJK_CHARACTER}-\U0010ffff]")
_WORD_START, _ANY_START = re.compile(f"(?<!{_SPACED_LETTER.pattern})\\S"), re.compile(r"\S")


class WordSet:
    """Finds words and phrases in a text, ignoring case, in time independent of their number."""

    def __init__(self, words: Iterable[str]) -> None:
        self._words = {_fold_case(clean_source(word)) for word in words} - {""}
        self._lengths: dict[str, list[int]] = {}  # by first character, descending
        for first, length in sorted({(word[0], len(word)) for word in self._words}, reverse=True):
            self._lengths.setdefault(first, []).append(length)
        self._has_unspaced_words = any(max(word) >= FIRST_CJK_CHARACTER for word in self._words)

    def find_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Leftmost longest matches. In a script with spaces, a word does not match within another."""
        text, end = _fold_case(text), 0
        starts = _ANY_START if self._has_unspaced_words and not text.isascii() else _WORD_START
        for start in map(re.Match.start, starts.finditer(text)):
            for length in self._lengths.get(text[start], ()) if start >= end else ():
                word = text[start : start + length]
                if word in self._words and (
                    max(word) >= FIRST_CJK_CHARACTER
                    or (_WORD_START.match(text, start) and not _SPACED_LETTER.match(text, start + length))
                ):
                    yield start, (end := start + len(word))
                    break


class WordMasker:
    """Replaces a word's tokens by UNK, which no text encodes to. Keeps punctuation. Each CJK token is a word."""

    def __init__(self, subwords: SubwordTokenizer) -> None:
        tokens = subwords.get_vocabulary()
        self._token_bytes = [b"" if index <= EOS else _encode_token(token) for index, token in enumerate(tokens)]
        self._is_wordlike = np.array([any(map(str.isalnum, token)) for token in tokens])
        self._is_wordlike[: EOS + 1] = False
        self._starts_word = np.array([token[0] == SPACE_MARK or token[0] >= FIRST_CJK_CHARACTER for token in tokens])
        self._cached_words: tuple[Collection[str], WordSet] | None = None

    def get_word_set(self, words: Collection[str]) -> WordSet:
        """Built again only if `words` differ from the previous call's."""
        cached = self._cached_words
        if not isinstance(words, tuple | frozenset | list | set):
            words = tuple(words)
        if cached is None or not (cached[0] is words or cached[0] == words):
            cached = self._cached_words = copy.copy(words), WordSet(words)  # the caller may modify a list later
        return cached[1]

    def mask_random_words(
        self, token_ids: np.ndarray, probability: np.ndarray | float, rng: np.random.Generator
    ) -> np.ndarray:
        """`token_ids` are concatenated sentences. `probability`, of masking a word, is a scalar or one per token."""
        word_indices = self._starts_word[token_ids].cumsum()
        is_selected = rng.random(word_indices[-1] + 1)[word_indices] < probability
        return np.where(is_selected & self._is_wordlike[token_ids], UNK, token_ids)

    def mask_listed_words(self, token_ids: np.ndarray, words: WordSet) -> np.ndarray:
        """Masks every token of one sentence that overlaps one of `words`, ignoring case."""
        token_bytes = [self._token_bytes[token_id] for token_id in token_ids.tolist()]
        text, ends = b"".join(token_bytes).decode(), np.cumsum(list(map(len, token_bytes)))
        masked = token_ids.copy()
        for span in words.find_spans(text):
            first, last = (len(text[:offset].encode()) for offset in span)
            masked[ends.searchsorted(first, "right") : ends.searchsorted(last) + 1] = UNK
        return masked


def _encode_token(token: str) -> bytes:
    return bytes.fromhex(token[3:5]) if _BYTE_TOKEN.fullmatch(token) else token.replace(SPACE_MARK, " ").encode()


def _fold_case(text: str) -> str:
    """Keeps the length of `text`."""
    return text.replace("İ", "i").lower().replace("ς", "σ")
