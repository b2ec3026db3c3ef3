from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from mmtk.cli.options import ImageRoot, OutputFile, RecordsFile
from mmtk.cli.path_roles import TEXT_INPUT, FileOutput
from mmtk.errors import UsageError
from mmtk.filtering.settings import MIN_SIMILARITY, FilterSettings, LengthUnit, Split
from mmtk.progress import log_message


def filter(
    records: RecordsFile = None,
    transliterations: Annotated[
        bool, Option("--transliterations", help="Keep only katakana words paired with a phonetically similar word.")
    ] = False,
    min_similarity: Annotated[
        float | None, Option(min=0, max=1, metavar="X", help=f"Similarity threshold. [default: {MIN_SIMILARITY}]")
    ] = None,
    max_distance: Annotated[int | None, Option(min=0, metavar="N", help="Limit romaji edit distance instead.")] = None,
    min_length: Annotated[int | None, Option(min=0, metavar="N", help="Drop if a side is shorter.")] = None,
    max_length: Annotated[int | None, Option(min=1, metavar="N", help="Drop if a side is longer.")] = None,
    max_ratio: Annotated[float | None, Option(min=1, metavar="X", help="Drop if the length ratio is over X.")] = None,
    length_unit: Annotated[
        LengthUnit, Option(help="The unit of lengths. Japanese is split into words for this.")
    ] = FilterSettings.length_unit,
    exclude: Annotated[
        list[Path] | None,
        Option(metavar="RECORDS", help="Drop records that share a sentence or image with these. Repeatable."),
        TEXT_INPUT,
    ] = None,
    dedupe: Annotated[bool, Option("--dedupe", help="Keep the first of identical pairs.")] = False,
    join: Annotated[int, Option(min=1, max=1000, metavar="N", help="Join N adjacent records of a document.")] = 1,
    split: Annotated[
        list[str] | None,
        Option(metavar="FILE=N", help="Write N records to FILE. Repeatable."),
        FileOutput(lambda option: Split.parse(option).path),
    ] = None,
    sample: Annotated[int | None, Option(min=1, metavar="N", help="Keep only N of the rest.")] = None,
    whole_docs: Annotated[bool, Option("--whole-docs", help="Split and sample by whole documents.")] = False,
    seed: Annotated[int, Option(min=0, metavar="N", help="Seed for splits and sample.")] = FilterSettings.seed,
    stats: Annotated[bool, Option("--stats", help="Write statistics instead of the kept records.")] = False,
    stats_format: Annotated[
        Literal["text", "jsonl"] | None, Option("--format", help="Format of the statistics. [default: text]")
    ] = None,
    image_root: ImageRoot = None,
    output_path: OutputFile = None,
) -> None:
    """Clean, join, split and count records.

    The steps run in the order of the options below, and one line on standard error reports the counts.
    No sentence or image is ever in two splits, regardless of case, spacing or punctuation.

    Example:
      mmtk filter pairs.jsonl --max-length 80 --max-ratio 3 --exclude test.jsonl --dedupe > clean.jsonl
      mmtk filter glosses.jsonl --transliterations --dedupe --split test.jsonl=2000 > train.jsonl
      mmtk filter subtitles.jsonl --join 2 --stats
    """
    from mmtk.filtering.pipeline import filter_file

    if stats_format and not stats:
        raise UsageError("--format requires --stats; `mmtk ingest` reads other formats than records")
    settings = FilterSettings(
        transliterations=transliterations,
        min_similarity=min_similarity,
        max_distance=max_distance,
        min_length=min_length,
        max_length=max_length,
        max_ratio=max_ratio,
        length_unit=length_unit,
        exclude=tuple(exclude or ()),
        dedupe=dedupe,
        join=join,
        splits=tuple(map(Split.parse, split or ())),
        sample=sample,
        whole_docs=whole_docs,
        seed=seed,
    )
    stats_format = (stats_format or "text") if stats else None
    report = filter_file(records, output_path, settings, stats=stats_format, image_root=image_root)
    log_message(f"filter: {report}")
