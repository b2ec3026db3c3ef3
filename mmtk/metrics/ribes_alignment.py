"""RIBES's word alignment.

A word aligns through the shortest n-gram, ending or starting at it, that occurs exactly once in each sentence. Growing
n-grams and searching for them is fastest on a sentence, but cubic on a repetitive line. Long lines go through a suffix
automaton, which takes linear time.
"""

from collections.abc import Sequence

from mmtk.metrics.suffix_automaton import SuffixAutomaton
from mmtk.metrics.word_encoding import encode_words_as_characters

_MAX_DIRECT_SEARCH_WORDS = 150


def align_words(hypothesis: Sequence[str], reference: Sequence[str]) -> list[int]:
    """Returns the reference position of each aligned hypothesis word, in hypothesis order."""
    if max(len(hypothesis), len(reference)) > _MAX_DIRECT_SEARCH_WORDS:
        return _align_by_automaton(hypothesis, reference)
    text, reference_text = encode_words_as_characters(hypothesis, reference)
    return [result for index in range(len(text)) if (result := _find_position(text, reference_text, index)) is not None]


def _find_position(text: str, reference: str, index: int) -> int | None:
    """Returns the reference position of `text[index]`. An n-gram that is not in `reference` is not extended."""
    if (position := reference.find(symbol := text[index])) < 0:
        return None
    if reference.rfind(symbol) == position and text.count(symbol) == 1:
        return position
    spans = [(index, index + 1, -1, 0), (index, index + 1, 0, 1)]  # (start, end, start_step, end_step)
    for start, end, start_step, end_step in spans:  # a queue, so the two directions alternate
        start, end = start + start_step, end + end_step
        if start >= 0 and end <= len(text) and (position := reference.find(ngram := text[start:end])) >= 0:
            if reference.rfind(ngram) == position and text.find(ngram) == text.rfind(ngram):
                return position + index - start
            spans.append((start, end, start_step, end_step))
    return None


def _align_by_automaton(hypothesis: Sequence[str], reference: Sequence[str]) -> list[int]:
    left_matches = _find_unique_suffixes(hypothesis, reference)
    right_matches = _find_unique_suffixes(hypothesis[::-1], reference[::-1])[::-1]
    positions = []
    for left, right in zip(left_matches, right_matches, strict=True):
        if left and (not right or left[0] <= right[0]):
            positions.append(left[1])
        elif right:
            positions.append(len(reference) - 1 - right[1])
    return positions


def _find_unique_suffixes(hypothesis: Sequence[str], reference: Sequence[str]) -> list[tuple[int, int] | None]:
    """Per hypothesis word, (n, reference end) of the shortest n-gram that ends at it and is unique in both."""
    automaton = SuffixAutomaton([*reference, None, *hypothesis])
    link, max_length, first_end = automaton.link, automaton.max_length, automaton.first_end
    counts = automaton.count_occurrences()
    suffixes: list[tuple[int, int] | None] = []
    for prefix in automaton.prefixes[len(reference) + 1 :]:
        # The prefix contains the separator, so it is unique. Its link has the longest repeated suffixes.
        state = link[prefix]
        is_unique = state != 0 and counts[state] == 2 and first_end[state] < len(reference)
        suffixes.append((max_length[link[state]] + 1, first_end[state]) if is_unique else None)
    return suffixes
