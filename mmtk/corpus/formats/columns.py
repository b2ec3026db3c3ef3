"""Maps the columns of a table to record keys."""

import locale
import re
from collections.abc import Sequence

from mmtk.errors import UsageError

SKIP = "-"
_HEADINGS = {
    "src": "src source srctext sourcetext sourcesentence original input caption sentence text quelle ausgangstext 原文",
    "tgt": "tgt trg target tgttext targettext targetsentence translation output reference ziel zieltext übersetzung "
    "訳文 翻訳 译文",
    "image": "image img imagename imagepath imagefile picture photo filename file 画像",
    "doc": "doc docid document documentid",
}
_KEY_OF_HEADING = {heading: key for key, headings in _HEADINGS.items() for heading in headings.split()}
_LANGUAGES = re.compile(
    "en|de|ja|jp|fr|es|it|pt|nl|cs|ru|zh|ko|ar|eng|deu|jpn|fra|english|german|japanese|french|spanish|italian|"
    "portuguese|dutch|czech|russian|chinese|korean|arabic|deutsch|englisch|katakana|romaji|英語|日本語"
)
_ROW_NUMBER_HEADINGS = {"id", "no", "index", "number", "line"}
# The C library's locale names, such as pl, pt_BR and polish.
_LOCALE_NAMES = {name.replace("_", "") for name in locale.locale_alias if len(name) > 1} - _ROW_NUMBER_HEADINGS
_LANGUAGE_TAG = re.compile(r"[a-z]{2,3}[-_]([A-Z]{2}|[A-Z][a-z]{3})")  # en-US, eng_Latn
_COLUMN_NAME = re.compile(r"[^\W\d][\w-]{0,19}( \w{1,15}){0,2}( ?\([\w -]{1,15}\))?")
_SENTENCE = re.compile(r"[.!?。！？]\W*$|\S \S+ \S+ \S")
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS, _MIN_SENTENCE_FRACTION = 2, 50, 0.9
_IMAGE_SUFFIX = re.compile(r"\.(jpe?g|png|gif|bmp|webp|tiff?)$", re.IGNORECASE)


def is_header(cells: Sequence[str]) -> bool:
    """Requires two known headings, since one may be data: a word list can contain "source"."""
    known = {_fold_heading(cell) for cell in cells if _fold_heading(cell) in _KEY_OF_HEADING or _is_language(cell)}
    return len(known) >= min(2, len(cells))


def may_be_header(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row has only short names, and names a language or precedes full sentences."""
    cells, sample = list(filter(None, rows[0])), rows[1 : 1 + _MAX_SAMPLE_ROWS]
    if not all(map(_COLUMN_NAME.fullmatch, cells)):
        return False
    if any(_LANGUAGES.fullmatch(_fold_heading(cell)) for cell in cells):
        return True
    sentence_count = sum(any(_SENTENCE.search(cell[-200:]) for cell in row) for row in sample)
    return len(sample) >= _MIN_SAMPLE_ROWS and sentence_count >= _MIN_SENTENCE_FRACTION * len(sample)


def parse_columns(option: str) -> list[str]:
    keys = [key.strip() or SKIP for key in option.split(",")]
    if ("src" not in keys and "tgt" not in keys) or _has_duplicates(keys):
        raise UsageError(f"--columns {option} must name src or tgt, and no key twice; for example -,src,tgt,image")
    return keys


def infer_keys_from_header(cells: Sequence[str]) -> list[str] | None:
    """Maps known headings to their keys, and languages to `src` and `tgt`. Others pass through. None if ambiguous."""
    keys = [_KEY_OF_HEADING.get(_fold_heading(cell), cell or SKIP) for cell in cells]
    missing_keys = [key for key in ("src", "tgt") if key not in keys]
    other_indices = [index for index, key in enumerate(keys) if key not in (*_HEADINGS, SKIP)]
    text_indices = [index for index in other_indices if _is_language(cells[index])]
    is_pair = len(cells) == 2 and _ROW_NUMBER_HEADINGS.isdisjoint(map(_fold_heading, cells))
    if len(missing_keys) == 2 and (is_pair or not text_indices):  # a pair may include an unknown language
        text_indices = other_indices
    if len(text_indices) > len(missing_keys) > 0:
        return None
    for index, key in zip(text_indices, missing_keys, strict=False):
        keys[index] = key
    return keys if ("src" in keys or "tgt" in keys) and not _has_duplicates(keys) else None


def infer_keys_from_content(cells: Sequence[str]) -> list[str] | None:
    """Maps an image file name to `image`, and one or two other cells to `src` and `tgt`. None if ambiguous."""
    image_indices = [index for index, cell in enumerate(cells) if _IMAGE_SUFFIX.search(cell)]
    if len(image_indices) > 1 or len(cells) - len(image_indices) > 2:
        return None
    sides = iter(["src", "tgt"])
    return ["image" if index in image_indices else next(sides) for index in range(len(cells))]


def _is_language(heading: str) -> bool:
    name = _fold_heading(heading)
    return bool(_LANGUAGES.fullmatch(name) or name in _LOCALE_NAMES or _LANGUAGE_TAG.fullmatch(heading))


def _fold_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _has_duplicates(keys: Sequence[str]) -> bool:
    used_keys = [key for key in keys if key != SKIP]
    return len(set(used_keys)) < len(used_keys)
