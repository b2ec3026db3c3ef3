"""Seeded disjoint splits and a sample of the remainder. Records are identified by index."""

import random
from array import array
from collections.abc import Iterable

import numpy as np

from mmtk.errors import MmtkError
from mmtk.filtering.filter_report import FilterReport
from mmtk.filtering.hashing import compute_overlap_keys
from mmtk.filtering.joining import RecordGroup
from mmtk.filtering.settings import FilterSettings
from mmtk.progress import log_message

DROPPED = -1


class Splitter:
    def __init__(self, settings: FilterSettings) -> None:
        self._settings = settings
        self._record_count = 0
        self._keys = array("q")
        self._key_records = array("q")  # record index of each key
        self._doc_indices = array("q")  # per record, the index of its document's first record
        self._doc_starts: dict[str | int, int] = {}

    def add(self, group: RecordGroup) -> None:
        """Registers the next record. A joined record has the overlap keys of all its parts."""
        if self._settings.splits:
            keys = [key for record in group for key in compute_overlap_keys(record)]
            self._keys.extend(keys)
            self._key_records.extend([self._record_count] * len(keys))
        if self._settings.whole_docs:
            self._doc_indices.append(self._doc_starts.setdefault(group[0]["doc"], self._record_count))
        self._record_count += 1

    def assign_splits(self, report: FilterReport) -> np.ndarray:
        """Returns [records]: the split index, `len(splits)` for the remainder, or DROPPED."""
        settings, rng = self._settings, random.Random(self._settings.seed)
        remainder = len(settings.splits)
        assignments = np.full(self._record_count, remainder, np.int32)
        if (requested := sum(split.size for split in settings.splits)) > self._record_count:
            raise MmtkError(f"--split needs {requested:,} records, but only {self._record_count:,} are left; reduce it")
        groups = np.asarray(self._doc_indices) if settings.whole_docs else self._group_by_overlap()
        for index, split in enumerate(settings.splits):
            selected = _sample_groups(groups, assignments == remainder, split.size, rng)
            self._check_size(int(selected.sum()), split.size, f"--split {split.path}={split.size}")
            assignments[selected] = index
            if settings.whole_docs:
                # Nearly all documents share a line such as "Thank you.", so overlaps cannot be grouped.
                overlapping = self._find_overlapping(selected) & (assignments == remainder)
                assignments[overlapping] = DROPPED
                report.dropped["also in a split"] += int(overlapping.sum())
        if settings.sample is not None:
            available = assignments == remainder
            units = groups if settings.whole_docs else np.arange(self._record_count)
            selected = _sample_groups(units, available, settings.sample, rng)
            if settings.sample > available.sum():
                log_message(f"--sample {settings.sample}: only {available.sum():,} records are left, so all are kept")
            else:
                self._check_size(int(selected.sum()), settings.sample, f"--sample {settings.sample}")
            assignments[available & ~selected] = DROPPED
            report.dropped["not sampled"] += int((available & ~selected).sum())
        return assignments

    def _check_size(self, actual_size: int, requested_size: int, option: str) -> None:
        unit = "documents" if self._settings.whole_docs else "groups of records that share a sentence or image"
        if not actual_size:
            raise MmtkError(f"{option}: {unit} are not divided, and all remaining ones exceed this size; increase it")
        if actual_size < requested_size:
            log_message(f"{option}: only {actual_size:,} records, because {unit} are not divided")

    def _group_by_overlap(self) -> np.ndarray:
        """Returns [records]: the lowest record index in each record's connected component of overlaps."""
        keys = np.asarray(self._keys)
        order = keys.argsort()
        keys, key_records = keys[order], np.asarray(self._key_records)[order]
        is_shared = keys[1:] == keys[:-1]
        return _find_components(self._record_count, key_records[1:][is_shared].data, key_records[:-1][is_shared].data)

    def _find_overlapping(self, selected: np.ndarray) -> np.ndarray:
        keys, key_records = np.asarray(self._keys), np.asarray(self._key_records)
        overlapping = np.zeros(self._record_count, bool)
        overlapping[key_records[np.isin(keys, keys[selected[key_records]])]] = True
        return overlapping


def _find_components(node_count: int, edge_starts: Iterable[int], edge_ends: Iterable[int]) -> np.ndarray:
    """Union-find. Returns [node_count]: the lowest node of each node's connected component."""
    parents = array("q", range(node_count))

    def find_root(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for start, end in zip(edge_starts, edge_ends, strict=True):
        low, high = sorted((find_root(start), find_root(end)))
        parents[high] = low
    for node in range(node_count):  # a parent precedes its child, so it already points to the root
        parents[node] = parents[parents[node]]
    return np.asarray(parents)


def _sample_groups(groups: np.ndarray, available: np.ndarray, size: int, rng: random.Random) -> np.ndarray:
    """Returns a mask of whole groups of available records, in random order, skipping those that exceed `size`."""
    group_ids, sizes = np.unique(groups[available], return_counts=True)
    # Python guarantees the sequence of `random()` across versions; `shuffle` and numpy do not.
    order = np.fromiter((rng.random() for _ in group_ids), float, len(group_ids)).argsort(kind="stable")
    selected = np.zeros(len(groups), bool)
    for group_id, group_size in zip(group_ids[order], sizes[order], strict=True):
        if group_size <= size:
            selected[group_id] = True
            size -= int(group_size)
        if not size:
            break
    return selected[groups] & available
