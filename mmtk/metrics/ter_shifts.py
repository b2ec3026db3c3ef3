"""TER's greedy shift search. It returns sacreBLEU's edit count, several times faster.

sacreBLEU fills a band of the edit matrix for every candidate shift. Here shifts are ranked by their exact distance,
which the band can only raise. So if the best shift's alignment lies inside the band, sacreBLEU selects it too.
Otherwise, which is rare, the line falls back to sacreBLEU.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from rapidfuzz.distance.Levenshtein import distance
from sacrebleu.metrics.lib_ter import translation_edit_rate

from mmtk.metrics.word_encoding import encode_words_as_characters

# The limits of Tercom, the original scorer, as sacreBLEU has them.
_MAX_SHIFT_LENGTH, _MAX_SHIFT_DISTANCE, _MAX_CANDIDATES, _BAND_WIDTH = 10, 50, 1000, 25
_Shift = tuple[int, int, int]  # start, length, destination offset


class _Alignment(NamedTuple):
    text_errors: int  # bit mask of the unmatched hypothesis words
    target_errors: int  # bit mask of the unmatched reference words
    offsets: list[int]  # offsets[n]: the number of hypothesis words aligned to the first n reference words


def count_edits(hypothesis: list[str], reference: list[str]) -> int:
    """Counts shifts, insertions, deletions and substitutions."""
    if not hypothesis or not reference:
        return len(hypothesis) + len(reference)
    text, target = encode_words_as_characters(hypothesis, reference)
    positions: dict[str, list[int]] = {}
    for position, symbol in enumerate(target):
        positions.setdefault(symbol, []).append(position)
    masks = {symbol: sum(1 << index for index in indices) for symbol, indices in positions.items()}

    shift_count, budget, edits = 0, _MAX_CANDIDATES, distance(text, target)
    while alignment := _align(text, target, masks):
        shifts = list(islice(_find_shifts(text, target, positions, alignment), budget))
        budget -= len(shifts)
        if not shifts or not budget:
            return shift_count + edits
        # Ties go to the longest span, then the earliest start, then the earliest destination offset.
        min_edits, *_, text = min(
            (distance(shifted := _apply_shift(text, start, length, offset), target), -length, start, offset, shifted)
            for start, length, offset in shifts
        )
        if min_edits >= edits:
            return shift_count + edits
        shift_count, edits = shift_count + 1, min_edits
    return translation_edit_rate(hypothesis, reference)[0]


def _align(text: str, target: str, masks: dict[str, int]) -> _Alignment | None:
    """Returns the minimal alignment, or None if it leaves the band. Ties go to a substitution, then a deletion."""
    # Myers's bit-vector algorithm stores a matrix row as two masks: its +1 and its -1 differences.
    full_mask = (1 << len(target)) - 1
    plus, minus = full_mask, 0
    rows = []
    for symbol in text:
        match = masks.get(symbol, 0)
        zero_diagonal = (((match & plus) + plus) ^ plus) | match | minus
        vertical_plus, vertical_minus = minus | ~(zero_diagonal | plus), plus & zero_diagonal
        rows.append((match | ~zero_diagonal, vertical_plus))  # cells reachable diagonally, and from above
        carry = vertical_plus << 1 | 1
        plus, minus = (vertical_minus << 1 | ~(zero_diagonal | carry)) & full_mask, carry & zero_diagonal & full_mask

    text_errors, target_errors, offsets = (1 << len(text)) - 1, full_mask, [0] * (len(target) + 1)
    row, column, slope = len(text), len(target), len(target) / len(text)
    while row:
        if not -_BAND_WIDTH <= column - int(row * slope) < _BAND_WIDTH:
            return None
        by_diagonal, by_deletion = rows[row - 1]
        if column and by_diagonal >> column - 1 & 1:
            offsets[column] = row
            row, column = row - 1, column - 1
            if text[row] == target[column]:
                text_errors, target_errors = text_errors ^ 1 << row, target_errors ^ 1 << column
        elif not column or by_deletion >> column - 1 & 1:
            row -= 1
        else:
            offsets[column] = row
            column -= 1
    return _Alignment(text_errors, target_errors, offsets)


def _find_shifts(text: str, target: str, positions: dict[str, list[int]], alignment: _Alignment) -> Iterator[_Shift]:
    """Yields the shifts of each span that is elsewhere in the reference and has errors in both."""
    text_errors, target_errors, offsets = alignment
    for start, symbol in enumerate(text):
        for position in positions.get(symbol, ()):
            if abs(position - start) > _MAX_SHIFT_DISTANCE:
                continue
            for length in range(1, min(_MAX_SHIFT_LENGTH, len(text) - start, len(target) - position) + 1):
                if text[start + length - 1] != target[position + length - 1]:
                    break
                span_mask = (1 << length) - 1
                has_errors = text_errors >> start & span_mask and target_errors >> position & span_mask
                if has_errors and not start < offsets[position + 1] <= start + length:
                    for offset in dict.fromkeys(offsets[position : position + length + 1]):
                        yield start, length, offset


def _apply_shift(text: str, start: int, length: int, offset: int) -> str:
    """A destination `offset` after the span includes the span's length; one inside it does not."""
    remainder = text[:start] + text[start + length :]
    index = offset - length if offset > start + length else offset
    return remainder[:index] + text[start : start + length] + remainder[index:]
