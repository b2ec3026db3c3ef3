"""Rejects records whose text is under unknown keys: the filter would treat them all as empty duplicates."""

from collections.abc import Callable
from functools import lru_cache

from mmtk.corpus.records import SIDES, Record
from mmtk.filtering.settings import FilterSettings

_SIDE_SYNONYMS = {"source": "src", "target": "tgt", "trg": "tgt", "translation": "tgt"}
_IMAGE_RECORD_KEYS = {"image", "doc", "id"}


def make_key_validator(settings: FilterSettings, computes_statistics: bool) -> Callable[[Record], None] | None:
    """Returns None if no step reads the text."""
    has_length_rule = settings.min_length is not None or settings.max_length is not None
    compares_records = settings.dedupe or settings.exclude or settings.splits
    return validate_keys if has_length_rule or compares_records or settings.join > 1 or computes_statistics else None


def validate_keys(record: Record) -> None:
    if "src" not in record or "tgt" not in record:
        _validate_key_names(tuple(record))


@lru_cache(maxsize=16)
def _validate_key_names(keys: tuple[str, ...]) -> None:
    missing = [side for side in SIDES if side not in keys]
    is_misnamed = any(_SIDE_SYNONYMS.get(key.lower(), key.lower()) in missing for key in keys)
    is_image_only = "image" in keys and _IMAGE_RECORD_KEYS.issuperset(keys)
    if is_misnamed or (len(missing) == len(SIDES) and not is_image_only):
        expected, actual = (", ".join(f'"{key}"' for key in names[:10]) for names in (missing, keys))
        raise ValueError(
            f"the record lacks {expected}, and has {actual or 'no keys'}; "
            "rename its keys, as with `jq -c '{src: .source, tgt: .target}'`"
        )
