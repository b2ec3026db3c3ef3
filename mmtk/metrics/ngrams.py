"""Vectorized counting of the n-grams that hypotheses share with their references."""

from typing import NamedTuple

import numpy as np

# Two ids are packed into one int64 for sorting and searching, the first in the high bits.
_ID_BITS = 31
_ID_MASK = (1 << _ID_BITS) - 1


class Symbols(NamedTuple):
    """Packed sentences, with an id for each word or character."""

    ids: np.ndarray  # from 0 to under 2**31
    lengths: np.ndarray  # [sentences]

    def count_ngrams(self, max_order: int) -> np.ndarray:
        """Returns [sentences, max_order]."""
        return np.maximum(self.lengths[:, None] - np.arange(max_order), 0)


class _TrieLevel(NamedTuple):
    keys: np.ndarray  # sorted keys of each group's distinct n-grams; an n-gram's index is its id
    max_counts: np.ndarray  # the maximum count in any one reference of the group


class NgramIndex:
    """A trie, stored by level: an n-gram's key packs the id of its first n - 1 symbols with its last symbol.

    References are grouped. The id of the empty n-gram is the group index, so nothing matches across groups.
    """

    def __init__(self, references: Symbols, groups: np.ndarray, max_order: int) -> None:
        sentences, is_last = _locate_symbols(references)
        positions, ids = np.arange(len(sentences)), groups[sentences]
        self._levels = []
        for _ in range(max_order):
            keys, ids = np.unique(ids << _ID_BITS | references.ids[positions], return_inverse=True)
            _, ngrams, counts = _count_by_sentence(sentences[positions], ids)
            max_counts = np.zeros_like(keys)
            np.maximum.at(max_counts, ngrams, counts)
            self._levels.append(_TrieLevel(keys, max_counts))
            has_next = ~is_last[positions]
            positions, ids = positions[has_next] + 1, ids[has_next]

    def count_matches(self, hypotheses: Symbols, groups: np.ndarray) -> np.ndarray:
        """Returns clipped match counts [hypotheses, max_order], each hypothesis against its group."""
        sentences, is_last = _locate_symbols(hypotheses)
        positions, ids = np.arange(len(sentences)), groups[sentences]
        matches = np.zeros((len(groups), len(self._levels)), np.int64)
        for column, (keys, max_counts) in zip(matches.T, self._levels, strict=True):
            if not len(keys):
                break
            queries = ids << _ID_BITS | hypotheses.ids[positions]
            ids = np.searchsorted(keys[:-1], queries)  # the result is always a valid index
            hits = np.flatnonzero(keys[ids] == queries)
            positions, ids = positions[hits], ids[hits]
            rows, ngrams, counts = _count_by_sentence(sentences[positions], ids)
            column[:] = np.bincount(rows, np.minimum(counts, max_counts[ngrams]), minlength=len(column))
            has_next = ~is_last[positions]
            positions, ids = positions[has_next] + 1, ids[has_next]
        return matches


def _locate_symbols(text: Symbols) -> tuple[np.ndarray, np.ndarray]:
    """Returns each symbol's sentence index and whether it ends the sentence, both [symbols]."""
    sentences = np.repeat(np.arange(len(text.lengths)), text.lengths)
    return sentences, np.diff(sentences, append=-1) != 0


def _count_by_sentence(sentences: np.ndarray, ngrams: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the sentence index, n-gram id and count of each distinct (sentence, n-gram) pair."""
    pairs, counts = np.unique(sentences << _ID_BITS | ngrams, return_counts=True)
    return pairs >> _ID_BITS, pairs & _ID_MASK, counts
