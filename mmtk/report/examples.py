"""Selects the example records that the report runs the models on."""

from itertools import islice
from pathlib import Path
from typing import NamedTuple

from mmtk.corpus.lines import get_display_name
from mmtk.corpus.records import Record, read_records
from mmtk.errors import MmtkError
from mmtk.omissions import count_omitted

DEFAULT_EXAMPLE_COUNT, MAX_EXAMPLES = 6, 32
MAX_CAPTION_LENGTH = 1000  # characters


class Examples(NamedTuple):
    records: list[Record]
    origin: str
    is_training_data: bool = False  # if so, each tgt is a model's translation


def read_examples(path: Path, count: int, image_root: Path | None = None) -> Examples:
    records = list(islice(read_records(path, require=["src"], image_root=image_root), count))
    if count and not records:
        raise MmtkError(f"{get_display_name(path)}: the file has no records; expected records with src and image")
    for record_number, record in enumerate(records, 1):
        if _is_too_long(record):
            location = f"{get_display_name(path)}, record {record_number}"
            raise MmtkError(f"{location}: a caption is over {MAX_CAPTION_LENGTH:,} characters; use single sentences")
    return Examples(records, Path(get_display_name(path)).name)


def sample_training_examples(triplets_path: Path, count: int) -> Examples:
    """Selects one caption per image, since corpora list an image's captions consecutively."""
    records_by_image: dict[str, Record] = {}
    for record in read_records(triplets_path, require=["src", "image"]):
        if len(records_by_image) == count:
            break
        if _is_too_long(record):
            count_omitted(f"captions of over {MAX_CAPTION_LENGTH:,} characters skipped")
        elif record["src"].strip():
            records_by_image.setdefault(record["image"], record)
    return Examples(
        [*records_by_image.values()], f"{triplets_path.parent.name}/{triplets_path.name}", is_training_data=True
    )


def _is_too_long(record: Record) -> bool:
    return max(len(record["src"]), len(record.get("tgt", ""))) > MAX_CAPTION_LENGTH
