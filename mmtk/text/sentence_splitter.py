"""Sentence segmentation by sentencex, which expects cased, untokenized text and returns some fragments."""

import re
from itertools import accumulate, pairwise

import sentencex

from mmtk.text.languages import get_primary_language

_LETTER = re.compile(r"[^\W\d_]")
_TOKENIZED_QUOTE = re.compile("&quot;|&apos;|(?<= )'(?= )")
_QUOTATION_OR_INCH_MARK = re.compile(r'(?<=\d)"|("[^"]*")')  # two inch marks would pair up as quotation marks
_SENTENCE_START = re.compile(rf'[.!?] [" ]{{0,16}}{_LETTER.pattern}')
_DIGIT_AFTER_TERMINATOR = re.compile(r"([。！？] ?|[!?] )\d")  # sentencex would not start a sentence with it
_DIGIT_AFTER_WORD_AND_PERIOD = re.compile(rf"({_LETTER.pattern} ?\. )\d")
_GERMAN_ORDINAL = re.compile(
    r"\b(?:[ai]m|ans|ins|beim|vom|zu[mr]|das|de[mnrs]|die|(?:[dms]?ein|ihr|jed)e?[mnrs]?) \d{1,3} ?\. $", re.IGNORECASE
)
_MAX_ORDINAL_LENGTH = 16
# Matches at a boundary inside a sentence: in `Node.JS`, or before the particle after a Japanese quotation or question.
_FALSE_BOUNDARY = re.compile(
    r"(?<=[.!?])(?![A-Z][a-z ])[!-~]|(?<=[」』）])[とっのをがにで、]|(?<=[？！?!])[とっ」』）]"
)


def split_sentences(line: str, language: str | None) -> list[str]:
    """The sentences of a line from `clean_source`; only spaces are dropped. `language` is an ISO 639 code.

    If it is None, the rules are those of English, and German ordinals and abbreviations are recognized too.
    """
    text = _normalize_for_segmenter(line)
    boundaries = _find_boundaries(text, language and get_primary_language(language))
    if not boundaries:
        return [line] if line else []
    starts, has_letter = [0], False
    for start, end in pairwise([0, *boundaries, len(text)]):
        # A segment without a letter is merged: a list number with the next one, and others with the previous one.
        segment_has_letter = bool(_LETTER.search(text, start, end))
        is_sentence_start = segment_has_letter or (text[start].isdigit() and end < len(text))
        if has_letter and is_sentence_start and not _FALSE_BOUNDARY.match(text, start):
            starts.append(start)
            has_letter = False
        has_letter |= segment_has_letter
    return [line[start:end].strip() for start, end in pairwise([*starts, len(line)])]


def _normalize_for_segmenter(line: str) -> str:
    """Keeps the length of `line`, so that offsets apply to both."""
    text = _TOKENIZED_QUOTE.sub(lambda match: ('"' * (match[0] == "&quot;")).rjust(len(match[0])), line)
    text = _QUOTATION_OR_INCH_MARK.sub(lambda match: match[1] or " ", text)
    if line.islower():
        text = _SENTENCE_START.sub(lambda match: match[0][:-1] + match[0][-1].upper()[0], text)
    return _DIGIT_AFTER_TERMINATOR.sub(r"\1A", text)


def _find_boundaries(text: str, language: str | None) -> list[int]:
    # The Japanese and Chinese rules lack the abbreviations of embedded Latin text; the English ones serve both scripts.
    boundaries = _run_sentencex(text, "en" if language is None or language in ("ja", "zh") else language)
    if language is None and not all(text[start].isupper() for start in boundaries):
        german_boundaries = set(_run_sentencex(text, "de"))
        boundaries = [
            start
            for start in boundaries
            if text[start].isupper() or start in german_boundaries or text.endswith(" . ", 0, start)
        ]
    if language in (None, "de"):
        return [end for end in boundaries if not _GERMAN_ORDINAL.search(text, max(0, end - _MAX_ORDINAL_LENGTH), end)]
    return boundaries


def _run_sentencex(text: str, language: str) -> list[int]:
    if language == "de":  # whose rules never start a sentence with a digit
        text = _DIGIT_AFTER_WORD_AND_PERIOD.sub(r"\1A", text)
    return list(accumulate(map(len, sentencex.segment(language, text)[:-1])))
