"""Lines split into the segments that a model translates one at a time: sentences, or the words of a name."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from mmtk.text.ragged_array import RaggedArray

type Encode = Callable[[list[str]], RaggedArray]
type SegmentPairs = tuple[Sequence[str], Sequence[str], list[int]]  # sources, targets, and each pair's line index


@dataclass
class Segments:
    """A line that is not in `separators` is exactly one segment. An empty line has none."""

    texts: list[str]
    sources: RaggedArray  # token ids; each sequence ends in EOS
    line_indices: np.ndarray  # [segment_count], ascending: the index of each segment's line
    separators: dict[int, list[str]]  # by ascending line index: the output text before, between and after its segments

    def join_by_line[Item](self, items: list[Item], join: Callable[[list[Item], list[str]], Item]) -> list[Item]:
        """Reduces one item per segment to one per line. Calls `join` only for the lines in `separators`."""
        if not self.separators:
            return items
        starts = self.line_indices.searchsorted(list(self.separators), "left").tolist()
        ends = self.line_indices.searchsorted(list(self.separators), "right").tolist()
        ranges = zip(starts, ends, self.separators.values(), strict=True)
        joined = ((start, end, [join(items[start:end], separators)]) for start, end, separators in ranges)
        return replace_slices(items, joined)


def join_texts(texts: Sequence[str], separators: list[str]) -> str:
    return separators[0] + "".join(text + separator for text, separator in zip(texts, separators[1:], strict=True))


def replace_slices[Item](items: list[Item], replacements: Iterable[tuple[int, int, list[Item]]]) -> list[Item]:
    """Each replacement is (start, end, new items); the ranges are ascending and disjoint."""
    result, position = [], 0
    for start, end, replacement in replacements:
        result += items[position:start]
        result += replacement
        position = end
    result += items[position:]
    return result
