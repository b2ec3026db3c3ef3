"""Flickr8k and Flickr30k token files: `name#n<TAB>caption`, or with a space for the TAB."""

import re
from collections.abc import Iterator
from pathlib import Path

from mmtk.corpus.formats.cells import clean_sentence, read_row_batches
from mmtk.corpus.formats.columns import is_header
from mmtk.corpus.lines import get_display_name
from mmtk.corpus.records import Record, make_record
from mmtk.errors import MmtkError
from mmtk.omissions import count_omitted

# Flickr8k-CN and COCO-CN put a tag for the language before the number, as in photo.jpg#enc#0.
_NAME = r"(.+?)(?:#[A-Za-z]{1,8})?#\d++"
_NUMBERED_NAME, _SPACE_SEPARATED_ROW = re.compile(_NAME), re.compile(_NAME + r"\s(.*)", re.DOTALL)


def read_flickr_batches(
    path: Path | None, *, image_root: Path | None = None, quoted: bool | None = None
) -> Iterator[list[Record]]:
    for index, (line_numbers, rows) in enumerate(read_row_batches(path, quoted)):
        records = []
        start = 1 if index == 0 and is_header(rows[0]) else 0
        count_omitted("rows skipped as a header", start)
        for line_number, cells in zip(line_numbers[start:], rows[start:], strict=True):
            match = _NUMBERED_NAME.fullmatch(cells[0])
            if not match and (match := _SPACE_SEPARATED_ROW.fullmatch(cells[0])):
                cells = [match[1], match[2], *cells[1:]]
            if not match or len(cells) < 2 or any(cells[2:]):
                raise MmtkError(
                    f"{get_display_name(path)}, line {line_number}: expected a name such as photo.jpg#0, a TAB or a "
                    "space, and a caption; for other tables use --format tsv"
                )
            records.append(make_record({"src": clean_sentence(cells[1]), "image": match[1]}, image_root))
        yield records
