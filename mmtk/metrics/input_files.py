"""Reads the inputs of `score`: plain lines, or one side of records."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mmtk.corpus.lines import get_display_name, read_lines
from mmtk.corpus.records import is_record, parse_record_batches
from mmtk.progress import log_message
from mmtk.text.normalization import normalize_nfc


class InputText(NamedTuple):
    name: str
    lines: list[str]


def read_side(path: Path, side: str) -> InputText:
    lines, name = list(read_lines(path)), get_display_name(path)
    if is_record(next(filter(str.strip, lines), "")):
        (records,) = parse_record_batches([lines], name, require=[side], keep_blank=True)
        lines = [record.get(side, "") for record in records]  # keeps blank lines, as `translate --records` does
    return InputText(name, lines)


def normalize_nfc_consistently(texts: Sequence[InputText]) -> list[InputText]:
    """Converts all texts to NFC if one is entirely NFD. Isolated decomposed lines are kept, to match sacreBLEU."""
    decomposed = [(text, line_number) for text in texts if (line_number := _find_decomposed_line(text.lines))]
    for (name, lines), _ in decomposed:
        if all(unicodedata.is_normalized("NFD", line) for line in lines):
            log_message(f"{name}: the text is in NFD (decomposed accents); all inputs are converted to NFC for scoring")
            return [InputText(text.name, list(map(normalize_nfc, text.lines))) for text in texts]
    for (name, _), line_number in decomposed:
        log_message(
            f"{name}, line {line_number}: decomposed accents, which as in sacreBLEU do not"
            " match composed ones; convert the file to NFC if they should"
        )
    return list(texts)


def _find_decomposed_line(lines: list[str]) -> int | None:
    return next((number for number, line in enumerate(lines, 1) if len(normalize_nfc(line)) < len(line)), None)
