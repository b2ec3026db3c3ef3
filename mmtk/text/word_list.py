"""Parses a word list: one word per line, with an optional count."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from mmtk.errors import MmtkError
from mmtk.text.transliteration_processor import normalize_word

_GROUPED_COUNT = r"\d{1,3}(?:,\d{3})+"
_COUNT = rf"{_GROUPED_COUNT}|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_CELL_COUNT = rf"{_COUNT}|\d{{1,3}}(?:[^\S\t]\d{{3}})+"
_DELIMITER, _SPACES = " *[\t,;，] *", "[ \u3000]+"
# The first pattern that matches a line determines its layout. The last is the output of `uniq -c`.
_LAYOUTS = [
    re.compile(rf"(?P<word>[^\t,;]*?[^\s,;]){_SPACES}(?P<count>{_GROUPED_COUNT})"),
    re.compile(rf'(?P<word>.*?[^\s,;]){_DELIMITER}"?(?P<count>{_CELL_COUNT})"?'),
    re.compile(rf'"?(?P<count>{_COUNT})"?{_DELIMITER}(?!\d{{3}}\b)(?P<word>.+)'),
    re.compile(rf"(?P<word>.*?[^\s,;]){_SPACES}(?P<count>{_COUNT})"),
    re.compile(rf"(?P<count>{_COUNT}){_SPACES}(?P<word>.+)"),
]
_AMBIGUOUS_COUNT = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_MAX_LINE_LENGTH = 500


class _Entry(NamedTuple):
    line_number: int
    word: str  # with any quote marks
    count_text: str | None


def normalize_list_key(text: str) -> str:
    """Ignores case, character width and the kind of word separator."""
    return normalize_word(text).replace("・", " ")


def parse_word_list(lines: Iterable[str], name: str, *, counts_need_tab: bool = False) -> dict[str, float]:
    """Maps each word, as spelled, to its count. With `counts_need_tab`, Route 66 and 10,000 are words.

    A line without a count gets the list's minimum count, so a title line is harmless.
    """
    rows = enumerate((line.rstrip(" \t,;").strip() for line in lines), 1)
    entry_rows = ((row, line_number) for line_number, row in rows if row and not row.startswith("# "))
    entries = [_parse_entry(row, line_number, counts_need_tab, name) for row, line_number in entry_rows]
    first_counted = next((index for index, entry in enumerate(entries) if entry.count_text), 0)
    if header := next((entry for entry in entries[:first_counted] if "\t" in entry.word), None):
        entries.remove(header)
    if not entries:
        raise MmtkError(f"{name}: the list contains no words; expected one per line")
    if 2 * sum(map(_has_extra_columns, entries)) > len(entries):
        raise MmtkError(f"{name}: most lines have extra columns; expected one word per line and an optional count")
    entry_counts = [_parse_count(entry, name) for entry in entries]
    min_count = min(filter(None, entry_counts), default=1)
    counts: dict[str, float] = {}
    for entry, count in zip(entries, entry_counts, strict=True):
        if word := _unquote(entry.word).strip():
            counts[word] = counts.get(word, 0) + (min_count if count is None else count)
    return counts


def _parse_entry(line: str, line_number: int, counts_need_tab: bool, name: str) -> _Entry:
    if len(line) > _MAX_LINE_LENGTH or "\r" in line:
        raise MmtkError(f"{name}, line {line_number}: expected one word and an optional count per LF-terminated line")
    for layout in _LAYOUTS if "\t" in line or not counts_need_tab else ():
        if match := layout.fullmatch(line):
            return _Entry(line_number, match["word"], match["count"])
    return _Entry(line_number, line, None)


def _has_extra_columns(entry: _Entry) -> bool:
    """Some valid words also match, so the caller decides by majority over the list."""
    if _unquote(entry.word) != entry.word:
        return False
    parts = entry.word.split()
    has_number = entry.count_text and len(parts) > 1 and any(re.fullmatch(_COUNT, part) for part in parts)
    return bool(has_number or re.search("[,;]", entry.word))


def _parse_count(entry: _Entry, name: str) -> float | None:
    line_number, word, count_text = entry
    if "\t" in word:
        raise MmtkError(f"{name}, line {line_number}: expected one word, optionally followed by a TAB and its count")
    if count_text and _AMBIGUOUS_COUNT.fullmatch(count_text):
        raise MmtkError(f"{name}, line {line_number}: the count {count_text} is ambiguous; omit thousands separators")
    return float("".join(count_text.replace(",", "").split())) if count_text else None


def _unquote(cell: str) -> str:
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', cell)
    return quoted[1].replace('""', '"') if quoted else cell
