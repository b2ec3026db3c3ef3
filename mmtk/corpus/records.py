"""Records: JSON Lines with any of `src`, `tgt`, `image` and `doc`. Other keys pass through."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from json.encoder import encode_basestring
from pathlib import Path
from typing import Any

from mmtk.corpus.lines import get_display_name, read_aligned, read_line_batches
from mmtk.errors import MmtkError

Record = dict[str, Any]
Columns = dict[str, Sequence[str]]  # one or more text-only records with the same keys, stored by column

SIDES = ("src", "tgt")
MAX_NESTING = 100
_BATCH_CHARACTERS = 100_000
_NESTING_MESSAGE = f"JSON nested more than {MAX_NESTING} deep; flatten it or drop that key"
_JSONL_HINT = 'write one such as {"src": "A dog."} on each line, or convert the file with `mmtk ingest`'
_ARRAY_MESSAGE = "not a JSON object but an array; put each record on a separate line with `jq -c '.[]'`"
_ARRAY_START = re.compile(r"\[\s*(\{|$)")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MISSING_KEY_HINTS = {
    "src": "`mmtk ingest` makes records that have one",
    "tgt": "use parallel text, or add one with `mmtk pseudo-triplet` and a translator",
    "image": "use captioned images, or add one with `mmtk pseudo-triplet` and a generator",
    "doc": "add one with `mmtk ingest --docs`",
}
_encode_json, _decode_json = json.JSONEncoder(ensure_ascii=False).encode, json.JSONDecoder().raw_decode


def read_record_batches(
    path: Path | None,
    *,
    require: Sequence[str] = (),
    image_root: Path | None = None,
    max_lines: int = 10_000,
    keep_blank: bool = False,
    validate: Callable[[Record], None] | None = None,
) -> Iterator[list[Record]]:
    """Yields validated records as they arrive. With `keep_blank`, a blank line yields {"src": ""}.

    `validate` raises ValueError for a record that the caller cannot use.
    """
    batches = read_line_batches(path, max_lines)
    return parse_record_batches(batches, get_display_name(path), require, image_root, keep_blank, validate)


def parse_record_batches(
    batches: Iterable[list[str]],
    name: str,
    require: Sequence[str],
    image_root: Path | None = None,
    keep_blank: bool = False,
    validate: Callable[[Record], None] | None = None,
) -> Iterator[list[Record]]:
    line_number = 0
    for lines in batches:
        records: list[Record] = []
        for line in lines:
            line_number += 1
            if line.strip():
                try:
                    records.append(_parse_record(line, require, image_root))
                    if validate:
                        validate(records[-1])
                except ValueError as error:
                    raise MmtkError(f"{name}, line {line_number}: {error}") from None
            elif keep_blank:
                records.append({"src": ""})
        if records:
            yield records


def read_records(path: Path | None, *, require: Sequence[str] = (), image_root: Path | None = None) -> Iterator[Record]:
    return chain.from_iterable(read_record_batches(path, require=require, image_root=image_root))


def is_record(line: str) -> bool:
    """Whether `line` is a JSON record with `src` or `tgt`, as opposed to a sentence."""
    try:
        return line.lstrip().startswith("{") and not _parse_record(line, (), None).keys().isdisjoint(SIDES)
    except ValueError:
        return False


def check_not_record(line: str, path: Path | None, hint: str) -> None:
    if is_record(line):
        raise MmtkError(f"{get_display_name(path)}: contains records, expected one sentence per line; {hint}")


def format_record(record: Record) -> str:
    """Returns one line of JSON. Unicode line separators are escaped; other non-ASCII text is not."""
    return _escape_line_ends(_encode_json(record))


def format_columns(columns: Columns, image_root: Path | None) -> list[str]:
    """Equivalent to `format_record` on each of `convert_columns_to_records`, but several times faster."""
    if "image" in columns or not columns:
        return list(map(format_record, convert_columns_to_records(columns, image_root)))
    template = "{" + ", ".join(_encode_json(key).replace("%", "%%") + ": %s" for key in columns) + "}"
    rows = zip(*(map(encode_basestring, column) for column in columns.values()), strict=True)
    return _escape_line_ends("\n".join(map(template.__mod__, rows))).split("\n")


def convert_columns_to_records(columns: Columns, image_root: Path | None) -> list[Record]:
    rows = zip(*columns.values(), strict=True)
    return [make_record(dict(zip(columns, row, strict=True)), image_root) for row in rows]


def read_aligned_records(
    src: Path,
    tgt: Path | None = None,
    images: Path | None = None,
    docs: Path | None = None,
    *,
    image_root: Path | None = None,
) -> Iterator[Record]:
    files = {key: path for key, path in {"src": src, "tgt": tgt, "image": images, "doc": docs}.items() if path}
    for index, row in enumerate(read_aligned(list(files.values()))):
        for line, path in () if index else zip(row, files.values(), strict=True):
            check_not_record(line, path, "pass it as the command's records argument")
        yield make_record(dict(zip(files, row, strict=True)), image_root)


def batch_records(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Batches text-only records by character count, without regard to latency."""
    batch: list[Record] = []
    character_count = 0
    for record in records:
        batch.append(record)
        character_count += 1 + sum(map(len, record.values()))
        if character_count > _BATCH_CHARACTERS:
            yield batch
            batch, character_count = [], 0
    yield batch


def swap_sides(record: Record) -> Record:
    """Returns the record, or `Columns`, with `src` and `tgt` swapped."""
    sides = {key: record[other_key] for key, other_key in (("src", "tgt"), ("tgt", "src")) if other_key in record}
    return sides | {key: value for key, value in record.items() if key not in SIDES}


def make_record(fields: dict[str, str], image_root: Path | None) -> Record:
    """Strips whitespace from `image` and `doc` and makes `image` absolute. Sentences are unchanged."""
    for key in ("image", "doc"):
        if key in fields:
            fields[key] = fields[key].strip()
    return _resolve_image_path(fields, image_root)


def _escape_line_ends(text: str) -> str:
    return text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")


def _resolve_image_path(record: Record, image_root: Path | None) -> Record:
    if record.get("image"):
        record["image"] = path = os.path.abspath(os.path.join(image_root or "", record["image"]))
        if not path.isascii() and _SURROGATE.search(path):  # from the name of the working directory
            raise MmtkError(f"the image path {path!a} is not valid UTF-8; rename its directory")
    else:
        record.pop("image", None)
    return record


def _parse_record(line: str, require: Sequence[str], image_root: Path | None) -> Record:
    try:
        record, end = _decode_json(line) if line[0] == "{" else (None, 0)  # avoids two whitespace scans
        if end != len(line):
            record = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(_describe_json_error(line.strip(), error)) from None
    except RecursionError:
        raise ValueError(_NESTING_MESSAGE) from None
    if not isinstance(record, dict):
        raise ValueError(_ARRAY_MESSAGE if isinstance(record, list) else f"not a JSON object; {_JSONL_HINT}")
    if line.count("[") + line.count("{") > MAX_NESTING and _compute_depth(record) > MAX_NESTING:
        raise ValueError(_NESTING_MESSAGE)
    if "\\u" in line:
        _check_escapes(record, line)
    for key in _MISSING_KEY_HINTS:
        value = record.get(key)
        if value is None:
            record.pop(key, None)
        elif not isinstance(value, str) and not (key == "doc" and type(value) is int):
            raise ValueError(f'"{key}" is {_encode_json(value)[:40]}; it must be a string in double quotes')
    _resolve_image_path(record, image_root)
    for key in require:
        if key not in record:
            raise ValueError(f'the record has no "{key}"; {_MISSING_KEY_HINTS[key]}')
    return record


def _describe_json_error(line: str, error: json.JSONDecodeError) -> str:
    if _ARRAY_START.match(line):
        return _ARRAY_MESSAGE
    if line.startswith("{") and line.endswith(("{", "[", ",")) and error.pos >= len(line):
        return "the record spans several lines, as in pretty-printed JSON; put each on one line with `jq -c .`"
    return f"not a JSON record ({error.msg}: column {error.colno}); {_JSONL_HINT}"


def _check_escapes(record: Record, line: str) -> None:
    if "\\ud" in line or "\\uD" in line:
        check_no_surrogates(_encode_json(record))
    if "\\u0000" in line and any("\0" in str(record.get(key)) for key in _MISSING_KEY_HINTS):
        raise ValueError("the text contains a NUL (\\u0000); remove it")


def check_no_surrogates(text: str) -> None:
    """A JSON escape can produce a lone surrogate, which encoders and tokenizers reject."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{text[error.start]!a} is an unpaired surrogate; remove it or complete the pair") from None


def _compute_depth(record: Record) -> int:
    depth = 0
    level: list[Any] = [record]
    while level:
        depth += 1
        children = chain.from_iterable(value.values() if isinstance(value, dict) else value for value in level)
        level = [child for child in children if isinstance(child, dict | list)]
    return depth
