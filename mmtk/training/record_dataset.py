"""A re-iterable stream of training records that is never held in memory as a whole."""

import hashlib
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from mmtk.corpus.lines import get_display_name, is_stdin
from mmtk.corpus.records import Record, format_record, read_aligned_records, read_records
from mmtk.errors import MmtkError, UsageError
from mmtk.files import atomic_file, name_write_errors
from mmtk.training import distributed
from mmtk.training.relocation import make_relocator


class RecordDataset:
    """The constructor reads every record once, so that invalid input is reported before any work."""

    def __init__(self, name: str, read: Callable[[], Iterable[Record]]) -> None:
        self.name = name
        self._read = read
        self._spool: tuple[tempfile.TemporaryDirectory[str], Path | None] | None = None
        self.count = self.characters = 0
        image_paths: dict[str, None] = {}
        digest, path_digest, self._image_name_digest = hashlib.sha256(), hashlib.sha256(), hashlib.sha256()
        for record in read():
            source, target, image = record["src"], record.get("tgt") or "", record.get("image") or ""
            self.count += 1
            self.characters += len(source) + len(target)
            if image:
                image_paths[image] = None
                path_digest.update(f"{self.count}\0{image}\0".encode())
                self._image_name_digest.update(f"{self.count}\0{image.rpartition('/')[2]}\0".encode())
            digest.update(f"{source}\0{target}\0".encode())
        if not self.count:
            raise MmtkError(f"{name}: there are no records; check the command that produced it")
        self.image_paths = list(image_paths)  # distinct paths, in order of appearance
        self.fingerprint = f"{self.count} records, checksum {digest.hexdigest()[:12]}"
        self.image_path_fingerprint = f"checksum {path_digest.hexdigest()[:12]}" if image_paths else None

    @cached_property
    def image_file_fingerprint(self) -> str | None:
        """A checksum of the images' file names and sizes. Unlike `image_path_fingerprint`, it survives a move."""
        digest = self._image_name_digest.copy()
        sizes = [os.path.getsize(path) if os.path.isfile(path) else None for path in self.image_paths]
        digest.update(repr(sizes).encode())
        return f"checksum {digest.hexdigest()[:12]}" if self.image_paths else None

    def __iter__(self) -> Iterator[Record]:
        return iter(self._read())

    def iterate_chunks(self, size: int) -> Iterator[list[Record]]:
        return map(list, itertools.batched(self, size))

    @classmethod
    def concatenate(cls, *datasets: "RecordDataset") -> Self:
        return cls(" and ".join(dataset.name for dataset in datasets), lambda: itertools.chain(*datasets))

    def select_keys(self, *keys: str) -> "RecordDataset":
        return RecordDataset(self.name, lambda: ({key: record[key] for key in keys} for record in self))

    @classmethod
    def from_records(
        cls,
        path: Path | None,
        *,
        require: Sequence[str],
        saved_path: Path | None = None,
        image_root: Path | None = None,
    ) -> Self:
        """Reads a records file or a pipe. See `save_piped_input` for `saved_path`."""
        read = partial(read_records, path, require=require, image_root=image_root)
        return cls._from_files([path], read, saved_path)

    @classmethod
    def from_aligned(cls, source: Path, target: Path | None, *, saved_path: Path | None = None) -> Self:
        read = partial(read_aligned_records, source, target)
        return cls._from_files([source, *filter(None, [target])], read, saved_path)

    @classmethod
    def _from_files(
        cls, paths: Sequence[Path | None], read: Callable[[], Iterable[Record]], saved_path: Path | None
    ) -> Self:
        name = " and ".join(map(get_display_name, paths))
        relocate = make_relocator(saved_path.parent) if saved_path else iter
        if not any(map(_is_pipe, paths)):
            return cls(name, lambda: relocate(read()))
        if distributed.get_world_size() > 1:
            raise UsageError(f"{name}: several processes cannot share a pipe; save it to a file first")
        existing_path = saved_path if saved_path and saved_path.exists() else None
        spool_directory = tempfile.TemporaryDirectory(prefix="mmtk-")
        spool = Path(spool_directory.name, "records.jsonl")
        with name_write_errors(spool), spool.open("w", encoding="utf-8") as file:
            if not (existing_path and any(map(is_stdin, paths)) and sys.stdin.isatty()):
                file.writelines(format_record(record) + "\n" for record in read())
        if existing_path and spool.stat().st_size == 0:
            return cls(str(existing_path), lambda: relocate(read_records(existing_path)))
        dataset = cls(name, lambda: relocate(read_records(spool)))
        dataset._spool = (spool_directory, saved_path)
        return dataset

    def save_piped_input(self) -> None:
        """Copies piped records to `saved_path`, where a later run with empty input reads them."""
        if self._spool and self._spool[1]:
            with atomic_file(self._spool[1]) as temporary:
                shutil.copyfile(Path(self._spool[0].name, "records.jsonl"), temporary)


def _is_pipe(path: Path | None) -> bool:
    return path is None or is_stdin(path) or path.is_fifo() or path.is_char_device()
