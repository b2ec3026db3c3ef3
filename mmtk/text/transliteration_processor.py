"""Preprocessing, word segmentation and postprocessing for transliteration models."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np

from mmtk.text.kana import HIRAGANA_TO_KATAKANA, normalize_kana, to_katakana, to_romaji
from mmtk.text.segments import Encode, SegmentPairs, Segments

_KANA = re.compile("[ァ-ヺ]")
_SEPARATOR_CHARACTERS = "\\s・·•=゠_‐‑–-"
_SEPARATORS = re.compile(f"[{_SEPARATOR_CHARACTERS}]+")
_QUOTED = re.compile(r"(?<!\w)(['‘])(\w.{0,200}?)'(?!\w)")  # a lone mark is an apostrophe, as in 't Hooft or Lil'
_KANA_SEPARATORS = re.compile(r"(?<=[ァ-ヺー])[\s・·•=゠]+(?=[ァ-ヺ])")
_HYPHEN_FOR_LONG_VOWEL = re.compile("(?<=[ァ-ヺ])[―—−‐-](?![a-z0-9])")
_WORD_START = re.compile(r"(?<![^\s-])\w")
_MAX_WORD_LENGTH = 64  # characters; a longer run is split
# The minimum fraction of training words that must contain a space or symbol for it to enter the alphabet.
_MIN_SPACE_FRACTION, _MIN_SYMBOL_FRACTION = 0.05, 0.002
_PHRASE_LENGTH_QUANTILE = 0.95


def normalize_word(text: str) -> str:
    """Converts to lowercase or katakana, in NFKC, with single spaces or ・ between words."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", normalize_kana(text)).translate(HIRAGANA_TO_KATAKANA).replace("’", "'")
        text = _KANA_SEPARATORS.sub("・", _HYPHEN_FOR_LONG_VOWEL.sub("ー", text)).replace("İ", "I")
    return " ".join(text.lower().split())


@dataclass(frozen=True)
class TransliterationProcessor:
    from_kana: bool
    into_kana: bool
    romaji: bool  # whether the kana side is converted to romaji for the network
    alphabet: str  # of the source: a run of these and of its script's letters is transliterated as one
    capitals: bool  # whether target words are capitalized
    backwards: bool = False  # whether source and target characters are reversed for the network
    max_phrase_length: int = _MAX_WORD_LENGTH  # characters; a longer phrase is split, or the model drops words

    combines_segments = True  # a line's hypotheses are the best combinations of its words' hypotheses
    merges_equal_outputs = True  # two tokenizations or romanizations of a word are one hypothesis

    @classmethod
    def fit(cls, pairs: Iterable[tuple[str, str]], romaji: bool, backwards: bool = False) -> Self:
        characters: Counter[str] = Counter()
        lengths: Counter[int] = Counter()
        pair_count = kana_sources = kana_targets = capitals = 0
        for source, target in pairs:
            word = normalize_word(source)
            characters.update(set(word))
            lengths[len(word)] += 1
            pair_count += 1
            kana_sources += bool(_KANA.search(word))
            kana_targets += bool(_KANA.search(normalize_word(target)))
            capitals += target.lstrip()[:1].isupper()
        frequent = (symbol for symbol, count in characters.items() if count >= pair_count * _get_min_fraction(symbol))
        alphabet = "".join(sorted(frequent))
        counts = kana_sources, kana_targets, capitals
        from_kana, into_kana, has_capitals = (count > pair_count / 2 for count in counts)
        cumulative_counts = enumerate(accumulate(lengths[length] for length in range(_MAX_WORD_LENGTH + 1)))
        min_count = pair_count * _PHRASE_LENGTH_QUANTILE
        max_length = next((length for length, count in cumulative_counts if count >= min_count), _MAX_WORD_LENGTH)
        return cls(from_kana, into_kana, romaji, alphabet, has_capitals, backwards, max(max_length, 1))

    @property
    def direction(self) -> tuple[bool, bool]:
        return self.from_kana, self.into_kana

    def preprocess_source(self, text: str) -> str:
        word = normalize_word(text)
        if self.from_kana:
            return self._apply_order(to_romaji(word) if self.romaji else word)
        return self._apply_order(word if word.isascii() else "".join(map(self._strip_unknown_accent, word)))

    def preprocess_target(self, text: str) -> str:
        word = normalize_word(text)
        return self._apply_order(to_romaji(word) if self.into_kana and self.romaji else word)

    def postprocess_target(self, text: str) -> str:
        text = self._apply_order(text.strip())
        if self.into_kana:
            return to_katakana(text) if self.romaji else text
        return _WORD_START.sub(lambda first: first[0].upper(), text) if self.capitals else text

    def postprocess_targets(self, texts: list[str]) -> list[str]:
        return list(map(self.postprocess_target, texts))

    def split_lines(self, lines: Sequence[str], encode: Encode) -> Segments:
        texts, line_indices, separators_by_line = [], [], {}
        for line, (words, separators) in enumerate(map(self.split_words, lines)):
            texts += words
            line_indices += [line] * len(words)
            if separators != ["", ""]:
                separators_by_line[line] = separators
        sources = encode(list(map(self.preprocess_source, texts)))
        return Segments(texts, sources, np.array(line_indices, np.int64), separators_by_line)

    def split_pairs(self, sources: Sequence[str], targets: Sequence[str]) -> SegmentPairs:
        """Word by word, as `split_lines` does. A pair whose word counts differ stays whole."""
        splits = {source: self.split_words(source) for source in set(sources)}
        source_segments, target_segments, line_indices = [], [], []
        for line, (source, target) in enumerate(zip(sources, targets, strict=True)):
            source_words, separators = splits[source]
            target_words = [target] if separators == ["", ""] else self.split_target_words(target, separators)
            if len(target_words) != len(source_words):
                source_words, target_words = [source], [target]
            source_segments += source_words
            target_segments += target_words
            line_indices += [line] * len(source_words)
        return source_segments, target_segments, line_indices

    def split_words(self, line: str) -> tuple[list[str], list[str]]:
        """A line's words, and the separators to output before, between and after their transliterations."""
        text = unquoted = normalize_word(line)
        if "'" in text:
            unquoted, text = _QUOTED.sub("\0\\2\0", text), _QUOTED.sub(_match_quote_marks, text)
        if self._word_pattern.fullmatch(unquoted):
            return [text], ["", ""]
        words, separators, end = [], [], 0
        for word in self._find_runs(unquoted):
            if any(map(str.isalpha, word[0])):
                words.append(word[0])
                separators.append(text[end : word.start()])
                end = word.end()
        if not words:
            return [], [line.strip()]
        word_separator = "・" if self.into_kana else " "
        inner = [word_separator if _SEPARATORS.fullmatch(separator) else separator for separator in separators[1:]]
        return words, [separators[0], *inner, text[end:]]

    def split_target_words(self, text: str, separators: list[str]) -> list[str]:
        """Splits a transliteration, or a prefix of one, into words, given the `separators` of its source line."""
        text = normalize_word(text).removeprefix(normalize_word(separators[0]))
        words: list[str] = []
        start = 0
        for separator in separators[1:-1]:
            pattern = _SEPARATORS if _SEPARATORS.fullmatch(separator) else re.compile(re.escape(separator.strip()))
            if not (separator and (match := pattern.search(text, start))):
                return [*words, text[start:]]
            words.append(text[start : match.start()])
            start = match.end()
        return [*words, text[start:].removesuffix(normalize_word(separators[-1]))]

    def _apply_order(self, word: str) -> str:
        return word[::-1] if self.backwards else word

    def _strip_unknown_accent(self, letter: str) -> str:
        """Removes an accent that did not occur in the training data."""
        base_letter = unicodedata.normalize("NFD", letter)[0]
        is_unknown = letter not in self.alphabet
        return base_letter if is_unknown and base_letter in self.alphabet and base_letter.isascii() else letter

    def _find_runs(self, text: str) -> Iterator[re.Match[str]]:
        for phrase in self._phrase_pattern.finditer(text):
            if len(phrase[0]) <= self.max_phrase_length:
                yield phrase
            else:
                yield from self._word_pattern.finditer(text, *phrase.span())

    @cached_property
    def _phrase_pattern(self) -> re.Pattern[str]:
        return self._compile_run_pattern(self.alphabet, "*")

    @cached_property
    def _word_pattern(self) -> re.Pattern[str]:
        return self._compile_run_pattern(re.sub("[ ・]", "", self.alphabet), f"{{0,{_MAX_WORD_LENGTH - 2}}}")

    def _compile_run_pattern(self, alphabet: str, repeat: str) -> re.Pattern[str]:
        """Matches a run that neither starts nor ends with a separator, even one that is in `alphabet`."""
        script = "ァ-ヺー" if self.from_kana else "a-zß-öø-ʯḀ-ỿ'" if "a" in alphabet else ""
        inner = f"[{script}{re.escape(alphabet)}]"
        edge = f"(?![{_SEPARATOR_CHARACTERS}]){inner}"
        return re.compile(f"{edge}(?:{inner}{repeat}{edge})?")


def _match_quote_marks(quoted: re.Match[str]) -> str:
    return quoted[0] if quoted[1] == "'" else f"‘{quoted[2]}’"


def _get_min_fraction(character: str) -> float:
    return 0 if character.isalpha() else _MIN_SPACE_FRACTION if character in " ・" else _MIN_SYMBOL_FRACTION
