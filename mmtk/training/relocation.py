"""Records store absolute image paths. Remaps them after a directory that contains the run and its images has moved."""

import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mmtk.corpus.records import Record
from mmtk.files import atomic_file, resolve_path

_LOCATIONS_FILE = "locations.json"


def record_location(resume_directory: Path) -> None:
    """Appends the directory's absolute path to its location history."""
    locations = dict.fromkeys([*_read_locations(resume_directory), str(resolve_path(resume_directory))])
    with atomic_file(resume_directory / _LOCATIONS_FILE) as temporary:
        temporary.write_text(json.dumps(list(locations)) + "\n", encoding="utf-8")


def make_relocator(resume_directory: Path) -> Callable[[Iterable[Record]], Iterable[Record]]:
    """The returned function rewrites an `image` only if that file is missing and exists at the moved location."""
    current = resolve_path(resume_directory)
    moves = [_find_moved_roots(Path(old), current) for old in _read_locations(resume_directory) if old != str(current)]

    @functools.cache
    def locate_image(path: str) -> str:
        moved = (new_root + path.removeprefix(old_root) for old_root, new_root in moves if path.startswith(old_root))
        return next(filter(os.path.exists, (path, *moved)), path)

    def relocate(records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            yield record | {"image": locate_image(record["image"])} if "image" in record else record

    return relocate if moves else lambda records: records


def _find_moved_roots(old: Path, new: Path) -> tuple[str, str]:
    """Both paths without their common trailing components, each ending in a separator."""
    while old.name and old.name == new.name:
        old, new = old.parent, new.parent
    return os.path.join(old, ""), os.path.join(new, "")


def _read_locations(resume_directory: Path) -> list[str]:
    try:
        return [str(location) for location in json.loads((resume_directory / _LOCATIONS_FILE).read_bytes())]
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):  # it is rewritten when the run opens
        return []
