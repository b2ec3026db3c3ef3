"""Concatenates adjacent records, to produce longer sentences from a corpus of short ones."""

from collections.abc import Sequence

from mmtk.corpus.records import SIDES, Record
from mmtk.filtering.lengths import LENGTH_FUNCTIONS
from mmtk.filtering.settings import FilterSettings
from mmtk.text.scripts import uses_spaces

RecordGroup = list[Record]  # adjacent records that are joined into one


class RecordGrouper:
    """Groups a stream of records into at most `settings.join` each."""

    def __init__(self, settings: FilterSettings) -> None:
        self._settings = settings
        self._current: RecordGroup = []
        self._finished: list[RecordGroup] = []

    def add(self, record: Record) -> None:
        if self._settings.join == 1:
            self._finished.append([record])
            return
        if self._current and not self._can_append(record):
            self.end_group()
        self._current.append(record)
        if len(self._current) == self._settings.join:
            self.end_group()

    def end_group(self) -> None:
        if self._current:
            self._finished.append(self._current)
            self._current = []

    def take_finished(self) -> list[RecordGroup]:
        finished, self._finished = self._finished, []
        return finished

    def _can_append(self, record: Record) -> bool:
        previous = self._current[-1]
        if any(record.get(key) != previous.get(key) for key in ("doc", "image")):
            return False
        if any((side in record) != (side in previous) for side in SIDES):
            return False
        if (limit := self._settings.max_length) is None:
            return True
        joined, get_length = join_records([*self._current, record]), LENGTH_FUNCTIONS[self._settings.length_unit]
        return all(len(text := joined.get(side, "")) <= limit or get_length(text) <= limit for side in SIDES)


def join_records(group: RecordGroup) -> Record:
    """Concatenates the sentences. All other keys come from the first record."""
    if len(group) == 1:
        return group[0]
    return group[0] | {side: join_sentences([record[side] for record in group]) for side in SIDES if side in group[0]}


def join_sentences(sentences: Sequence[str]) -> str:
    """Joins with spaces, except for unsegmented Japanese or Chinese."""
    parts = list(filter(None, map(str.strip, sentences)))
    if uses_spaces("".join(parts)):
        return " ".join(parts)
    joined = parts[0]
    for part in parts[1:]:
        boundary = joined[-1] + part[0]
        joined += " " + part if boundary.isascii() and boundary.isalnum() else part  # keep Latin words apart
    return joined
