"""The filter pipeline: drop, join, split and sample a file of records."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, compress
from pathlib import Path
from typing import IO

from mmtk.corpus.encodings import EncodedPath
from mmtk.corpus.lines import check_stdin_used_once, count_lines, open_spool, write_line_batches
from mmtk.corpus.records import SIDES, Record, format_record, read_record_batches
from mmtk.files import commit_together
from mmtk.filtering import statistics
from mmtk.filtering.filter_report import FilterReport
from mmtk.filtering.joining import RecordGroup, RecordGrouper, join_records
from mmtk.filtering.record_keys import make_key_validator, validate_keys
from mmtk.filtering.rules import make_rules
from mmtk.filtering.settings import FilterSettings
from mmtk.path_checks import STANDARD_STREAM, PathArgument, check_output_files
from mmtk.progress import Progress

_BATCH_RECORDS = 2000
_SPOOL_BATCH_CHARACTERS = 1 << 20


def filter_file(
    path: Path | None,
    out: Path | None,
    settings: FilterSettings,
    *,
    stats: str | None = None,
    image_root: Path | None = None,
    encoding: str = "utf-8",
) -> FilterReport:
    """Writes each split to its file and the remainder to `out`; with `stats` (text or jsonl), only its statistics."""
    path, *excluded_paths = (
        file if isinstance(file, EncodedPath) else EncodedPath(file, encoding=encoding)
        for file in (path or STANDARD_STREAM, *settings.exclude)
    )
    check_stdin_used_once([path, *excluded_paths])
    outputs = [PathArgument("--out", out or STANDARD_STREAM)]
    outputs += [PathArgument("--split", split.path) for split in settings.splits]
    inputs = [PathArgument("RECORDS", path), *(PathArgument("--exclude", file) for file in excluded_paths)]
    check_output_files(outputs, inputs)
    report = FilterReport()
    needs_both_sides = settings.transliterations or settings.max_ratio is not None
    required = [*(SIDES if needs_both_sides else ()), *(["doc"] if settings.whole_docs else ())]
    excluded = chain.from_iterable(_read_excluded(file, image_root) for file in excluded_paths)
    batches = read_record_batches(
        path,
        require=required,
        image_root=image_root,
        max_lines=_BATCH_RECORDS,
        validate=make_key_validator(settings, bool(stats)),
    )
    with (
        commit_together(output.path for output in outputs),
        Progress("filter", count_lines(path), "records") as progress,
    ):
        groups = _filter_and_group(batches, excluded, settings, report, progress)
        if stats:
            lines = _format_statistics(groups, settings, report, stats)
        elif settings.uses_random_sampling:
            lines = _write_splits(groups, settings, report)
        else:
            lines = map(_format_groups, groups)
        write_line_batches(lines, out)
    return report


def _filter_and_group(
    batches: Iterable[list[Record]],
    excluded: Iterable[Record],
    settings: FilterSettings,
    report: FilterReport,
    progress: Progress,
) -> Iterator[list[RecordGroup]]:
    rules = make_rules(settings, excluded).items()
    report.dropped.update({reason: 0 for reason, _ in rules})
    grouper = RecordGrouper(settings)

    def take_groups() -> list[RecordGroup]:
        batch = grouper.take_finished()
        report.kept += len(batch)
        return batch

    for records in batches:
        for record in records:
            for reason, should_drop in rules:
                if should_drop(record):
                    report.dropped[reason] += 1
                    grouper.end_group()  # records are not joined across a dropped one
                    break
            else:
                grouper.add(record)
        report.read += len(records)
        progress.advance(len(records))
        yield take_groups()
    grouper.end_group()
    yield take_groups()
    if settings.join > 1:
        report.joined = (report.read - report.dropped.total(), report.kept)


def _format_groups(groups: list[RecordGroup]) -> list[str]:
    return [format_record(join_records(group)) for group in groups]


def _format_statistics(
    batches: Iterable[list[RecordGroup]], settings: FilterSettings, report: FilterReport, output_format: str
) -> Iterator[list[str]]:
    if settings.uses_random_sampling:
        records = map(json.loads, chain.from_iterable(_write_splits(batches, settings, report)))
    else:
        records = map(join_records, chain.from_iterable(batches))
    rows = statistics.compute_corpus_statistics(records, settings.length_unit)
    yield list(map(format_record, rows)) if output_format == "jsonl" else statistics.format_as_table(rows)


def _write_splits(
    batches: Iterable[list[RecordGroup]], settings: FilterSettings, report: FilterReport
) -> Iterator[list[str]]:
    """Writes the splits, then yields the remaining lines. Records are spooled to disk until all are read."""
    from mmtk.filtering.splitting import Splitter  # importing numpy would double the startup time of other steps

    splitter = Splitter(settings)
    with open_spool() as spool:
        for groups in batches:
            spool.write("\n".join([*_format_groups(groups), ""]))
            for group in groups:
                splitter.add(group)
        assignments = splitter.assign_splits(report)
        for index, split in enumerate(settings.splits):
            write_line_batches(_read_masked_lines(spool, (assignments == index).tobytes()), split.path)
            report.split_counts[split.path] = int((assignments == index).sum())
        remainder_mask = assignments == len(settings.splits)
        report.kept = int(remainder_mask.sum())
        yield from _read_masked_lines(spool, remainder_mask.tobytes())


def _read_masked_lines(spool: IO[str], mask: bytes) -> Iterator[list[str]]:
    spool.seek(0)
    mask_iterator = iter(mask)
    while lines := spool.readlines(_SPOOL_BATCH_CHARACTERS):
        yield [line[:-1] for line in compress(lines, mask_iterator)]


def _read_excluded(path: Path, image_root: Path | None) -> Iterator[Record]:
    return chain.from_iterable(read_record_batches(path, image_root=image_root, validate=validate_keys))
