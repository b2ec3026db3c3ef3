"""Dictionaries: EDICT, EDICT2 and COMPDIC (`headword [reading] /gloss/gloss/`), or two TAB-separated columns."""

import re
from collections.abc import Collection, Iterator
from itertools import chain, repeat
from pathlib import Path

from mmtk.corpus.formats.cells import Cells, read_row_batches, validate_lf_rows
from mmtk.corpus.formats.columns import is_header
from mmtk.corpus.lines import get_display_name
from mmtk.corpus.records import Record
from mmtk.errors import MmtkError
from mmtk.omissions import count_omitted
from mmtk.text.normalization import normalize_nfc
from mmtk.text.scripts import has_unspaced_script

_ENTRY = re.compile(r"(?P<headwords>[^ ]+) +(?:\[(?P<readings>[^\]]*)\] *)?/(?P<glosses>.*/)?")
_FILE_HEADER = "？？？"
# Tags, sense numbers, (P), loanword sources and remarks are all in brackets, which may nest.
_NOTE = re.compile(r"\((?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+\)|\{[^{}]*+\}")
_ENTRY_ID = re.compile(r"(?<=/)EntL\d+X?/$")
# EDICT2 lists several spellings, each with its notes: 漢字(P);漢じ(iK)
_SPELLING = re.compile(r"([^;()]+)((?:\([^()]*\))*)")
# A sense starts at the gloss whose leading notes include its number. A note such as (漢字, かんじ only) restricts it.
_SENSE_START = re.compile(r"/(?=(?:(?:\([^()/]*+\)|\{[^{}/]*+\}) *+)*?\(\d+\))")
_RESTRICTION = re.compile(r"\(([^()]+) only\)")


def read_edict_batches(path: Path | None, *, quoted: bool | None = None) -> Iterator[list[Record]]:
    """Yields a record per gloss and headword: English as `src`, Japanese as `tgt`, and an optional `reading`."""
    name = get_display_name(path)
    for index, (line_numbers, rows) in enumerate(read_row_batches(path, quoted)):
        if index == 0:
            validate_lf_rows(path, rows[0])
            if _is_pair(rows[0]) and is_header(rows[0][:2]):
                count_omitted("rows skipped as a header")
                line_numbers, rows = line_numbers[1:], rows[1:]
        yield list(chain.from_iterable(map(_parse_row, rows, line_numbers, repeat(name))))


def _parse_row(cells: Cells, line_number: int, name: str) -> Iterator[Record]:
    if not any(cells[1:]) and (entry := _ENTRY.fullmatch(normalize_nfc(cells[0]))):
        if entry["headwords"].startswith(_FILE_HEADER):
            count_omitted("rows skipped as a header")
        elif records := _parse_entry(entry["headwords"], entry["readings"] or "", entry["glosses"] or ""):
            yield from records
        else:
            count_omitted("entries without a gloss skipped")
    elif _is_pair(cells):
        yield _make_pair_record(*(normalize_nfc(" ".join(cell.split())) for cell in cells[:2]))
    else:
        raise MmtkError(
            f"{name}, line {line_number}: expected an entry such as 犬 [いぬ] /(n) dog/, or two "
            "TAB-separated words; fix the line, or read other tables with --format tsv"
        )


def _is_pair(cells: Cells) -> bool:
    return len(cells) > 1 and all(cells[:2]) and not any(cells[2:])


def _parse_entry(headwords: str, readings: str, glosses: str) -> list[Record]:
    spellings = [headword for headword, _ in _SPELLING.findall(headwords)]
    reading_notes = dict(_SPELLING.findall(readings)) if readings else {}
    glosses = _ENTRY_ID.sub("", glosses)
    senses: list[tuple[list[str], Collection[str], Collection[str]]]
    if " only)" in glosses:
        senses = [
            (_list_glosses(sense), _find_restriction(sense, spellings), _find_restriction(sense, reading_notes))
            for sense in _SENSE_START.split(glosses)
        ]
    else:
        senses = [(_list_glosses(glosses), (), ())]
    records: list[Record] = []
    for headword in spellings:
        # A reading's notes may restrict it to some headwords. Notes that restrict nothing are ASCII.
        valid_readings = [
            reading
            for reading, notes in reading_notes.items()
            if notes.isascii() or headword in re.split("[(),;]", notes)
        ]
        by_gloss: dict[str, Record] = {}
        for sense_glosses, only_headwords, only_readings in senses:
            allowed = (
                [reading for reading in valid_readings if reading in only_readings] if only_readings else valid_readings
            )
            if (only_headwords and headword not in only_headwords) or (only_readings and not allowed):
                continue
            reading_field = {"reading": allowed[0]} if allowed else {}
            for gloss in sense_glosses:
                by_gloss.setdefault(gloss, {"src": gloss, "tgt": headword, **reading_field})
        records += by_gloss.values()
    return records


def _list_glosses(sense: str) -> list[str]:
    text = " ".join(_NOTE.sub("", sense).split()).replace(" ,", ",")
    return list(filter(None, map(str.strip, text.split("/"))))


def _find_restriction(sense: str, spellings: Collection[str]) -> Collection[str]:
    """Returns the `spellings` that `sense` is restricted to. A remark such as (men only) matches none."""
    return {name.strip() for note in _RESTRICTION.findall(sense) for name in re.split("[,;]", note)} & set(spellings)


def _make_pair_record(first: str, second: str) -> Record:
    if has_unspaced_script(first) and not has_unspaced_script(second):
        first, second = second, first
    return {"src": first, "tgt": second}
