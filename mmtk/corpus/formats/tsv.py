"""TAB-separated tables with one record per row."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from mmtk.corpus.formats.cells import Cells, Rows, clean_sentence, read_row_batches
from mmtk.corpus.formats.columns import (
    SKIP,
    infer_keys_from_content,
    infer_keys_from_header,
    is_header,
    may_be_header,
    parse_columns,
)
from mmtk.corpus.lines import get_display_name
from mmtk.corpus.records import Columns
from mmtk.errors import MmtkError
from mmtk.omissions import count_omitted


def read_tsv_columns(
    path: Path | None, *, columns: str | None = None, header: bool | None = None, quoted: bool | None = None
) -> Iterator[Columns]:
    """Yields rows as they arrive. `columns`, `header` and `quoted` are inferred from the file if None."""
    keys = parse_columns(columns) if columns else None
    batches = read_row_batches(path, quoted)
    if (first_batch := next(batches, None)) is None:
        return
    line_numbers, rows = first_batch
    cells, location = rows[0], f"{get_display_name(path)}, line {line_numbers[0]}"
    has_header = is_header(cells) if header is None else header
    if header is None and len(cells) > 1 and sum(map(bool, cells)) == 1:
        raise MmtkError(f"{location}: one filled cell, like a title; remove it, or pass --no-header if it is data")
    if header is None and not has_header and may_be_header(rows):
        raise MmtkError(f"{location}: this row may be a header ({', '.join(cells)}); pass --header or --no-header")
    keys = keys or _infer_keys(cells, has_header, location)
    if has_header and header is None:
        count_omitted(f"rows skipped as a header (columns {','.join(keys)}; pass --no-header if it is data)")
    for batch in chain([(line_numbers[1:], rows[1:]) if has_header else first_batch], batches):
        _check_column_count(batch, keys, get_display_name(path))
        keyed_columns = zip(keys, zip(*batch[1], strict=False), strict=False)
        # File names are not normalized, since they must match the file system.
        yield {key: column if key == "image" else _clean_column(column) for key, column in keyed_columns if key != SKIP}


def _check_column_count(rows: Rows, keys: list[str], name: str) -> None:
    key_count = len(keys)
    for line_number, cells in zip(*rows, strict=True):
        if len(cells) != key_count and (len(cells) < key_count or any(cells[key_count:])):
            raise MmtkError(
                f"{name}, line {line_number}: {len(cells)} cell{'s' * (len(cells) != 1)} where "
                f"{key_count} ({','.join(keys)}) are expected; fix the TABs, or name every column with --columns"
            )


def _clean_column(column: Cells) -> Cells:
    text = " ".join(column).strip()
    return column if clean_sentence(text) == text else list(map(clean_sentence, column))


def _infer_keys(cells: Cells, has_header: bool, location: str) -> list[str]:
    if len(cells) == 1 and not has_header:
        raise MmtkError(
            f"{location}: no TAB; remove any title above the table and save it TAB-separated, "
            "or read plain sentences with --src"
        )
    while len(cells) > 2 and not cells[-1]:
        cells = cells[:-1]
    keys = infer_keys_from_header(cells) if has_header else infer_keys_from_content(cells)
    if keys is None:
        raise MmtkError(
            f"{location}: cannot infer the keys of the {len(cells)} columns; "
            "name them with --columns, such as src,tgt,doc or -,src,tgt to skip one"
        )
    return keys
