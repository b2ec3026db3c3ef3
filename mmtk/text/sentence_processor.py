"""Preprocessing, segmentation and postprocessing for sentence translation models."""

import re
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from mmtk.text.line_filter import find_irregular_lines
from mmtk.text.long_sentences import split_long_sentences
from mmtk.text.normalization import normalize_nfc
from mmtk.text.ragged_array import RaggedArray
from mmtk.text.segments import Encode, SegmentPairs, Segments, replace_slices
from mmtk.text.sentence_splitter import split_sentences

# A letter followed by combining accents or a voicing mark, or a Hangul syllable decomposed into jamo.
_DECOMPOSED = re.compile(".[\u0300-\u036f\u1161-\u11c2\u3099\u309a]+")
_WHITESPACE_CONTROLS = re.compile("[\t-\r\x1c-\x1f\x85\u2028\u2029]")
# Other control characters, a byte order mark, noncharacters, and U+FFFD, which invalid UTF-8 is decoded as.
_INVALID_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\ufeff\ufdd0-\ufdef\ufffd-\uffff]")


def clean_source(line: str) -> str:
    """Normalizes a source line to NFC with single spaces."""
    return " ".join(unicodedata.normalize("NFC", line).split()).strip(" \u200b")


def clean_target(line: str) -> str:
    """Composes the accents of a training target, so that each word has one spelling.

    Nothing else changes: full NFC would also rewrite the ångström sign and the Hindi letters with a nukta.
    """
    if not unicodedata.is_normalized("NFC", line):
        line = _DECOMPOSED.sub(lambda letter: normalize_nfc(letter[0]), line)
    return line.strip()


def remove_invalid_characters(text: str) -> str:
    """Byte tokens can spell anything, but a translation is one line of valid text without control characters."""
    return _INVALID_CHARACTERS.sub("", _WHITESPACE_CONTROLS.sub(" ", text))


@dataclass(frozen=True)
class SentenceProcessor:
    """The text processor of a sentence model. `TransliterationProcessor` has the same methods."""

    max_source_length: int = sys.maxsize  # tokens; a longer line is split
    single_sentences: bool = False  # whether a line of several sentences is split whatever its length
    spaced_target: bool = True
    source_language: str | None = None

    combines_segments = False  # a line's nth hypothesis joins the nth of each segment
    merges_equal_outputs = False
    preprocess_source = staticmethod(clean_source)
    preprocess_target = staticmethod(clean_target)

    def split_lines(self, lines: Sequence[str], encode: Encode) -> Segments:
        """Only irregular and overlong lines cost any work in Python."""
        texts, sentences = list(lines), {}
        for line in find_irregular_lines(texts):
            text = texts[line] = clean_source(texts[line])
            if (self.single_sentences or not text) and len(split := split_sentences(text, self.source_language)) != 1:
                sentences[line] = split
        sources = encode(texts)
        for line in (sources.lengths - 1 > self.max_source_length).nonzero()[0].tolist():
            if line not in sentences:
                sentences[line] = split_sentences(texts[line], self.source_language)
        if not sentences:
            return Segments(texts, sources, np.arange(len(texts)), {})

        def count_tokens(spans: Sequence[str]) -> list[int]:
            return (encode(list(spans)).lengths - 1).tolist()

        segments = {
            line: split_long_sentences(sentences[line], self.max_source_length, count_tokens)
            for line in sorted(sentences)
        }
        segment_counts, is_split = np.ones(len(texts), np.int64), np.zeros(len(texts), bool)
        segment_counts[list(segments)], is_split[list(segments)] = list(map(len, segments.values())), True
        line_indices = np.repeat(np.arange(len(texts)), segment_counts)
        segment_sources = encode(list(chain.from_iterable(segments.values())))
        indices = line_indices.copy()
        indices[is_split[line_indices]] = len(texts) + np.arange(len(segment_sources))
        sources = RaggedArray.concatenate([sources, segment_sources]).select(indices)
        texts = replace_slices(texts, ((line, line + 1, split) for line, split in segments.items()))
        space = " " if self.spaced_target else ""
        separators = {
            line: ["", *[space] * (len(split) - 1), ""] if split else [""]
            for line, split in segments.items()
            if len(split) != 1
        }
        return Segments(texts, sources, line_indices, separators)

    def split_pairs(self, sources: Sequence[str], targets: Sequence[str]) -> SegmentPairs:
        """Each pair stays whole."""
        return sources, targets, list(range(len(sources)))

    def split_target_words(self, text: str, separators: list[str]) -> list[str]:
        """A prefix belongs to the first sentence."""
        return [text]

    def postprocess_targets(self, texts: list[str]) -> list[str]:
        return texts
