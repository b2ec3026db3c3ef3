"""Disk cache of the features of real images."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from itertools import batched
from pathlib import Path

import torch
from torch import Tensor

from mmtk.cache import get_cache_directory, guard_cache_write, is_cache_writable, mark_used, reserve_space
from mmtk.corpus.images import check_images
from mmtk.files import atomic_file
from mmtk.models.vision.image_encoder import ImageEncoder
from mmtk.progress import Progress

_ENCODE_BATCH_SIZE = 256


class ImageFeatureCache:
    """One raw bfloat16 file per image, so processes need no lock. A missing entry is recomputed."""

    def __init__(self, encoder: ImageEncoder) -> None:
        self._encoder = encoder
        self._directory = get_cache_directory() / "regions" / encoder.fingerprint
        self._entry_bytes = encoder.num_regions * encoder.feature_dim * torch.bfloat16.itemsize

    def fill(self, paths: Iterable[str | Path]) -> None:
        """Computes the missing entries, after reporting all unreadable images."""
        entries = {path: self._find_entry(path) for path in dict.fromkeys(paths)}
        missing = [path for path, entry in entries.items() if entry is None]
        check_images(missing)
        if missing and is_cache_writable():
            # One reservation: training reads every entry in each epoch, so none may evict another.
            reserve_space(len(missing) * self._entry_bytes, in_use=set(filter(None, entries.values())))
        with Progress("encoding images", len(missing), "images") as progress:
            for batch in batched(missing, _ENCODE_BATCH_SIZE):
                if not is_cache_writable():
                    break
                progress.advance(len(self._compute_entries(batch)))

    def read(self, paths: Sequence[str | Path]) -> Tensor:
        """Returns bfloat16 [batch, num_regions, feature_dim] on the CPU, computing any missing entries."""
        features = torch.empty(len(paths), self._encoder.num_regions, self._encoder.feature_dim, dtype=torch.bfloat16)
        rows = features.view(torch.uint8).numpy()
        missing = [row for row, path in enumerate(paths) if not self._read_into(rows[row].data, path)]
        if missing:
            if is_cache_writable():
                reserve_space(len(missing) * self._entry_bytes)
            features[missing] = self._compute_entries([paths[row] for row in missing])
        return features

    def _get_entry_path(self, path: str | Path) -> str:
        status = os.stat(path)
        key = os.fsencode(f"{os.path.abspath(path)}\0{status.st_size}\0{status.st_mtime_ns}")
        name = hashlib.sha256(key).hexdigest()
        return f"{self._directory}/{name[:2]}/{name[2:32]}"

    def _find_entry(self, path: str | Path) -> str | None:
        try:
            mark_used(entry := self._get_entry_path(path))
            return entry if os.path.getsize(entry) == self._entry_bytes else None
        except (OSError, ValueError):
            return None

    def _read_into(self, row: memoryview, path: str | Path) -> bool:
        try:
            with open(self._get_entry_path(path), "rb", buffering=0) as file:
                mark_used(file.fileno())
                return file.readinto(row) == self._entry_bytes
        except (OSError, ValueError):
            return False

    def _compute_entries(self, paths: Sequence[str | Path]) -> Tensor:
        features = self._encoder.encode_files(paths).to("cpu", torch.bfloat16)
        if not is_cache_writable():
            return features
        entries = [Path(self._get_entry_path(path)) for path in paths]
        with guard_cache_write():
            for entry, row in zip(entries, features.view(torch.uint8).numpy(), strict=True):
                with atomic_file(entry) as temporary:
                    temporary.write_bytes(row.data)
        return features
