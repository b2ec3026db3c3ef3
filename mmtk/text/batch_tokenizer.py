"""Converts between lines and flat arrays of token ids, holding the GIL only briefly."""

import threading
from functools import cached_property
from typing import Any

import numpy as np

from mmtk.text.native import load_native_text
from mmtk.text.ragged_array import RaggedArray
from mmtk.text.sentence_processor import remove_invalid_characters
from mmtk.text.subword_tokenizer import EOS, SPACE_MARK, SubwordTokenizer

_WORD_CACHE_BYTES = 32 << 20


class BatchTokenizer:
    """One thread may encode while another decodes."""

    def __init__(self, subwords: SubwordTokenizer) -> None:
        self._subwords, self._native, self._cache_lock = subwords, load_native_text(), threading.Lock()

    def encode(self, lines: list[str]) -> RaggedArray:
        """Each sequence ends in EOS. Where BPE encodes word by word, sentencepiece sees each distinct word once."""
        if self._word_cache is None:
            return self._encode_uncached(lines).append_to_each(EOS)
        with self._cache_lock:
            return RaggedArray(*self._word_cache.encode(lines, self._encode_words, EOS))

    def decode(self, token_ids: RaggedArray, indices: np.ndarray) -> list[str]:
        """The text of the sequences at `indices`, without invalid characters or surrounding whitespace."""
        if self._token_table is None:
            return self._decode_with_sentencepiece(token_ids.select(indices))
        starts, lengths = token_ids.starts[indices], token_ids.lengths[indices]
        texts, skipped = self._token_table.decode(token_ids.values, starts, lengths)
        if skipped:
            decoded = self._decode_with_sentencepiece(token_ids.select(indices[skipped]))
            for index, text in zip(skipped, decoded, strict=True):
                texts[index] = text
        return texts

    @cached_property
    def _word_cache(self) -> Any:
        return self._native.WordCache(_WORD_CACHE_BYTES) if self._native and self._subwords.encodes_by_word else None

    @cached_property
    def _token_table(self) -> Any:
        if not self._native or self._subwords.has_custom_rules:
            return None
        text_pieces = self._subwords.get_text_pieces()
        texts = [
            piece.replace(SPACE_MARK, " ")
            if piece in text_pieces and piece.isprintable() and piece == remove_invalid_characters(piece)
            else None
            for piece in self._subwords.get_vocabulary()
        ]
        return self._native.TokenTable(texts)

    def _encode_uncached(self, lines: list[str]) -> RaggedArray:
        return RaggedArray.concatenate(list(map(RaggedArray.from_lists, self._subwords.encode_in_chunks(lines))))

    def _encode_words(self, words: list[str]) -> tuple[np.ndarray, np.ndarray]:
        token_ids = self._encode_uncached(words)
        if "" in words:  # between two spaces, or beside a space at an end of the line; it encodes as one space
            index, space_id = words.index(""), self._subwords.get_vocabulary().index(SPACE_MARK)
            token_ids.lengths[index] = 1
            return np.insert(token_ids.values, token_ids.starts[index], space_id), token_ids.lengths
        return token_ids.values, token_ids.lengths

    def _decode_with_sentencepiece(self, token_ids: RaggedArray) -> list[str]:
        return [remove_invalid_characters(text).strip() for text in self._subwords.decode(token_ids.to_lists())]
