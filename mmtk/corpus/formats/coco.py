"""MS COCO's caption files: one JSON object that lists `images` and their `annotations`."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

from mmtk.corpus.formats.cells import clean_sentence
from mmtk.corpus.lines import get_display_name, read_text
from mmtk.corpus.records import MAX_NESTING, Record, check_no_surrogates, make_record
from mmtk.errors import MmtkError
from mmtk.omissions import count_omitted

MAX_CHARACTERS = 300_000_000
_HINT = "pass a COCO caption file, such as captions_train2014.json"
_USED_KEYS = ("images", "annotations", "id", "file_name", "image_id", "caption")
# Each match skips strings and other text up to the next bracket. It cannot fail, so the scan takes linear time.
_NEXT_BRACKET = re.compile(r'(?:[^][{}"]++|"(?:[^"\\]++|\\.?)*+"?)*+([][{}]?)')
_DEPTH_CHANGES = {"[": 1, "{": 1, "]": -1, "}": -1, "": 0}


def read_coco(path: Path | None, *, image_root: Path | None = None) -> Iterator[Record]:
    """Yields a record per caption, in the order of `annotations`, after validating the whole file."""
    try:
        captions = _extract_captions(_parse_json(read_text(path, MAX_CHARACTERS)))
    except json.JSONDecodeError as error:
        location = f"{get_display_name(path)}, line {error.lineno}, column {error.colno}"
        raise MmtkError(f"{location}: not JSON ({error.msg}); {_HINT}") from None
    except ValueError as error:
        raise MmtkError(f"{get_display_name(path)}: {error}") from None
    for caption, name in captions:
        yield make_record({"src": clean_sentence(caption), "image": name}, image_root)


def _parse_json(text: str) -> Any:
    changes = (_DEPTH_CHANGES[match[1]] for match in _NEXT_BRACKET.finditer(text))
    if any(map(MAX_NESTING.__lt__, accumulate(changes))):
        raise ValueError(f"JSON nested too deeply, over {MAX_NESTING} levels; {_HINT}")
    return json.loads(text, object_hook=_select_used_keys)


def _select_used_keys(entry: dict[str, Any]) -> dict[str, Any]:
    """Dropping URLs, dates and segmentations during parsing saves most of the memory."""
    return {key: entry[key] for key in _USED_KEYS if key in entry}


def _extract_captions(coco: Any) -> list[tuple[str, str]]:
    file_names: dict[str, str] = {}
    for location, image_id, name in _iterate_entries(coco, "images", "id", "file_name"):
        if file_names.setdefault(image_id, name) != name:
            raise ValueError(f"{location}: id {image_id} names both {file_names[image_id]} and {name}; use unique ids")
    captions = []
    for location, image_id, caption in _iterate_entries(coco, "annotations", "image_id", "caption"):
        if image_id not in file_names:
            raise ValueError(f'{location} is for image {image_id}, which "images" lacks; add it or remove the caption')
        captions.append((caption, file_names[image_id]))
    count_omitted("images without a caption skipped", len(set(file_names.values()) - {name for _, name in captions}))
    return captions


def _iterate_entries(coco: Any, section: str, id_key: str, text_key: str) -> Iterator[tuple[str, str, str]]:
    """Yields each entry's location, id and text. Ids are compared as text, since tools write both 7 and "7"."""
    if not isinstance(coco, dict) or not isinstance(coco.get(section), list):
        raise ValueError(f'no list of "{section}"; {_HINT}')
    for index, entry in enumerate(coco[section]):
        location = f"{section}[{index}]"
        if not isinstance(entry, dict) or entry.get(id_key) is None or not isinstance(entry.get(text_key), str):
            raise ValueError(f'{location} needs "{id_key}" and a string "{text_key}"; {_HINT}')
        if "\0" in entry[text_key]:
            raise ValueError(f"{location} contains a NUL (\\u0000); remove it")
        try:
            check_no_surrogates(entry[text_key])
        except ValueError as error:
            raise ValueError(f"{location}: {error}") from None
        yield location, str(entry[id_key]).removesuffix(".0"), entry[text_key]
