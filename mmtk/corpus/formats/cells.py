"""Reads rows of TAB-separated cells, plain or with spreadsheet quoting."""

import csv
import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, compress, takewhile
from pathlib import Path

from mmtk.corpus.lines import MAX_LINE_CHARACTERS, get_display_name, read_line_batches
from mmtk.errors import MmtkError
from mmtk.text.normalization import normalize_nfc

Cells = Sequence[str]
Rows = tuple[Sequence[int], Sequence[Cells]]  # line numbers and cells

_BATCH_LINES = 2000
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 5000, 4_000_000
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"((?:[^"]++|"")*+)"(?![^\t\n])')
_LONE_CR = re.compile(r"\r(?!\n)")
_LINE_BREAK = re.compile(r"\r?\n")


def read_row_batches(path: Path | None, quoted: bool | None) -> Iterator[Rows]:
    """Yields non-blank rows as they arrive, with cells stripped. If `quoted` is None, quoting is detected."""
    batches = read_line_batches(path, _BATCH_LINES)
    for line_numbers, rows in _split_rows(get_display_name(path), batches, quoted):
        rows = _strip_cells(rows)
        if not all(is_filled := list(map(any, rows))):
            line_numbers, rows = list(compress(line_numbers, is_filled)), list(compress(rows, is_filled))
        if rows:
            if line_numbers[0] == 1:
                validate_lf_rows(path, rows[0][1:-1])
            yield line_numbers, rows


def validate_lf_rows(path: Path | None, cells: Cells) -> None:
    if any(_LONE_CR.search(cell) for cell in cells):
        raise MmtkError(f"{get_display_name(path)}: its rows seem to end in CR alone; save it with LF or CRLF")


def clean_sentence(text: str) -> str:
    """Returns a cell or caption as one stripped line in NFC."""
    if "\n" not in text:
        return normalize_nfc(text.strip())
    return normalize_nfc(" ".join(filter(None, map(str.strip, _LINE_BREAK.split(text)))))


def _strip_cells(rows: Sequence[Cells]) -> Sequence[Cells]:
    if len(set(map(len, rows))) == 1 and len(rows[0]) > 0:  # stripping by column needs far fewer calls
        return list(zip(*(map(str.strip, column) for column in zip(*rows, strict=True)), strict=True))
    return [list(map(str.strip, cells)) for cells in rows]


def _split_rows(name: str, batches: Iterator[list[str]], quoted: bool | None) -> Iterator[Rows]:
    line_number = 1
    previous_lines: list[str] = []
    for lines in batches:
        # Plain and quoted parsing agree up to the first quote mark, so lookahead starts there.
        if quoted is None and '"' in "".join(lines):
            plain_lines = list(takewhile(lambda line: '"' not in line, lines))
            yield _split_plain(plain_lines, line_number)
            line_number, lines = line_number + len(plain_lines), lines[len(plain_lines) :]
            while len(_take_sample(lines)) == len(lines) and (next_batch := next(batches, None)):
                lines += next_batch
            sample = _take_sample(previous_lines + plain_lines) + _take_sample(lines)
            quoted = _looks_quoted(sample, f"{name}, line {line_number}")
        if quoted:
            yield from _split_quoted(name, chain([lines], batches), line_number)
            return
        yield _split_plain(lines, line_number)
        if line_number <= _SAMPLE_LINES:
            previous_lines = _take_sample(previous_lines + lines)
        line_number += len(lines)


def _split_plain(lines: list[str], line_number: int) -> Rows:
    return range(line_number, line_number + len(lines)), [line.split("\t") for line in lines]


def _split_quoted(name: str, batches: Iterator[list[str]], first_line_number: int) -> Iterator[Rows]:
    received_line_count = row_characters = 0
    line_number = first_line_number

    def iterate_lines() -> Iterator[str]:
        nonlocal received_line_count, row_characters
        for batch in batches:
            received_line_count += len(batch)
            for line in batch:
                row_characters += len(line) + 1
                if row_characters > MAX_LINE_CHARACTERS + 1:
                    raise csv.Error(f"its row is longer than {MAX_LINE_CHARACTERS:,} characters")
                yield line.rstrip(" ") + "\n"

    def read_rows() -> Rows:
        """Parses the rows that are available without blocking."""
        nonlocal line_number, row_characters
        line_numbers, rows, batch_characters = [], [], 0
        previous_limit = csv.field_size_limit(MAX_LINE_CHARACTERS)  # it is process-wide
        try:
            for cells in reader:
                line_numbers.append(line_number)
                rows.append(cells)
                line_number = first_line_number + reader.line_num
                batch_characters, row_characters = batch_characters + row_characters, 0
                if reader.line_num == received_line_count or batch_characters > MAX_LINE_CHARACTERS:
                    break
        finally:
            csv.field_size_limit(previous_limit)
        return line_numbers, rows

    reader = csv.reader(iterate_lines(), delimiter="\t", strict=True)
    try:
        while (batch := read_rows())[0]:
            yield batch
    except csv.Error as error:
        raise MmtkError(
            f"{name}, line {line_number}: invalid quoted cell ({error}); "
            "fix it, or pass --no-quoted if quote marks are part of the text"
        ) from None


def _take_sample(lines: list[str]) -> list[str]:
    lines = lines[:_SAMPLE_LINES]
    return lines[: bisect(list(accumulate(map(len, lines))), _SAMPLE_CHARACTERS)]


def _looks_quoted(lines: list[str], location: str) -> bool:
    """Whether `lines` are valid quoted TSV in which a writer would have needed the quotes."""
    sample = "\n".join(line.rstrip(" ") for line in lines)
    cells = _QUOTED_CELL.findall(sample)
    masked_sample = _QUOTED_CELL.sub("\0", sample)
    if '"' in masked_sample or (_is_rectangular(sample) and not _is_rectangular(masked_sample)):
        return False
    if _is_rectangular(sample) and any("\n" in cell for cell in cells):  # a quotation that spans several rows
        return False
    every_text_cell_is_quoted = not re.search(r"[^\0\s\d]", masked_sample)
    if every_text_cell_is_quoted or any(re.search('["\t\n]', cell) for cell in cells):
        return True
    # Some spreadsheets quote exactly the cells that contain a comma.
    if "," not in masked_sample and all("," in cell for cell in cells):
        raise MmtkError(
            f"{location}: the quote marks may be a spreadsheet's or part of the text; "
            "pass --quoted to remove them or --no-quoted to keep them"
        )
    return False


def _is_rectangular(text: str) -> bool:
    return len({line.count("\t") for line in text.split("\n") if line.strip()}) == 1
